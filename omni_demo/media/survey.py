"""What a recording really holds, learnt from its packets: a header may be missing or wrong."""

import math
from array import array
from dataclasses import dataclass, field
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream

from omni_demo.media.container import Demuxer, has_late_streams, may_jump, open_container
from omni_demo.media.framing import is_broken
from omni_demo.media.limits import Limits, too_long, too_many_pixels
from omni_demo.media.timeline import (
    CLOCK_JUMP_SECONDS,
    LONG_PAUSE_SECONDS,
    SLACK_SECONDS,
    StampLog,
    Stamps,
    close_joins,
)

COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
# With no length in their header, FFmpeg guesses one for these from the first frames' bit rate.
GUESSED_LENGTH = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "mpegvideo")
# These keep times beside the packets, where damage can reach one alone. Their clock never jumps.
STAMPED = ("flv", "matroska,webm", "avi", "asf", "nut", "rm", "ivf")
PHANTOM_PACKETS = 2


@dataclass
class Track:
    index: int = 0  # of its stream
    searched: bool = False  # how the file must be opened for that index to hold
    start: float = math.inf  # seconds on the file's clock
    end: float = -math.inf
    # In decoding order:
    packet_starts: array = field(default_factory=lambda: array("d"))
    key_packets: list[int] = field(default_factory=list)  # for video only


@dataclass(frozen=True)
class Survey:
    videos: list[Track]  # those that can be decoded, the best first
    sounds: list[Track]
    undecodable: list[str]  # "video" or "audio", if there are such tracks but no decoder for any
    damaged: bool


def survey(file: BinaryIO, limits: Limits) -> Survey:
    search = has_late_streams(file)
    with open_container(file, search) as container:
        check_pixels(container, limits)
        videos, sounds = (decodable(container, kind) for kind in ("video", "audio"))
        indices = {stream.index for stream in videos + sounds}
        demuxer = Demuxer(container)
        stamps = _read_stamps(demuxer, indices, limits)
        played = {index: stamps[index] for index in indices & stamps.keys()}
        phantoms = _phantoms(played)
        played = {index: each for index, each in played.items() if index not in phantoms}
        damaged = _mend(container, list(played.values())) or demuxer.damaged or bool(phantoms)
        damaged |= _ends_early(container, list(stamps.values()))

        def tracks(streams: list[Stream]) -> list[Track]:
            shown = [
                s for s in streams if s.index in played and not played[s.index].is_hidden.all()
            ]
            return [_track(stream, played[stream.index], search, limits) for stream in shown]

        undecodable = [
            kind
            for kind, usable in (("video", videos), ("audio", sounds))
            if _streams(container, kind) and not usable
        ]
        damaged |= is_broken(file, container.format.name, list(stamps.values()))
        return Survey(tracks(videos), tracks(sounds), undecodable, damaged)


def _read_stamps(demuxer: Demuxer, played: set[int], limits: Limits) -> dict[int, Stamps]:
    logs = [StampLog(stream) for stream in demuxer.container.streams]
    for packet in demuxer.packets():
        logs[index := packet.stream_index].add(packet)
        if index in played:
            check_length(logs[index].played_seconds, limits)
    return {index: Stamps(log) for index, log in enumerate(logs) if log.rows}


def _phantoms(streams: dict[int, Stamps]) -> set[int]:
    """Junk can pass for a stream of a packet or two, at a time when nothing else plays."""
    real = [each.starts for each in streams.values() if len(each.starts) > PHANTOM_PACKETS]
    first = min((starts.min() for starts in real), default=-math.inf) - CLOCK_JUMP_SECONDS
    last = max((starts.max() for starts in real), default=math.inf) + CLOCK_JUMP_SECONDS
    return {i for i, each in streams.items() if not any(first <= s <= last for s in each.starts)}


def _mend(container: InputContainer, streams: list[Stamps]) -> bool:
    """Puts all packets on one steady clock. True if some timestamps were damaged."""
    if may_jump(container):
        mended = [stamps.mend(CLOCK_JUMP_SECONDS, math.inf) for stamps in streams]
        close_joins(streams, back_seconds=0.1, ahead_seconds=CLOCK_JUMP_SECONDS)
    elif container.format.name in STAMPED:
        stated_seconds = (container.duration or math.inf) / av.time_base
        mended = [stamps.mend(LONG_PAUSE_SECONDS, stated_seconds) for stamps in streams]
        close_joins(streams, back_seconds=2, ahead_seconds=math.inf)
    else:
        return False
    return any(mended)


def _track(stream: Stream, stamps: Stamps, searched: bool, limits: Limits) -> Track:
    starts = np.rint(stamps.starts / stamps.tick_seconds) * stamps.tick_seconds
    shown = ~stamps.is_hidden  # an edit list hides the others
    start, end = float(starts[shown].min()), float((starts + stamps.durations)[shown].max())
    check_length(end - start, limits)
    keys = _key_packets(stream, stamps) if stream.type == "video" else []
    return Track(stream.index, searched, start, end, array("d", starts.tobytes()), keys)


def _key_packets(stream: Stream, stamps: Stamps) -> list[int]:
    # In an AVI that lost its index, FFmpeg calls every frame of most codecs a keyframe.
    is_guess = stream.container.format.name == "avi" and stamps.is_key.all()
    if is_guess and not stream.codec_context.codec.intra_only:
        return [0]
    return np.flatnonzero(stamps.is_key).tolist()


def check_pixels(container: InputContainer, limits: Limits) -> None:
    if any(_area(video) > limits.picture_pixels for video in decodable(container, "video")):
        raise too_many_pixels(limits)


def check_length(seconds: float, limits: Limits) -> None:
    if seconds > limits.recording_seconds + SLACK_SECONDS:  # encoders pad a little
        raise too_long(limits)


def _streams(container: InputContainer, kind: str) -> list[Stream]:
    return [s for s in container.streams if s.type == kind and not s.disposition & COVER_ART]


def decodable(container: InputContainer, kind: str) -> list[Stream]:
    """As a player chooses: the default track, then the largest picture, then the first."""
    streams = [stream for stream in _streams(container, kind) if stream.codec_context]
    return sorted(streams, key=lambda s: (not s.disposition & Disposition.default, -_area(s)))


def _area(stream: Stream) -> int:
    return stream.width * stream.height if isinstance(stream, av.VideoStream) else 0


def _ends_early(container: InputContainer, streams: list[Stamps]) -> bool:
    if container.format.name in ("mpegts", "mpeg"):  # no length is stated, and a join skews a guess
        return False
    promised = (container.duration or 0) / av.time_base
    if container.format.name in GUESSED_LENGTH and streams:
        # A guess accounts for the file's bytes exactly, so only a real header promises more.
        bit_rate = sum(stream.bit_rate or 0 for stream in container.streams.audio)
        return promised * bit_rate / 8 > 1.05 * (container.size or math.inf)
    start = min((each.starts.min() for each in streams), default=0)
    end = max(((each.starts + each.durations).max() for each in streams), default=0)
    return bool(promised > end - min(start, 0) + SLACK_SECONDS)
