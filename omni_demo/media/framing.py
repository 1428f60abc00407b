"""Whether a file's framing is whole. FFmpeg skips what it cannot parse, and does not say so."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from omni_demo.media.avi_index import CHUNK_HEADER, find_damaged_index
from omni_demo.media.cancelling import stop_if_cancelled
from omni_demo.media.timeline import Stamps

# Matroska elements go by their IDs.
SEGMENT = 0x18538067
PARENTS = (SEGMENT, 0x1F43B675, 0xA0)  # and Cluster, BlockGroup
BLOCKS = (0xA1, 0xA3)
OTHER_ELEMENTS = (
    *(0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770),
    *(0x1254C367, 0xEC, 0xBF, 0xE7, 0x5854, 0xA7, 0xAB, 0xAF),
    *(0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xC8),  # in a BlockGroup
)
FLV_TAG_KINDS = (8, 9, 18)  # sound, video, script
OGG_PAGE = struct.Struct("<4s2xq8xIB")  # its mark, samples so far, checksum, and count of segments
MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def is_broken(file: BinaryIO, format_name: str, streams: list[Stamps]) -> bool:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    match format_name:
        case "matroska,webm":
            return _matroska_is_broken(file, size, sum(len(each.starts) for each in streams))
        case "flv":
            return _flv_is_broken(file, size)
        case "ogg":
            return _ogg_is_broken(file, size)
        case "aac":
            return _adts_is_broken(file, size)
        case "flac":  # its frames are numbered, and cannot pause
            return any((each.jumps > each.tick_seconds).any() for each in streams)
        case "mpegts":  # its packets are counted
            return any(each.is_corrupt.any() for each in streams)
        case "avi":
            is_cut_or_broken = _riff_is_cut_short(file, size) or _avi_is_broken(file, size)
            return is_cut_or_broken or find_damaged_index(file) is not None
    return _riff_is_cut_short(file, size)


def _headers(file: BinaryIO, end: int, length: int) -> Iterator[tuple[int, bytes]]:
    """The place and the first bytes of each unit. The caller seeks to the next."""
    while (place := file.tell()) < end and (header := file.read(length)):
        stop_if_cancelled()
        yield place, header.ljust(length, b"\0")


def _matroska_is_broken(file: BinaryIO, size: int, packets: int) -> bool:
    stated_end, blocks = size, 0
    for place, header in _headers(file, size - 1, 12):  # Chrome ends on the ID of one more block
        # The first set bit of an ID, and of a size, tells how many bytes it takes.
        id_bytes = 9 - header[0].bit_length()
        element = int.from_bytes(header[:id_bytes])
        size_bytes = 9 - header[id_bytes].bit_length()
        if size_bytes > 8 or element not in PARENTS + BLOCKS + OTHER_ELEMENTS:
            if place != stated_end:  # what follows the whole recording is no part of it
                return True
            break
        length = int.from_bytes(header[id_bytes:][:size_bytes]) % 128**size_bytes
        body = place + id_bytes + size_bytes
        stated_end = body + length if element == SEGMENT else stated_end
        blocks += element in BLOCKS and length > 4  # an empty one makes no packet
        file.seek(body if element in PARENTS else min(body + length, size + 1))
    return file.tell() > size or blocks > packets


def _flv_is_broken(file: BinaryIO, size: int) -> bool:
    file.seek(int.from_bytes(file.read(9)[5:]) + 4)
    for place, header in _headers(file, size, 11):
        if header[0] not in FLV_TAG_KINDS:
            return True
        file.seek(place + 11 + int.from_bytes(header[1:4]) + 4)
    return file.tell() > size


def _ogg_is_broken(file: BinaryIO, size: int) -> bool:
    for _, header in _headers(file, size - OGG_PAGE.size, OGG_PAGE.size):
        mark, _, checksum, segments = OGG_PAGE.unpack(header)
        if mark != b"OggS":
            return not header.startswith((b"ID3", b"TAG"))  # taggers add these, against the rules
        page = header[:22] + bytes(4) + header[26:] + (sizes := file.read(segments))
        # Ogg's checksum is zlib's with the bits in the other order, and neither end inverted.
        crc = zlib.crc32((page + file.read(sum(sizes))).translate(MIRRORED_BYTES), 0xFFFF_FFFF)
        if int(f"{crc ^ 0xFFFF_FFFF:032b}"[::-1], 2) != checksum:
            return True
    return False


def _adts_is_broken(file: BinaryIO, size: int) -> bool:
    for place, header in _headers(file, size, 10):
        length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
        if header.startswith(b"ID3"):
            length = 10 + sum(byte << 7 * power for power, byte in enumerate(header[:5:-1]))
        elif header[0] != 0xFF or header[1] < 0xF0 or not length:
            # A recording off the air may begin in mid-frame.
            return place > 0 and not header.startswith((b"TAG", b"APETAGEX"))
        file.seek(place + length)
    return False


def _avi_is_broken(file: BinaryIO, size: int) -> bool:
    stated_end = size
    for place, header in _headers(file, size, CHUNK_HEADER.size):
        name, length = CHUNK_HEADER.unpack(header)
        if place >= stated_end and name != b"RIFF":
            return False
        if not name.replace(b" ", b"").isalnum():
            return True
        stated_end = place + 8 + length if name == b"RIFF" else stated_end
        file.seek(place + (12 if name in (b"RIFF", b"LIST") else 8 + length + length % 2))
    return file.tell() > size + 1  # the last byte of padding may be left out


def _riff_is_cut_short(file: BinaryIO, size: int) -> bool:
    """FFmpeg silently fits the length of a WAV or an AVI to the bytes that are left."""
    header = file.read(8)
    file.seek(0)
    promised = int.from_bytes(header[4:], "little")
    unknown = promised >= 0x7FFF_0000  # what a recorder that cannot seek back writes
    return header[:4] == b"RIFF" and not unknown and promised > size
