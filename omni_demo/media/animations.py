"""An animation's length, from its frames' headers. Pillow tells a delay only by decoding."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import BinaryIO

from omni_demo.media.lengths import check_limits
from omni_demo.media.limits import Limits, too_long


def check_animation(file: BinaryIO, limits: Limits) -> None:
    """Refuses one that is too long, and passes any other file."""
    file.seek(0)
    start = file.read(12)
    if start[4:] == b"ftypavis":  # an animated AVIF is laid out as an MP4
        check_limits(file, limits)
        return
    if start.startswith(b"GIF8"):
        delays = _gif_delays(file)
    elif start.startswith(b"\x89PNG"):
        delays = _png_delays(file)
    elif start[8:] == b"WEBP":
        delays = _webp_delays(file)
    else:
        return
    most_milliseconds = 1000 * limits.recording_seconds
    with suppress(IndexError, struct.error):  # the end of the file
        if any(end > most_milliseconds for end in accumulate(map(as_played, delays))):
            raise too_long(limits)


def as_played(delay_milliseconds: float) -> float:
    return delay_milliseconds if delay_milliseconds > 10 else 100  # as browsers play it


def _gif_delays(file: BinaryIO) -> Iterator[float]:
    def skip_palette(flags: int) -> None:
        file.seek(6 << (flags & 7) if flags & 128 else 0, io.SEEK_CUR)

    file.seek(10)
    skip_palette(file.read(3)[0])
    hundredths = 0
    while (mark := file.read(1)) in (b"!", b","):  # an extension, or a frame
        if mark == b",":
            yield 10 * hundredths
            hundredths = 0
            skip_palette(file.read(9)[8])
        label, size = file.read(1)[0], file.read(1)[0]
        if mark == b"!" and (label, size) == (0xF9, 4):
            hundredths, size = struct.unpack("<xHxB", file.read(5))
        while size:  # each block of data is followed by the size of the next
            size = file.read(size + 1)[size]


def _png_delays(file: BinaryIO) -> Iterator[float]:
    place, kind = 8, b""
    while kind != b"IEND":
        file.seek(place)
        size, kind, count, per_second = struct.unpack(">I4s20xHH", file.read(32))
        if kind == b"fcTL":
            yield 1000 * count / (per_second or 100)
        place += 12 + size


def _webp_delays(file: BinaryIO) -> Iterator[float]:
    place = 12
    while True:
        file.seek(place)
        kind, size, milliseconds = struct.unpack("<4sI12x3s", file.read(23))
        if kind == b"ANMF":
            yield int.from_bytes(milliseconds, "little")
        place += 8 + size + size % 2
