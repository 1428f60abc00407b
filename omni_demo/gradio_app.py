"""The whole product as a Gradio app, for Python. docs/serving.md has the ways of starting it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from omni_demo.cli.serve import serve
from omni_demo.terminal import exit_on_error
from omni_demo.web import server

if TYPE_CHECKING:
    from fastapi import FastAPI

    from omni_demo.web.demo import Demo


def create_demo(options: Sequence[str] = ()) -> "Demo":
    """A `gr.Blocks` that takes the options and variables of `omni-demo serve`.

    It loads no model until it is launched or mounted. A bad option ends the program, as it would
    end that command.
    """
    with exit_on_error():
        return server.build(server.reloading() or _parse(options))


def mount(app: "FastAPI", path: str, demo: "Demo | None" = None) -> "FastAPI":
    """Serve the page and the APIs under `path` of your app. The models load when it starts."""
    (demo or create_demo()).mount(app, path)
    return app


def _parse(options: Sequence[str]) -> server.Setup:
    parsed: list[server.Setup] = []
    command = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    command.command()(serve)
    try:
        command(list(options), obj=parsed.append)
    except SystemExit:  # which is how the command line ends, even when all went well
        if not parsed:
            raise
    return parsed[0]
