"""`omni-demo check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from omni_demo.cli.options import Base, HostEngine, Json, Model, Presets, TextOnly
from omni_demo.engines.choosing import profile_for
from omni_demo.errors import InputError
from omni_demo.measure.check.report import HEADER, cells, markdown, verdict
from omni_demo.presets import BUILT_IN_GALLERIES, load_galleries
from omni_demo.terminal import loading_bar, say, show_table

JSON_KEYS = ("name", "status", "detail", "value")


def check(
    model: Model = None,
    base: Base = None,
    host_engine: HostEngine = None,
    presets: Presets = None,
    text_only: TextOnly = False,
    report: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write the Markdown report.")
    ] = Path("omni-demo-check.md"),
    as_json: Json = False,
) -> None:
    """Test the whole pipeline on this machine, and write a report to paste into a bug report."""
    from omni_demo.measure.check.steps import run_check

    profile, remarks = profile_for(model, text_only, host_engine, base=base)
    galleries, problems = load_galleries([BUILT_IN_GALLERIES, *(presets or [])])
    if problems:
        raise InputError(" ".join(problems))
    report.open("a").close()  # a wrong path is refused now, and not five minutes later
    for remark in remarks:
        say(remark)
    with loading_bar() as progress:
        every = [preset for gallery in galleries for preset in gallery.presets]
        findings = run_check(profile, every, progress)

    passed = all(finding.status != "fail" for finding in findings)
    if as_json:
        rows = [{key: getattr(finding, key) for key in JSON_KEYS} for finding in findings]
        print(json.dumps({"passed": passed, "rows": rows}))
    else:
        show_table(HEADER, list(map(cells, findings)))
        print(f"\n{verdict(findings)}")
    report.write_text(markdown(findings), encoding="utf-8", errors="backslashreplace")
    say(f"The report is in {report}.")
    raise typer.Exit(0 if passed else 1)
