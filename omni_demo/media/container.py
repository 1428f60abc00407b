"""A sound or video file, opened by FFmpeg as streams of packets."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Stream

from omni_demo.errors import InputError
from omni_demo.media.cancelling import stop_if_cancelled

# Self-contained formats only. FFmpeg also knows playlists and scripts, which name other files.
FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,ivf,yuv4mpegpipe,h264,hevc,mpegvideo,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,loas,ac3,eac3,dts,amr,ape,wv,tta,nistsphere"
)
# A second lock: with no protocol allowed, no format can open a file or an address.
OPTIONS = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
# Tags need not be UTF-8. PyAV 18 must be told so; 19 knows, and has no such argument.
ANY_TAGS: dict = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# FFmpeg looks for streams in the first seconds only. These make it read on, holding nothing.
READ_ON = {"probesize": str(2**60), "analyzeduration": str(2**60), "fflags": "+nobuffer"}
# The formats that list no streams up front: how to search each, and where its packets begin.
SEARCHES = {
    "flv": (READ_ON, 13),
    "mpeg": (READ_ON, 0),
    "mpegts": (READ_ON | {"scan_all_pmts": "1"}, 0),
}
LOOK_AHEAD_PACKETS = 256


@contextmanager
def open_container(file: BinaryIO, search: str | None = None) -> Iterator[InputContainer]:
    """`search` is what `needed_search` gave. It costs one more pass over the file."""
    options, first_byte = SEARCHES[search] if search else ({}, 0)
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=OPTIONS | options, **ANY_TAGS)
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            "it is not a picture, sound or video of a known format, a PDF or a text file, "
            "or it is damaged or misnamed."
        ) from error
    with container:
        if may_jump(container):
            # To make up a missing time, FFmpeg reads on until the clock is higher. After a join
            # that can be the whole file, held in memory and searched again at every packet.
            # `_with_display_times` does that job here.
            container.flags &= ~cast(int, av.container.Flags.gen_pts.value)
        if search:
            container.seek(first_byte, unsupported_byte_offset=True)
        yield container


def needed_search(file: BinaryIO, container: InputContainer) -> str | None:
    """The file's format, if a stream begins too late for `container` to know of it."""
    if (name := container.format.name) not in SEARCHES:
        return None
    with open_container(file, name) as searched:
        return name if _known_streams(searched) > _known_streams(container) else None


def _known_streams(container: InputContainer) -> tuple[int, int]:
    """How many have their size or their rate, and how many there are."""
    codecs = [stream.codec_context for stream in container.streams]
    known = [getattr(codec, "width", 0) or getattr(codec, "sample_rate", 0) for codec in codecs]
    return sum(map(bool, known)), len(known)


def may_jump(container: InputContainer) -> bool:
    return bool(container.format.flags & cast(int, Flags.ts_discont.value))


def demux(container: InputContainer, *streams: Stream) -> Iterator[av.Packet]:
    """The packets of `streams`, or of all streams, in the order of the file."""
    # PyAV ends with a packet of no buffer for each stream, and may raise IndexError when it gets
    # to a stream that appeared midway.
    packets = itertools.takewhile(lambda each: each.buffer_ptr, container.demux(*streams))
    for packet in _with_display_times(packets) if may_jump(container) else packets:
        stop_if_cancelled()
        if packet.size:
            yield packet


def _with_display_times(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """MPEG leaves most out. Such a frame is shown after the undelayed ones that follow it."""
    held: list[av.Packet] = []  # a frame whose time is not final yet, and all that came since
    for packet in packets:
        is_next = bool(held) and packet.stream_index == held[0].stream_index
        if (is_next and packet.pts != packet.dts) or len(held) > LOOK_AHEAD_PACKETS:
            yield from held
            held = []
        if not held and (packet.pts is not None or packet.dts is None):
            yield packet
            continue
        held.append(packet)
        if packet.stream_index == held[0].stream_index and packet.dts is not None:
            held[0].pts = packet.dts + (packet.duration or 0)
    yield from held
