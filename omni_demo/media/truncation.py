"""Files that were cut short, in the formats where FFmpeg and libheif do not say so.

Each check looks at a file's first or last bytes. Damage in between is the decoders' to report.
"""

import io
import struct
from typing import BinaryIO

import av

LONGEST_OGG_PAGE = 65_307
TRAILING_TAG_BYTES = 1024
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
MATROSKA_BLOCK_HEADER_BYTES = 4
MATROSKA_BLOCK_STARTS = b"\xa3\xa0\x1f\0"  # a block, a group or a cluster of them, or a hole


def is_cut_short(file: BinaryIO, format_name: str, last_packets: list[av.Packet]) -> bool:
    """`last_packets` has the last of each stream."""
    size = file.seek(0, io.SEEK_END)
    packets_end = max(((each.pos or 0) + each.size for each in last_packets), default=0)
    match format_name:
        case "wav" | "avi":
            return _riff_is_cut_short(file, size)
        case "ogg":
            return _ogg_is_cut_short(file, size)
        case "matroska,webm":
            return _matroska_is_cut_short(file, size, packets_end)
        case "flv" if size > packets_end + TRAILING_TAG_BYTES:  # FFmpeg gave up before the end
            return True
    return any(each.is_corrupt for each in last_packets)


def _bytes_at(file: BinaryIO, place: int, count: int) -> bytes:
    file.seek(max(0, place))
    return file.read(count)


def _riff_is_cut_short(file: BinaryIO, size: int) -> bool:
    stated = int.from_bytes(_bytes_at(file, 4, 4), "little")
    is_unknown = stated >= 0x7FFF_0000  # what a recorder that cannot seek back writes
    return _bytes_at(file, 0, 4) == b"RIFF" and not is_unknown and stated > size


def _ogg_is_cut_short(file: BinaryIO, size: int) -> bool:
    """Its last page states its own size: 27 bytes, and then the sizes of its segments."""
    tail = _bytes_at(file, size - LONGEST_OGG_PAGE, LONGEST_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    segments = int.from_bytes(page[26:27])
    stated = 27 + segments + sum(page[27:][:segments])
    return not stated <= len(page) <= stated + TRAILING_TAG_BYTES


def _matroska_is_cut_short(file: BinaryIO, size: int, packets_end: int) -> bool:
    field = _bytes_at(file, 0, 128).partition(MATROSKA_SEGMENT)[2][:8]
    if field.startswith(b"\1") and field[1:] != b"\xff" * 7:  # the segment's size, if it is known
        return int.from_bytes(field[1:]) > size
    # A browser states none. If FFmpeg dropped half a block, that follows the last packet.
    rest = _bytes_at(file, packets_end + MATROSKA_BLOCK_HEADER_BYTES, 2)
    return len(rest) == 2 and rest[0] in MATROSKA_BLOCK_STARTS  # Chrome ends on one stray byte


def heif_is_cut_short(file: BinaryIO) -> bool:
    """The box that holds its tiles begins with its size."""
    position, end = 0, file.seek(0, io.SEEK_END)
    while position + 16 <= end:
        size, kind, long_size = struct.unpack(">I4sQ", _bytes_at(file, position, 16))
        position += max(8, long_size if size == 1 else size or end - position)
        if kind == b"mdat" and position > end:
            return True
    return False
