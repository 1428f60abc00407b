"""The rows of the check, and the report that is safe to paste in public."""

import getpass
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import regex

from omni_demo.errors import OmniError
from omni_demo.terminal import as_text

HEADER = ["result", "check", "detail"]
CELL_CHARACTERS = 600
HIDDEN = "[hidden]"
SHORTEST_SECRET = 4  # `1` or `yes` in a variable is a switch
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTH)$", re.IGNORECASE)
_SECRETS = re.compile(
    r"""
      (?<=://) [^\s'"]+  # an address may name a private host, and hold a password or a key
    | (?<=Bearer\ ) [^\s'"]+
    | \b (?:hf_[A-Za-z0-9]{20,} | sk-[\w*-]{8,})
    """,
    re.VERBOSE,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["pass", "fail", "skip", "info"]
    detail: str
    value: float | None = None  # the figure that `detail` gives in words
    in_report: tuple[str, str] | None = None  # a name and a detail, where these may be private


def guarded(name: str, step: Iterable[Finding]) -> Iterator[Finding]:
    """A generator's findings. If it raises, the last is a failure that gives the cause."""
    try:
        yield from step
    except Exception as error:  # noqa: BLE001 (it becomes a row, and the other steps go on)
        yield Finding(name, "fail", explained(error))


def explained(error: Exception) -> str:
    """The cause in a line. That of an unforeseen error is also logged, with its traceback."""
    message = str(error)
    if not isinstance(error, OmniError):
        logger.error("A step of the check raised.", exc_info=error)
        return f"{type(error).__name__}: {message}"
    if error.__cause__ and str(error.__cause__) not in message:
        return f"{message} ({type(error.__cause__).__name__}: {error.__cause__})"
    return message


def markdown(findings: list[Finding]) -> str:
    shared = [
        replace(row, name=row.in_report[0], detail=row.in_report[1]) if row.in_report else row
        for row in findings
    ]
    rows = [HEADER, ["---"] * len(HEADER)]
    rows += [[result, *map(_verbatim, rest)] for result, *rest in map(cells, shared)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## omni-demo check\n\n{verdict(findings)}\n\n{table}"


def verdict(findings: list[Finding]) -> str:
    count = Counter(finding.status for finding in findings)
    return (
        f"{'FAILED' if count['fail'] else 'PASSED'}: "
        f"{count['pass']} passed, {count['fail']} failed, {count['skip']} skipped."
    )


def cells(finding: Finding) -> list[str]:
    """Each of one line, so that no answer can pass for a row."""
    name, detail = (as_text(" ".join(text.split())) for text in (finding.name, finding.detail))
    if len(detail) > CELL_CHARACTERS:
        detail = f"{detail[:CELL_CHARACTERS]}... (cut here; --json gives it whole)"
    return ["FAIL" if finding.status == "fail" else finding.status, name, detail]


def _verbatim(text: str) -> str:
    """A code span: anywhere else, GitHub would act on @names, #numbers and addresses."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", r"\|")


def public(text: str, key_variable: str | None = None) -> str:
    """`key_variable` names one more variable that holds a secret."""
    secrets = [
        value
        for name, value in os.environ.items()
        if name == key_variable or _SECRET_VARIABLE.search(name)
    ]
    for secret in sorted(map(str.strip, secrets), key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    text = _SECRETS.sub(HIDDEN, text)
    names = []
    # A container's user may have no home and no name.
    with suppress(RuntimeError):
        if (home := Path.home()).name:
            names.append(home.name)
            for spelling in (home.resolve(), home):
                text = re.sub(rf"{re.escape(str(spelling))}(?![\w.-])", "~", text)
    with suppress(KeyError, OSError):
        names.append(getpass.getuser())
    for name in names:  # within paths alone: a user may be called "omni" or "demo"
        text = regex.sub(rf"(?<=[/\\]\S*)(?<![^\W_]){re.escape(name)}(?![^\W_])", HIDDEN, text)
    return text
