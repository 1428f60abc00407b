"""Read one answer aloud while it is written, keeping ahead of its playback."""

import asyncio
import textwrap
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

from omni_demo.conversation import Event, Notice, Speech, Text
from omni_demo.engines.relay import Emit
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.clauses import LONGEST, Clauses
from omni_demo.engines.speech.speakable import (
    CODE_OR_FORMULA,
    pronounced,
    tidy,
    verbatim,
    without_markup,
)
from omni_demo.engines.speech.voices import Voice
from omni_demo.engines.stopwatch import Stopwatch

FIRST_CLAUSE_CHARACTERS = 24
SAFETY = 2  # a clause may take this many times as long to make as recent ones did
MOST_SPOKEN = 2 * LONGEST  # characters at a time: a voice's memory grows faster than they do
DIGIT_CHARACTERS = 8  # about how long a digit is, once a voice has turned it into words


class Narrator:
    """Blocking. Call `add` with each piece of text, then `finish`."""

    def __init__(self, voice: Voice, stopwatch: Stopwatch, is_markdown: bool = True) -> None:
        self._voice = voice
        self._stopwatch = stopwatch
        self._is_markdown = is_markdown
        self._clauses = Clauses(is_markdown)
        self._runs_dry_at: float | None = None
        self._first_text_at: float | None = None
        self._spoken_s = 0.0
        self._text_end = 0
        self._foreign = False
        self._begun = ""  # what has been said of a clause that was cut
        self._starts_line = True
        self._told: set[str] = set()

    def add(self, text: str) -> Iterator[Speech | Notice]:
        self._first_text_at = self._first_text_at or time.perf_counter()
        self._clauses.add(text)
        while clause := self._clauses.take(self._patience()):
            yield from self._say(clause)

    def finish(self) -> Iterator[Speech | Notice]:
        yield from self._say(self._clauses.rest())
        if self._runs_dry_at is None and not self._told:
            yield Notice("The answer holds no words to read aloud.")

    def _patience(self) -> int:
        """How many characters can still be turned into speech before the playback runs dry."""
        if self._runs_dry_at is None:
            return FIRST_CLAUSE_CHARACTERS
        ahead_s = self._runs_dry_at - time.perf_counter()
        return int(ahead_s / (SAFETY * self._voice.work_s_per_character))

    def _say(self, clause: str) -> Iterator[Speech | Notice]:
        self._text_end += len(clause)
        if self._is_markdown and CODE_OR_FORMULA.search(clause):
            yield from self._once("Code and formulas are shown, but not read aloud.")
        language = self._voice.language
        text = without_markup(clause, self._starts_line) if self._is_markdown else verbatim(clause)
        words = pronounced(text, language.code)
        self._starts_line = clause.endswith("\n")
        whole = self._begun + text  # a few words alone do not show a language
        self._begun = whole if whole.rstrip(" ")[-1:].isalnum() else ""
        self._foreign = language.is_foreign(whole, so_far=self._foreign)
        legible = "" if self._foreign else tidy(language.legible(words))
        if legible != words:
            yield from self._once(
                f"{self._voice.name} speaks only {language.name}: "
                "words in other languages are shown, but not read aloud."
            )
        pieces = _pieces(legible)
        for left, piece in zip(reversed(range(len(pieces))), pieces, strict=True):
            yield self._speak(piece, self._text_end - len(clause) * left // len(pieces))

    def _speak(self, words: str, text_end: int) -> Speech:
        with self._stopwatch.stage("speak"):
            speech = self._voice.say(words)
        now = time.perf_counter()
        self._runs_dry_at = max(self._runs_dry_at or 0, now) + speech.seconds
        self._spoken_s += speech.seconds
        assert self._first_text_at
        speed = self._spoken_s / (now - self._first_text_at)
        return replace(speech, speed=speed, text_end=text_end)

    def _once(self, text: str) -> Iterator[Notice]:
        if text not in self._told:
            self._told.add(text)
            yield Notice(text)


def _pieces(words: str) -> list[str]:
    """A short clause can be long to say, if it is all numbers or signs."""
    length = sum(DIGIT_CHARACTERS if sign.isdigit() else 1 for sign in words)
    return textwrap.wrap(words, MOST_SPOKEN * len(words) // length) if words else []


@asynccontextmanager
async def narrated(
    emit: Emit, voice: Voice | None, stopwatch: Stopwatch, worker: Worker
) -> AsyncIterator[Emit]:
    """An `emit` that also has each Text spoken. Leaving waits for the speech."""
    if voice is None:
        yield emit
        return
    narrator = Narrator(voice, stopwatch)
    unread: asyncio.Queue[str | None] = asyncio.Queue()

    def emit_and_read(event: Event) -> None:
        emit(event)
        if isinstance(event, Text):
            unread.put_nowait(event.text)

    async def say(events: Iterator[Event]) -> None:
        await worker.run((event for event in events), emit)

    async def read() -> None:
        while (text := await unread.get()) is not None:
            await say(narrator.add(text))
        await say(narrator.finish())

    reading = asyncio.create_task(read())
    try:
        yield emit_and_read
        unread.put_nowait(None)
        await reading
    finally:
        reading.cancel()
