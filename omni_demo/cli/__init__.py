"""The `omni-demo` command. Results go to standard output; progress and logs to standard error."""

import sys

import typer

from omni_demo.cli import ask, bench, check, deploy, evaluate, inspect, models, serve
from omni_demo.errors import InputError, OmniError
from omni_demo.terminal import say

app = typer.Typer(
    help="Photos, video and voice in; streamed speech and text out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(ask.ask)
app.command()(inspect.inspect)
app.command()(models.models)
app.command()(check.check)
app.command("eval")(evaluate.evaluate)
app.command()(bench.bench)
app.command()(deploy.deploy)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(2 if error.filename else 1)
    except OmniError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
