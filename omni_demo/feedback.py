"""Visitors' thumbs, kept as a folder of unscored cases that `omni-demo eval` asks again.

cases.json                the questions, the answers and the thumbs
files/HASH/receipt.jpg    each file once, under the hash of its content
"""

import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from omni_demo.cases import LISTING, Rating, read_listing
from omni_demo.errors import InputError
from omni_demo.media.limits import safe_file_name, size_in_words

MOST_BYTES = 1_000_000_000
FILES = "files"
_PLACE = re.compile(rf"{FILES}/[0-9a-f]{{32}}/[\w.-]+")
NOT_KEPT = "Your feedback was not kept"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SharedTurn:
    text: str
    files: Sequence[tuple[str, Path]]  # what the visitor called each, and where it is
    answer: str


class FeedbackStore:
    """Any number of threads and processes may record in one folder."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder = folder
        self._listing = folder / LISTING
        self._most_bytes = most_bytes
        self.size_in_words = size_in_words(most_bytes)
        self._lock = FileLock(folder / ".lock")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock:  # a folder that cannot be used is refused now, and not at a press
            self._remove_unlisted(self._cases())

    def record(self, key: str, turns: Sequence[SharedTurn], rating: Rating | None) -> None:
        """Keep a thumb on the last answer of `turns`, or with None take it back. Blocks.

        `key` is the same for every press on one answer, so that a later one replaces the first.
        """
        name = hashlib.sha256(key.encode()).hexdigest()[:12]
        sources: dict[str, Path] = {}  # by their places in the folder
        entries = []
        for turn in turns if rating else ():
            if not (turn.text.strip() or turn.files):  # `eval` would refuse the whole folder
                raise InputError(f"{NOT_KEPT}: one of these questions has lost its file.")
            places = [_place(*file) for file in turn.files]
            sources |= {place: path for place, (_, path) in zip(places, turn.files, strict=True)}
            entries.append({"text": turn.text, "files": places, "answer": turn.answer})
        with self._lock:
            try:
                cases = self._cases()
            except InputError as error:  # the owner's slip, in words that name a path
                log.error("%s", error)
                raise InputError(f"{NOT_KEPT}. The server's log says why.") from error
            try:
                cases = self._with(cases, name, rating, entries, sources)
            finally:
                self._remove_unlisted(cases)

    def _with(
        self,
        cases: list[Any],
        name: str,
        rating: Rating | None,
        turns: list[Any],
        sources: dict[str, Path],
    ) -> list[Any]:
        """The listing is replaced last and whole, so a crash leaves only files that it lacks."""
        others = [case for case in cases if case.get("name") != name]
        case = {"name": name, "category": f"thumb {rating}", "rating": rating, "turns": turns}
        changed = [*others, case] if rating else others
        listing = json.dumps(changed, indent=1, ensure_ascii=False).encode(errors="replace")
        new = {self._folder / place: path for place, path in sources.items()}
        new = {copy: path for copy, path in new.items() if not copy.exists()}
        files = [*new.values(), *self._folder.glob(f"{FILES}/*/*")]
        is_growing = bool(new) or len(changed) > len(cases)
        if is_growing and len(listing) + sum(f.stat().st_size for f in files) > self._most_bytes:
            raise InputError(f"{NOT_KEPT}: this demo's {self.size_in_words} for it is full.")
        draft = self._folder / ".draft"
        for copy, path in new.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, draft)
            _publish(draft, copy)
        draft.write_bytes(listing)
        _publish(draft, self._listing)
        return changed

    def _cases(self) -> list[Any]:
        """As they stand, with any `expect` that the owner has added."""
        cases = read_listing(self._listing) if self._listing.exists() else []
        if not all(isinstance(case, dict) for case in cases):
            raise InputError(f"{self._listing}: expected a list of cases.")
        return cases

    def _remove_unlisted(self, cases: list[Any]) -> None:
        """What a withdrawn press, a deleted case or a crash left behind."""
        (self._folder / ".draft").unlink(missing_ok=True)
        # The owner may have set earlier cases aside under another name, such as january.json.
        others = set(self._folder.glob("*.json*")) - {self._listing}
        texts = [other.read_text("utf-8", "replace") for other in others if other.is_file()]
        texts.append(json.dumps(cases, ensure_ascii=False))
        listed = {place.casefold() for text in texts for place in _PLACE.findall(text)}
        for file in list(self._folder.glob(f"{FILES}/*/*")):
            place = file.relative_to(self._folder).as_posix()
            if _PLACE.fullmatch(place) and place.casefold() not in listed:
                file.unlink()
                if not any(file.parent.iterdir()):
                    file.parent.rmdir()


def _place(name: str, path: Path) -> str:
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return f"{FILES}/{content}/{safe_file_name(name)}"


def _publish(draft: Path, destination: Path) -> None:
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(destination)
