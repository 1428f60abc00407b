"""Refusing a recording that is past the limits, from as little of it as its format allows.

No header is believed, and nothing here overstates a length. What slips through is refused later,
when `survey` reads every packet.
"""

import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Stream

from omni_demo.media.container import demux, open_container
from omni_demo.media.framing import OGG_PAGE
from omni_demo.media.limits import Limits
from omni_demo.media.survey import check_length, check_pixels, decodable
from omni_demo.media.timeline import CLOCK_JUMP_SECONDS, LONG_PAUSE_SECONDS

HOP_SECONDS = 2
SHORTEST_HOP_BYTES = 4096
WITNESS_PACKETS = 2048  # more than share one timestamp in a Matroska cluster


def check_limits(file: BinaryIO, limits: Limits) -> None:
    with open_container(file) as container:
        check_pixels(container, limits)
        if streams := decodable(container, "video") + decodable(container, "audio"):
            with suppress(av.FFmpegError, OSError):  # damage, which `survey` meets and reports
                for seconds in _lengths(file, container, streams, limits):
                    check_length(seconds, limits)


def _lengths(
    file: BinaryIO, container: InputContainer, streams: list[Stream], limits: Limits
) -> Iterator[float]:
    """Seconds that the recording is found to reach."""
    first, tick_seconds = streams[0], float(streams[0].time_base or 0)
    match container.format.name:
        case "mpegts" | "mpeg":  # may be joined, and FFmpeg can then seek by time for minutes
            steps = _hops(container, first, tick_seconds)
        case "ogg" if len(container.streams) == 1 and first.type == "audio":
            steps = (samples * tick_seconds for samples in _ogg_steps(file))
        case "ogg" | "h264" | "hevc":  # these can only be read through
            steps = ((packet.duration or 0) * tick_seconds for packet in demux(container, first))
        case _:
            return _from_the_limit_on(container, streams, limits)
    return itertools.accumulate(filter(_is_no_join, steps))


def _is_no_join(step_seconds: float) -> bool:
    return 0 < step_seconds <= CLOCK_JUMP_SECONDS


def _from_the_limit_on(
    container: InputContainer, streams: list[Stream], limits: Limits
) -> Iterator[float]:
    start = (container.start_time or 0) / av.time_base
    with suppress(av.FFmpegError, OSError):  # it ends sooner, or else it must be read through
        container.seek(int((start + limits.recording_seconds) * av.time_base))
    packets = demux(container, *streams)
    times = (each.pts * float(each.time_base) - start for each in packets if each.pts is not None)
    limit = limits.recording_seconds
    from_limit = itertools.dropwhile(lambda second: second <= limit, times)
    window = list(itertools.islice(from_limit, WITNESS_PACKETS))
    past = [second for second in window if second > limit]
    # A damaged timestamp leaps far past the limit, or is followed by low ones.
    leap_seconds = LONG_PAUSE_SECONDS if len(past) > 1 else CLOCK_JUMP_SECONDS
    if past and min(past) < limit + leap_seconds:
        yield window[-1]


def _hops(container: InputContainer, stream: Stream, tick_seconds: float) -> Iterator[float]:
    """Steps of the clock: a few seconds at a hop, and packet by packet around a join."""

    def clock_from(byte: int) -> Iterator[tuple[int, float]]:
        container.seek(byte, unsupported_byte_offset=True)
        for packet in demux(container, stream):
            if packet.dts is not None and packet.pos is not None:
                yield packet.pos, packet.dts * tick_seconds

    hop_bytes = SHORTEST_HOP_BYTES
    byte, second = next(clock_from(0), (0, 0))
    while (landing := next(clock_from(byte + hop_bytes), None)) and landing[0] > byte:
        if _is_no_join(step := landing[1] - second):
            yield step
            hop_bytes = int((landing[0] - byte) * min(2, HOP_SECONDS / step))
        else:
            for (_, before), (place, after) in itertools.pairwise(clock_from(byte)):
                yield after - before
                if place >= landing[0]:
                    break
            hop_bytes //= 2
        (byte, second), hop_bytes = landing, max(hop_bytes, SHORTEST_HOP_BYTES)


def _ogg_steps(file: BinaryIO) -> Iterator[int]:
    """The samples in each page. FFmpeg cannot hop from one joined recording into another."""
    file.seek(0)
    before = 0
    while len(header := file.read(OGG_PAGE.size)) == OGG_PAGE.size:
        mark, samples, _, segments = OGG_PAGE.unpack(header)
        if mark != b"OggS":
            return
        file.seek(sum(file.read(segments)), io.SEEK_CUR)
        if samples >= 0:  # -1 where no packet ends in the page
            yield samples - before
            before = samples
