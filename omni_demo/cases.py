"""A folder of questions for `eval`, listed in its cases.json. docs/eval.md gives the format."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ValidationError, model_validator

from omni_demo.errors import InputError
from omni_demo.yaml_files import Entry, File, Words, mistakes_in, one_or_many

LISTING = "cases.json"
MISTAKES_SHOWN = 5

Rating = Literal["up", "down"]


class CaseTurn(Entry):
    text: str = ""
    files: Annotated[tuple[File, ...], one_or_many] = ()
    answer: str | None = None  # an earlier one, to compare with. No model is given it

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.text.strip() or self.files):
            raise ValueError("needs text or files")
        return self


class Case(Entry):
    """One fresh chat, whose last answer is judged. With no `expect` or `reject`, it is unscored."""

    name: Words
    category: Words = "other"
    turns: Annotated[tuple[CaseTurn, ...], one_or_many]
    expect: Annotated[tuple[Words, ...], one_or_many] = ()
    reject: Annotated[tuple[Words, ...], one_or_many] = ()
    rating: Rating | None = None  # what somebody thought of the last turn's earlier answer

    @model_validator(mode="after")
    def _has_a_turn(self) -> Self:
        if not self.turns:
            raise ValueError("needs at least one turn")
        return self


class _Listing(Entry):
    cases: Annotated[tuple[Case, ...], one_or_many]


def load_cases(listing: Path) -> tuple[Case, ...]:
    content = {"cases": read_listing(listing)}
    try:
        cases = _Listing.model_validate(content, context={"folder": listing.parent}).cases
    except ValidationError as error:
        mistakes = mistakes_in(content, "case", error)
    else:
        uses = Counter(case.name for case in cases)
        mistakes = [f"case {name!r}: name: used {n} times." for name, n in uses.items() if n > 1]
    if mistakes:
        if len(mistakes) > MISTAKES_SHOWN:
            mistakes[MISTAKES_SHOWN:] = [f"And {len(mistakes) - MISTAKES_SHOWN} more."]
        raise InputError(f"{listing}: {' '.join(mistakes)}")
    if not cases:
        raise InputError(f"{listing}: it holds no case.")
    return cases


def read_listing(listing: Path) -> list[Any]:
    """The entries, unchecked. A number is the characters typed, so `"expect": [11.40]` works."""
    try:
        entries = json.loads(
            listing.read_bytes(), parse_int=str, parse_float=str, object_pairs_hook=_no_key_twice
        )
    except OSError as error:
        raise InputError(f"{listing}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{listing}: save it as UTF-8 text.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{listing}: line {error.lineno}, column {error.colno}: {error.msg}. JSON takes only "
            'straight "quotes", no comments, no comma before ] or }, and / in paths.'
        ) from error
    except ValueError as error:
        raise InputError(f"{listing}: {error}") from error
    if not isinstance(entries, list):
        raise InputError(f"{listing}: expected a list of cases, between [ and ].")
    return entries


def _no_key_twice(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Or the first value would be dropped without a word."""
    for key, uses in Counter(key for key, _ in pairs).items():
        if uses > 1:
            name = dict(pairs).get("name")
            raise ValueError(f"{f'case {name!r}: ' if name else ''}the key {key!r} is repeated.")
    return dict(pairs)
