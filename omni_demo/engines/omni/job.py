"""One answer on its way through the three stages."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch

from omni_demo.conversation import Event
from omni_demo.engines.omni.qwen2_5.code2wav import CODES_PER_SECOND
from omni_demo.engines.omni.qwen2_5.prompt import Prompt
from omni_demo.engines.stopwatch import Stopwatch


@dataclass(eq=False, kw_only=True)
class Job:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    prompt: Prompt
    max_tokens: int
    temperature: float
    voice: str | None  # None for an answer in text alone
    trace: bool = False
    rehearsal: bool = False  # only fills the caches: stops at the first code
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    # Takes events, then None at the end or an exception in its place. Called from any thread.
    deliver: Callable[[Event | Exception | None], object] = lambda item: None
    dropped: bool = False  # cancelled or failed: every stage lets go of it
    _stages_done: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    # Written by the thinker.
    tokens: list[int] = field(default_factory=list)
    token_logprobs: list[float] = field(default_factory=list)
    finish: Literal["stop", "length"] | None = None
    # The talker's inputs: the prompt's rows, the voice, the reply's rows, text end, text pad.
    rows: torch.Tensor = field(default_factory=lambda: torch.empty(0))  # (rows, hidden)
    rows_ready: int = 0

    # Written by the talker.
    codes: list[int] = field(default_factory=list)
    code_logprobs: list[float] = field(default_factory=list)

    # Written by code2wav.
    first_sound_at: float | None = None  # by time.monotonic
    sound_seconds: float = 0.0

    @property
    def first_reply_row(self) -> int:
        return len(self.prompt) + 1

    def send(self, item: Event | Exception | None) -> None:
        if not self.dropped:
            self.deliver(item)

    def fail(self, error: Exception) -> None:
        self.send(error)
        self.dropped = True

    def stage_done(self) -> None:
        """Called once as the text ends and once as the speech does, in either order."""
        if next(self._stages_done) == (2 if self.voice and self.tokens else 1):
            self.send(None)

    @property
    def lead_s(self) -> float:
        """How far the talker is ahead of the listener."""
        if self.first_sound_at is None:
            return 0.0
        return len(self.codes) / CODES_PER_SECOND - (time.monotonic() - self.first_sound_at)
