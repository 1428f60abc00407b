"""The normal forms that every file is decoded into, each known by a hash of its content."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000

Pixels = NDArray[np.uint8]  # (height, width, 3): upright RGB with square pixels
Samples = NDArray[np.float32]  # (samples,): mono, within -1..1


def _digest(label: str, *arrays: np.ndarray) -> str:
    content = hashlib.sha256(label.encode())
    for array in arrays:
        content.update(str(array.shape).encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    pixels: Pixels  # shrunk to the budget
    width: int  # as a viewer shows it, before any shrinking
    height: int
    notices: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        return _digest("picture", self.pixels)


@dataclass(frozen=True, eq=False)
class Sound:
    name: str
    samples: Samples  # at SAMPLE_RATE
    notices: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @cached_property
    def digest(self) -> str:
        return _digest("sound", self.samples)


@dataclass(frozen=True, eq=False)
class Clip:
    name: str
    frames: tuple[Pixels, ...]  # all one size; evenly spaced, except under a SelectiveBudget
    times: tuple[float, ...]  # the second at which each frame is on screen
    seconds: float
    width: int  # as a player shows it, before any shrinking
    height: int
    soundtrack: Sound | None = None  # starts at the clip's second 0, and is as long as the clip
    notices: tuple[str, ...] = ()

    @property
    def seconds_per_frame(self) -> float:
        return self.seconds / len(self.frames)

    @cached_property
    def digest(self) -> str:
        sound = self.soundtrack.digest if self.soundtrack else "silent"
        return _digest(f"clip {self.seconds} {self.times} {sound}", *self.frames)


Media = Picture | Sound | Clip
