"""The normal forms that every file is decoded into, each known by a hash of its content."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
SOUND_BYTES_PER_SECOND = 4 * SAMPLE_RATE

Pixels = NDArray[np.uint8]  # (height, width, 3): upright RGB with square pixels
Samples = NDArray[np.float32]  # (samples,): mono, within -1..1


def _digest(label: str, *contents: np.ndarray) -> str:
    content = hashlib.sha256(label.encode())
    for array in contents:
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
    # Print that is lost in `pixels` is kept in one of two ways, by the kind of budget.
    detail: Pixels | None = None  # a larger copy, for OCR
    tiles: tuple["Picture", ...] = ()  # a long picture in parts, each within the budget

    @cached_property
    def digest(self) -> str:
        return _digest("picture", *arrays(self))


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


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    text: str
    page_count: int | None = None  # None for a text file
    scans: tuple[Picture, ...] = ()  # the pages that hold no text
    notices: tuple[str, ...] = ()
    omitted: int = 0  # characters cut from the end of `text`, to fit a model's context

    @property
    def quoted(self) -> str:
        """As a prompt holds it."""
        start = "The start of the file" if self.omitted else "The file"
        return f'{start} {self.name} says:\n"""\n{self.text}\n"""\n\n'

    @cached_property
    def digest(self) -> str:
        return _digest(f"document {[scan.digest for scan in self.scans]} {self.text!a}")


Audiovisual = Picture | Sound | Clip
Media = Audiovisual | Document


@dataclass(frozen=True)
class Plan:
    """How a file will become media, and about how much memory its headers say that will take."""

    decode: Callable[[BinaryIO], Media]
    decoded_bytes: int  # for the media
    working_bytes: int  # besides, while it is decoded
    own_bytes: int = 0  # for what `decode` knows of the file already
    is_recording: bool = False
    is_text: bool = False


def arrays(media: Media) -> list[np.ndarray]:
    match media:
        case Picture():
            detail = [] if media.detail is None else [media.detail]
            return [media.pixels, *detail, *(tile.pixels for tile in media.tiles)]
        case Sound():
            return [media.samples]
        case Clip():
            return [*media.frames, *(arrays(media.soundtrack) if media.soundtrack else [])]
        case Document():
            return [array for scan in media.scans for array in arrays(scan)]


def stills(media: Picture | Document) -> list[Picture]:
    """The pictures that a model is shown for it."""
    pictures = media.scans if isinstance(media, Document) else [media]
    return [tile for picture in pictures for tile in picture.tiles or [picture]]


def decoded_bytes(media: Media) -> int:
    """The memory that it holds."""
    bookkeeping = 1024  # so that a cache holds a bounded number of tiny entries too
    text = sys.getsizeof(media.text) + bookkeeping if isinstance(media, Document) else 0
    return text + sum(array.nbytes + bookkeeping for array in arrays(media))
