"""What a run comes to: its scores and times, and a page of its answers beside any earlier ones."""

import mimetypes
import os
import statistics
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from omni_demo.cases import Case
from omni_demo.errors import InputError
from omni_demo.measure.evaluation.answers import TIMES, Result

HEADER = ["category", "right", "unscored", "failed", "first text", "first sound", "whole answer"]
MARK = '<meta name="generator" content="omni-demo eval">'  # only such a page is ever replaced


def summary(results: Sequence[Result]) -> dict[str, Any]:
    """The object that `--json` prints."""
    categories: dict[str, list[Result]] = {}
    for result in results:
        categories.setdefault(result.category, []).append(result)
    return _totals(results) | {"categories": {k: _totals(v) for k, v in categories.items()}}


def _totals(results: Sequence[Result]) -> dict[str, Any]:
    verdicts = [result.right for result in results]
    totals: dict[str, Any] = {
        "right": verdicts.count(True),
        "total": len(verdicts) - verdicts.count(None),
        "unscored": verdicts.count(None),
        "failed": sum(result.error is not None for result in results),
    }
    for name in TIMES:
        seconds = [value for result in results if (value := getattr(result, name)) is not None]
        totals[name] = round(statistics.median(seconds), 3) if seconds else None
    return totals


def table(scores: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, without the columns that would be empty."""
    rows = [
        [
            name,
            f"{totals['right']} of {totals['total']}" if totals["total"] else "",
            *(str(totals[key] or "") for key in ("unscored", "failed")),
            *("" if totals[key] is None else f"{totals[key]:.2f} s" for key in TIMES),
        ]
        for name, totals in [*scores["categories"].items(), ("all", scores)]
    ]
    filled = rows[-1]
    return list(compress(HEADER, filled)), [list(compress(row, filled)) for row in rows]


def check_page(path: Path) -> None:
    if path.exists() and MARK.encode() not in path.read_bytes():
        raise InputError(f"{path}: `eval` did not write this page. Choose another name with --out.")


def write_page(path: Path, cases: Sequence[Case], results: Sequence[Result]) -> None:
    def kind(file: Path) -> str:
        return (mimetypes.guess_type(file, strict=False)[0] or "").partition("/")[0]

    def address(file: Path) -> str:
        return quote(os.fsencode(os.path.relpath(file, path.resolve().parent)))

    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        model=results[0].model,
        table=table(summary(results)),
        cases=zip(cases, results, strict=True),
        kind=kind,
        address=address,
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
