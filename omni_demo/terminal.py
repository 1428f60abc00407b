"""How the command line shows progress, answers and tables."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

from omni_demo.conversation import (
    Answer,
    Event,
    Heard,
    Text,
    Working,
)
from omni_demo.engines.protocol import Progress
from omni_demo.errors import InputError, OmniError
from omni_demo.measure.rows import Row

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_text(text: str) -> str:
    """Show control characters, which a terminal would obey."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str) -> None:
    print(as_text(line).replace("\n", r"\n"), file=sys.stderr)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """One line and an exit status, in place of a traceback: 2 for bad input, or else 1."""
    try:
        yield
    except OSError as error:
        say(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(2 if error.filename else 1)
    except OmniError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)


@contextmanager
def loading_bar(also: Progress | None = None) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each step in a log."""
    console = Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
    with bars.Progress(
        *columns,
        bars.TaskProgressColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:

        def progress(step: str, share: float | None) -> None:
            if not bar.tasks or bar.tasks[0].description != step:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(step, total=None)
                if bar.disable:
                    say(step)
            if share is not None:
                bar.update(bar.task_ids[0], total=1, completed=share)
            if also:
                also(step, share)

        yield progress


def follow(events: Iterable[Event], show: bool) -> Answer:
    """Gather an answer. With `show`, print it as it is written, and its notices after it."""
    answer = Answer()
    progress: Progress | None = None
    with ExitStack() as bar:
        for event in events:
            answer.add(event)
            if isinstance(event, Working):
                progress = progress or bar.enter_context(loading_bar())
                progress(event.step, event.share)
                continue
            bar.close()  # it would draw over the answer
            progress = None
            if show and isinstance(event, Text):
                print(as_text(event.text), end="", flush=True)
            elif show and isinstance(event, Heard):
                say(f"Heard in {event.name}: {event.text}")
    if show:
        print(flush=True)
        for notice in answer.notices:
            say(notice)
    return answer


def show_facts(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                print(as_text(f"{name}: {each}"))


def show_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(*(Column(name, overflow="fold") for name in header), box=None)
    for row in rows:
        table.add_row(*map(as_text, row))
    # Into a pipe, a row stays on one line.
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000).print(table)


def show_rows(rows: list[Row]) -> None:
    show_table(
        ["name", "unit", "ours", "baseline", "ratio"],
        [
            [row.name, row.unit, f"{row.ours:.4g}", f"{row.baseline:.4g}", f"{row.ratio:.2f}"]
            for row in rows
        ],
    )
