"""When an answer's speech plays, so that a slow engine pauses a few times and never stutters.

`Playback` is the policy, and has no clock of its own. The stopwatch asks it for an answer's gaps,
and a `Pacer` follows it to feed a player.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from omni_demo.conversation import Gaps, Speech

PLAYER_BUFFER_S = 0.06  # the page's player starts this late, so a piece may come as late
OPENING_S = 2.5  # the wait at the start is what this much speech needs to play through
LONGEST_WAIT_S = 2.0
REFILLS_S = (2.0, 4.0, 8.0)  # after running dry for the first time, the second, and any later


@dataclass
class _Run:
    """Speech that plays with no break."""

    came_at: float
    starts_at: float = math.inf
    seconds: float = 0.0

    @property
    def ends_at(self) -> float:
        return self.starts_at + self.seconds


class Playback:
    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def add(self, speech: Speech, now: float) -> float:
        """Returns when to give the player this piece, and any that are still held."""
        if not self._runs or now > self._runs[-1].ends_at + PLAYER_BUFFER_S:
            self._runs.append(_Run(came_at=now))
        run = self._runs[-1]
        run.seconds += speech.seconds
        if now < run.starts_at:
            run.starts_at = max(now, run.came_at + self._hold_s(speech.speed))
        return max(now, run.starts_at)

    def wait_s(self, ended_at: float) -> float:
        """How long the first sound was held. Nothing is held past the answer's end."""
        return min(self._runs[0].starts_at, ended_at) - self._runs[0].came_at if self._runs else 0.0

    def gaps(self, ended_at: float) -> Gaps:
        pauses = [min(run.starts_at, ended_at) - last.ends_at for last, run in pairwise(self._runs)]
        return Gaps(len(pauses), math.fsum(pauses))

    def _hold_s(self, speed: float | None) -> float:
        """A hold also ends once it has gathered as many seconds of speech as it may last."""
        if times_dry := len(self._runs) - 1:
            longest_s = hold_s = REFILLS_S[min(times_dry, len(REFILLS_S)) - 1]
        else:
            longest_s, hold_s = LONGEST_WAIT_S, OPENING_S * (1 / speed - 1) if speed else 0.0
        return 0.0 if self._runs[-1].seconds >= longest_s else min(hold_s, longest_s)


class Pacer:
    """Calls `play` with each piece when its time has come. Use it on the event loop."""

    def __init__(self, play: Callable[[Speech], None]) -> None:
        self._play = play
        self._playback = Playback()
        self._held: list[Speech] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, speech: Speech) -> None:
        loop = asyncio.get_running_loop()
        due_at = self._playback.add(speech, now := loop.time())
        self._held.append(speech)
        self._stop_timer()
        if due_at > now:
            self._timer = loop.call_at(due_at, self._release)
        else:
            self._release()

    def __enter__(self) -> "Pacer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """What is still held plays now, unless the answer was stopped."""
        self._stop_timer()
        if not isinstance(error, asyncio.CancelledError):
            self._release()

    def _release(self) -> None:
        while self._held:
            self._play(self._held.pop(0))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
