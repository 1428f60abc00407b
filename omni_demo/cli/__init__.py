"""The `omni-demo` command. Results go to standard output; progress and logs to standard error."""

import typer

from omni_demo.cli import ask, bench, check, deploy, evaluate, inspect, models, serve
from omni_demo.terminal import exit_on_error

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
    with exit_on_error():
        app(arguments)
