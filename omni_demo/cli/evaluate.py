"""`omni-demo eval`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from omni_demo.cases import LISTING, Case, load_cases
from omni_demo.cli.options import Base, HostEngine, Json, Model, Site, load
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.protocol import Engine
from omni_demo.errors import EngineError, InputError
from omni_demo.library import Model as LoadedModel
from omni_demo.measure.evaluation import report
from omni_demo.measure.evaluation.answers import AnswersFile, ask
from omni_demo.profiles import Profile
from omni_demo.site_file import load_site
from omni_demo.terminal import as_text, loading_bar, say, show_table


def evaluate(
    folder: Annotated[Path, typer.Argument(help=f"Holds {LISTING}, and the files that it names.")],
    model: Model = None,
    base: Base = None,
    host_engine: HostEngine = None,
    site: Site = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Ask only this category or case. May be repeated."),
    ] = None,
    speak: Annotated[bool, typer.Option("--speak", help="Speak too, to time the sound.")] = False,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the answers' JSON lines.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the answers so far.")] = False,
    as_json: Json = False,
) -> None:
    """Ask a folder of questions, score the answers, and write them beside any earlier ones."""
    listing = folder if folder.is_file() else folder / LISTING
    cases = load_cases(listing)
    chosen = _chosen(cases, only) if only else cases
    profile, remarks = profile_for(model, text_only=not speak, host=host_engine, base=base)
    out = out or _default_out(listing.resolve().parent, model or profile.title)
    if out.is_dir() or out.suffix == ".html":
        raise InputError(f"{out}: --out takes a file's name, such as answers.jsonl.")
    report.check_page(page := out.with_suffix(".html"))
    # A sampled answer would be right on one run and wrong on the next.
    options: dict[str, Any] = {"speak": speak, "max_tokens": max_tokens, "temperature": 0}
    options["persona"] = load_site(site).persona  # as the page's visitors were answered
    answers = AnswersFile(out, profile, options)
    if resume:
        answers.resume(cases)
    unasked = [case for case in chosen if case.name not in answers.results]
    if resume:
        say(f"{len(chosen) - len(unasked)} of {len(chosen)} cases are answered already.")
    engine = load(profile, remarks) if unasked else None
    if former := answers.begin():
        say(f"What {out} held before is now in {former}.")
    if engine:
        _ask_all(unasked, profile, engine, options, answers)

    results = [answers.results[case.name] for case in chosen]
    scores = report.summary(results)
    if as_json:
        print(json.dumps(scores))
    else:
        show_table(*report.table(scores))
    report.write_page(page, chosen, results)
    say(f"The answers are in {out}, and on the page {page}.")


def _ask_all(
    cases: Sequence[Case],
    profile: Profile,
    engine: Engine,
    options: dict[str, Any],
    answers: AnswersFile,
) -> None:
    with LoadedModel(profile, engine) as loaded, loading_bar() as progress:
        for done, case in enumerate(cases):
            progress(f"{done + 1} of {len(cases)}: {as_text(case.name)}", done / len(cases))
            answers.add(result := ask(case, loaded.chat(**options)))
            if result.error:
                say(f"The case {case.name!r} failed: {result.error}")
            if engine.failure:
                raise EngineError("The engine has stopped. Add --resume to go on from here.")


def _chosen(cases: Sequence[Case], only: list[str]) -> Sequence[Case]:
    known = {name for case in cases for name in (case.name, case.category)}
    lists = (
        [typed] if typed in known else re.split(r"\s*,\s*", typed.strip(", ")) for typed in only
    )
    wanted = {name for names in lists for name in names}
    if unknown := sorted(wanted - known):
        categories = ", ".join(dict.fromkeys(case.category for case in cases))
        raise InputError(f"--only: no case or category {unknown[0]!r}. There are: {categories}.")
    return [case for case in cases if wanted & {case.name, case.category}]


def _default_out(folder: Path, model: str) -> Path:
    if Path.cwd().is_relative_to(folder):
        raise InputError(f"{folder}: the answers would be written among the cases. Give --out.")
    words = re.findall(r"[\w.]+", f"{folder.name} {Path(model).name.removesuffix('.yaml')}")
    return Path(f"eval-{'-'.join(words).lower()}.jsonl")
