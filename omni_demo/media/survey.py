"""What a recording holds, from its packets' headers: the file's own may be missing or wrong."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream

from omni_demo.media.container import demux, may_jump, needed_search, open_container
from omni_demo.media.limits import Limits, check_length, check_pixels
from omni_demo.media.timeline import (
    JOIN_SECONDS,
    LONG_PAUSE_SECONDS,
    SLACK_SECONDS,
    StampLog,
    Stamps,
    close_joins,
)
from omni_demo.media.truncation import is_cut_short

COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
# With no length in their header, FFmpeg guesses one for these from the first frames' bit rate.
GUESSED_LENGTH = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "mpegvideo")
# These keep times beside the packets, where damage can reach one alone. Their clock never jumps.
STAMPED = ("flv", "matroska,webm", "avi", "asf", "nut", "rm", "ivf")


@dataclass(frozen=True)
class Track:
    index: int  # of its stream
    search: str | None  # how the file must be opened for that index to hold
    pixels: int  # of a frame, or 0 for sound
    start: float  # seconds on the file's clock
    end: float
    packet_starts: np.ndarray  # (packets,), in decoding order
    key_packets: list[int]  # for video only

    @contextmanager
    def open(self, file: BinaryIO) -> Iterator[tuple[Stream, Iterator[av.Packet]]]:
        """Its stream and its packets, with the times that the survey gave them."""
        with open_container(file, self.search) as container:
            stream = container.streams[self.index]
            yield stream, self._timed(demux(container, stream), float(stream.time_base or 1))

    def _timed(self, packets: Iterator[av.Packet], tick_seconds: float) -> Iterator[av.Packet]:
        with suppress(av.FFmpegError, OSError):  # the survey met this too, and noted it
            for start, packet in zip(self.packet_starts, packets, strict=False):
                packet.pts = round(start / tick_seconds)  # the decoder hands it on to the frame
                yield packet


@dataclass(frozen=True)
class Survey:
    videos: list[Track]  # those that can be decoded, the best first
    sounds: list[Track]
    undecodable: list[str]  # "video" or "audio", if there are such tracks but no decoder for any
    damaged: bool


def survey(file: BinaryIO, limits: Limits) -> Survey:
    """Reads every packet and decodes none."""
    with open_container(file) as container:
        _check_stated_length(container, limits)
        search = needed_search(file, container)
    with open_container(file, search) as container:
        streams = {kind: _decodable(container, kind) for kind in ("video", "audio")}
        check_pixels(max(map(_pixels, streams["video"]), default=0), limits)
        indices = {stream.index for stream in streams["video"] + streams["audio"]}
        stamps, is_broken = _read_stamps(file, container, indices, limits)
        played = {i: each for i, each in stamps.items() if i in indices and not all(each.is_hidden)}
        had_strays = _put_on_one_clock(container, list(played.values()))
        videos, sounds = (
            [_track(each, played[each.index], search) for each in kind if each.index in played]
            for kind in streams.values()
        )
        undecodable = [kind for kind in streams if _streams(container, kind) and not streams[kind]]
        is_short = _ends_before_its_stated_length(container, list(stamps.values()))
        return Survey(videos, sounds, undecodable, damaged=is_broken or had_strays or is_short)


def _check_stated_length(container: InputContainer, limits: Limits) -> None:
    """A quick refusal, where the header says too long and a packet just past the limit agrees."""
    if may_jump(container) or (container.duration or 0) / av.time_base <= limits.recording_seconds:
        return
    start = (container.start_time or 0) / av.time_base
    limit = start + limits.recording_seconds
    with suppress(av.FFmpegError, OSError):  # then `_read_stamps` finds out
        container.seek(int(limit * av.time_base))
        times = ((each.pts or 0) * float(each.time_base) for each in demux(container))
        for second in itertools.takewhile(lambda each: each < limit + JOIN_SECONDS, times):
            check_length(second - start, limits)


def _read_stamps(
    file: BinaryIO, container: InputContainer, played: set[int], limits: Limits
) -> tuple[dict[int, Stamps], bool]:
    """Each stream's times, and whether the file breaks off."""
    logs = [StampLog(stream) for stream in container.streams]
    lasts: dict[int, av.Packet] = {}
    try:
        for packet in demux(container):
            lasts[index := packet.stream_index] = packet
            logs[index].add(packet)
            if index in played:
                check_length(logs[index].played_seconds, limits)
        is_broken = is_cut_short(file, container.format.name, list(lasts.values()))
    except (av.FFmpegError, OSError):
        is_broken = True
    return {index: Stamps(log) for index, log in enumerate(logs) if log.rows}, is_broken


def _ends_before_its_stated_length(container: InputContainer, streams: list[Stamps]) -> bool:
    name, stated = container.format.name, (container.duration or 0) / av.time_base
    if may_jump(container):  # no length is stated, and a join skews a guess
        return False
    if name in GUESSED_LENGTH:
        # A guess accounts for the file's bytes exactly, so only a real header promises more.
        bit_rate = sum(each.codec_context.bit_rate or 0 for each in _decodable(container, "audio"))
        return stated * bit_rate / 8 > 1.05 * (container.size or math.inf)
    start = min((each.starts.min() for each in streams), default=0)
    end = max(((each.starts + each.durations).max() for each in streams), default=0)
    return bool(stated > end - min(start, 0) + SLACK_SECONDS)


def _put_on_one_clock(container: InputContainer, streams: list[Stamps]) -> bool:
    """True if some timestamps were damaged."""
    if may_jump(container):
        mended = [stamps.mend(JOIN_SECONDS) for stamps in streams]
        close_joins(streams, back_seconds=0.1, ahead_seconds=JOIN_SECONDS)
    elif container.format.name in STAMPED:
        mended = [stamps.mend(LONG_PAUSE_SECONDS) for stamps in streams]
        close_joins(streams, back_seconds=2, ahead_seconds=math.inf)
    else:
        return False
    return any(mended)


def _track(stream: Stream, stamps: Stamps, search: str | None) -> Track:
    starts = np.rint(stamps.starts / stamps.tick_seconds) * stamps.tick_seconds
    shown = ~stamps.is_hidden  # an edit list hides the others
    start, end = float(starts[shown].min()), float((starts + stamps.durations)[shown].max())
    keys = _key_packets(stream, stamps) if stream.type == "video" else []
    return Track(stream.index, search, _pixels(stream), start, end, starts, keys)


def _key_packets(stream: Stream, stamps: Stamps) -> list[int]:
    # In an AVI that lost its index, FFmpeg calls every frame of most codecs a keyframe.
    is_guess = stream.container.format.name == "avi" and stamps.is_key.all()
    if is_guess and not stream.codec_context.codec.intra_only:
        return [0]
    return np.flatnonzero(stamps.is_key).tolist()


def _streams(container: InputContainer, kind: str) -> list[Stream]:
    return [s for s in container.streams if s.type == kind and not s.disposition & COVER_ART]


def _decodable(container: InputContainer, kind: str) -> list[Stream]:
    """As a player chooses: the default track, then the largest picture, then the first."""
    streams = [stream for stream in _streams(container, kind) if stream.codec_context]
    return sorted(streams, key=lambda s: (not s.disposition & Disposition.default, -_pixels(s)))


def _pixels(stream: Stream) -> int:
    codec = stream.codec_context
    return codec.width * codec.height if isinstance(codec, av.VideoCodecContext) else 0
