"""Timings of one answer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from omni_demo.conversation import Event, Span, Speech, Text, Timings
from omni_demo.playback import Playback


class Stopwatch:
    """Starts when it is made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.spans: list[Span] = []
        self._first_text_s: float | None = None
        self._last_text_s: float | None = None
        self._first_sound_s: float | None = None
        self._playback = Playback()

    def now(self) -> float:
        return time.perf_counter() - self._started

    def add(self, stage: str, start_s: float) -> None:
        """Record a stage's work from `start_s` until now."""
        self.spans.append(Span(stage, start_s, self.now()))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start_s = self.now()
        yield
        self.add(name, start_s)

    def saw(self, event: Event) -> Event:
        """Note an event on its way to the caller."""
        if isinstance(event, Text):
            self._last_text_s = self.now()
            if self._first_text_s is None:
                self._first_text_s = self._last_text_s
        elif isinstance(event, Speech):
            self._playback.add(event, now := self.now())
            if self._first_sound_s is None:
                self._first_sound_s = now
        return event

    def timings(self) -> Timings:
        now = self.now()
        return Timings(
            first_text_s=self._first_text_s,
            first_sound_s=self._first_sound_s,
            text_done_s=self._last_text_s,
            total_s=now,
            spans=tuple(sorted(self.spans, key=lambda span: span.start_s)),
            playback_wait_s=self._playback.wait_s(now),
            gaps=self._playback.gaps(now),
        )
