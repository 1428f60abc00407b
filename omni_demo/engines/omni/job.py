"""One answer on its way through the three stages, and its way back to whoever asked."""

import asyncio
import math
import threading
import time
import uuid
from dataclasses import dataclass, field
from typing import Literal

from omni_demo.conversation import Event, Speech
from omni_demo.engines.relay import Emit
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.hosts.protocol import Prompt


class TalkerPace:
    """How fast the latest block of codes came. At a `speed` of 1, each chunk is just in time."""

    def __init__(self) -> None:
        self.speed = math.inf
        self._last_block_at: float | None = None

    def add_block(self, now: float, deadline_s: float) -> None:
        if self._last_block_at is not None:
            self.speed = deadline_s / (now - self._last_block_at)
        self._last_block_at = now


@dataclass(eq=False, kw_only=True)
class Job:
    """Make it on the event loop that waits for it. The stages may then use it from any thread."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    prompt: Prompt
    max_tokens: int
    temperature: float
    top_p: float | None = None  # of the thinker, in place of the profile's
    seed: int | None = None
    script: tuple[int, ...] = ()  # the reply, if the thinker is only to read it for its rows
    voice: str | None  # None for an answer in text alone
    trace: bool = False
    prefill_only: bool = False  # only fills the caches: stops at the first code
    stopwatch: Stopwatch

    # Written by the thinker.
    tokens: list[int] = field(default_factory=list)
    finish: Literal["stop", "length"] | None = None
    # Written by the talker. Of a frame that has several codes, this is the first.
    codes: list[int] = field(default_factory=list)
    pace: TalkerPace = field(default_factory=TalkerPace)
    # Written as sound is sent.
    first_sound_at: float | None = None  # by time.monotonic
    sound_seconds: float = 0.0

    def __post_init__(self) -> None:
        self.is_closed = False  # it ended, failed or was cancelled: nothing more is sent
        self._unfinished = {"text", "speech"} if self.voice else {"text"}
        self._event_loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[Event | Exception | None] = asyncio.Queue()  # None ends it
        self._lock = threading.Lock()

    def send(self, event: Event) -> None:
        if isinstance(event, Speech):
            self.first_sound_at = self.first_sound_at or time.monotonic()
            self.sound_seconds += event.seconds
        self._post(event)

    def finished(self, part: Literal["text", "speech"]) -> None:
        """The job ends when both have, in either order."""
        self._unfinished.discard(part)
        if not self._unfinished:
            self._post(None)

    def fail(self, error: Exception) -> None:
        self._post(error)
        self.close()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True

    async def relay_to(self, emit: Emit) -> None:
        """Emit what the stages send until the job ends, or raise what it failed with."""
        while (item := await self._outbox.get()) is not None:
            if isinstance(item, Exception):
                raise item
            emit(item)

    def _post(self, item: Event | Exception | None) -> None:
        with self._lock:  # once the job is closed, its event loop may be too
            if not self.is_closed:
                self._event_loop.call_soon_threadsafe(self._outbox.put_nowait, item)
