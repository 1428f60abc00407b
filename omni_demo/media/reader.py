"""The way in: decides what a file is by its content, waits for room, and decodes it once."""

import dataclasses
import hashlib
import io
import math
import os
import stat
import threading
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import av
import cachetools

from omni_demo.errors import InputError
from omni_demo.media.cancelling import (
    CancellableCondition,
    CancellableFile,
    CancellableSemaphore,
    cancelled_by,
    stop_if_cancelled,
)
from omni_demo.media.container import open_container
from omni_demo.media.documents import may_be_text, plan_pdf, plan_text
from omni_demo.media.forms import (
    SOUND_BYTES_PER_SECOND,
    Clip,
    Document,
    Media,
    Picture,
    Plan,
    arrays,
    decoded_bytes,
)
from omni_demo.media.frames import clip_of
from omni_demo.media.limits import (
    UNREADABLE,
    Budget,
    Limits,
    check_length,
    duration,
    too_many_bytes,
)
from omni_demo.media.pictures import plan_picture
from omni_demo.media.recordings import plan_recording

CACHE_BYTES = 1_000_000_000
MESSAGE_BYTES = CACHE_BYTES  # or a message would push its own files out of the cache
# Bytes of memory, the file's own included: some decoders hold all of it, and the rest take long.
DECODING_LANES = {64_000_000: 4, 512_000_000: 2, math.inf: 1}
SURVEYING_LANES = {4_000_000: 4, math.inf: 4}  # bytes of a recording, whose packets are all read
PLAN_CACHE_BYTES = 64_000_000
SETTLED_SECONDS = 2  # the coarsest that a file system's times get

Form = TypeVar("Form", bound=Media)


class FileError(InputError):
    """`index` says which of a message's files was refused."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


class Lanes:
    """Work waits only for work of about its own size, so a large file holds up no small one."""

    def __init__(self, at_once: dict[float, int]) -> None:
        """`at_once` has the most bytes for each lane, rising, and how many it takes at a time."""
        self._lanes = {most: CancellableSemaphore(count) for most, count in at_once.items()}

    def lane(self, size_bytes: int) -> CancellableSemaphore:
        return next(lane for most, lane in self._lanes.items() if size_bytes <= most)


class Reader:
    """Turns files into media. Its methods block, and any number of threads may call them."""

    def __init__(self, budget: Budget, limits: Limits, *, cache_bytes: int = CACHE_BYTES) -> None:
        self._budget = budget
        self._limits = limits
        # However long a recording the limits allow, there is room for it and a little more.
        longest_bytes = limits.recording_seconds * SOUND_BYTES_PER_SECOND
        self._message_bytes = max(MESSAGE_BYTES, 1.25 * longest_bytes)
        # A picture takes a moment, and a video of the same size in memory can take a minute.
        self._pictures, self._recordings = Lanes(DECODING_LANES), Lanes(DECODING_LANES)
        self._surveying = Lanes(SURVEYING_LANES)
        self._examine_once = cachetools.cached(
            cachetools.LRUCache(PLAN_CACHE_BYTES, getsizeof=lambda pair: 4096 + pair[0].own_bytes),
            key=lambda file, text_too: (*_stamp(file), text_too),
            lock=threading.Lock(),
        )(self._examine)
        # The condition makes a second reader of the same content wait for the first.
        self._decode_once = cachetools.cached(
            cachetools.LRUCache(cache_bytes, getsizeof=decoded_bytes),
            key=lambda file, plan, content_hash: (content_hash, plan.is_text),
            condition=CancellableCondition(),
        )(self._decode)

    def read(
        self, path: Path, name: str | None = None, cancelled: threading.Event | None = None
    ) -> Media:
        """`read_all`, for one file."""
        return self.read_all([path], [name or ""], cancelled=cancelled)[0]

    def read_all(
        self,
        paths: Sequence[Path],
        names: Sequence[str] | None = None,
        cancelled: threading.Event | None = None,
        held_bytes: int = 0,
    ) -> list[Media]:
        """The files of one message. None is decoded until the headers of all have been admitted.

        `names` are what notices and errors call them. `held_bytes` is what the message's other
        files hold already. Raises FileError, or InterruptedError soon after `cancelled` is set.
        """
        named = zip(paths, names or [""] * len(paths), strict=True)
        names = [_one_line(name or path.name or str(path)) for path, name in named]
        with cancelled_by(cancelled), ExitStack() as opened:
            admitted, media = [], []
            for index, path in enumerate(paths):
                with _blaming(names[index], index):
                    file = opened.enter_context(_open(path, self._limits))
                    examine = self._examine_once if _is_settled(file) else self._examine
                    plan, content_hash = examine(file, may_be_text(names[index]))
                    self._check_message(held_bytes := held_bytes + plan.decoded_bytes)
                    admitted.append((file, plan, content_hash))
            for index, each in enumerate(admitted):
                with _blaming(names[index], index):
                    media.append(_named(self._decode_once(*each), names[index]))
            return media

    def read_frames(
        self,
        paths: Sequence[Path],
        frames_per_second: float,
        name: str,
        cancelled: threading.Event | None = None,
    ) -> Clip:
        """A video that comes as one picture for each frame."""
        notices: list[str] = []

        def picture(number: int) -> Picture:
            frame = self.read(paths[number], f"{name}, frame {number + 1}", cancelled)
            if not isinstance(frame, Picture):
                raise FileError(f"{frame.name}: it is not a picture.")
            notices.extend(frame.notices)
            return frame

        with _blaming(name, 0):
            check_length(len(paths) / frames_per_second, self._limits)
        clip = _named(clip_of(picture, len(paths), frames_per_second, self._budget), name)
        return dataclasses.replace(clip, notices=(*notices, *clip.notices))

    def _examine(self, file: BinaryIO, text_too: bool) -> tuple[Plan, bytes]:
        given = file, self._budget, self._limits
        with self._pictures.lane(_size(file)):
            plan = _plan_by_header(*given, text_too)
        if not plan:
            with self._surveying.lane(_size(file)):
                plan = plan_recording(*given)
        file.seek(0)
        content = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        stop_if_cancelled()
        return plan, content.digest()

    def _check_message(self, message_bytes: int) -> None:
        if message_bytes > self._message_bytes:
            as_sound = duration(self._message_bytes / SOUND_BYTES_PER_SECOND)
            raise InputError(
                f"with it, the message is past the limit of {self._message_bytes / 1e9:.2g} GB "
                f"once decoded, or {as_sound} of sound. Send its files in separate messages."
            )

    def _decode(self, file: BinaryIO, plan: Plan, _content_hash: bytes) -> Media:
        lanes = self._recordings if plan.is_recording else self._pictures
        with lanes.lane(_size(file) + plan.decoded_bytes + plan.working_bytes):
            media = plan.decode(file)
        stop_if_cancelled()
        for array in arrays(media):
            array.flags.writeable = False  # every reader of this content shares it
        _ = media.digest  # now, on this thread, and not later on an event loop
        return media


def check_format(path: Path) -> None:
    """Raises FileError for a file that no profile would take. Reads only its header."""
    budget, limits = Budget(**dict.fromkeys(Budget.model_fields, 1)), Limits(file_bytes=2**62)
    with _blaming(_one_line(path.name), 0), _open(path, limits) as file:
        if not _plan_by_header(file, budget, limits, may_be_text(path.name)):
            with open_container(file):
                pass


def _open(path: Path, limits: Limits) -> BinaryIO:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError("it is a folder, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("it is not a regular file.")
    if status.st_size == 0:
        raise InputError("the file is empty.")
    if status.st_size > limits.file_bytes:
        raise too_many_bytes(limits)
    # Opened by descriptor, the file has no name from which a library could guess a format.
    return io.BufferedReader(CancellableFile(os.open(path, os.O_RDONLY)))


def _plan_by_header(file: BinaryIO, budget: Budget, limits: Limits, text_too: bool) -> Plan | None:
    """Text before pictures: a note that starts "BMW" has a bitmap's signature."""
    return (
        plan_pdf(file, budget, limits)
        or (plan_text(file, limits) if text_too else None)
        or plan_picture(file, budget, limits)
    )


@contextmanager
def _blaming(name: str, index: int) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, av.FFmpegError, OSError) as error:
        raise FileError(f"{name}: {_cause(error)}", index) from error


def _cause(error: Exception) -> str:
    match error:
        case MemoryError():
            return "there is not enough memory to decode it."
        case av.FFmpegError():
            return UNREADABLE
        case OSError():
            return f"it cannot be read ({error.strerror})."
    return str(error)


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _is_settled(file: BinaryIO) -> bool:
    """A file that has only just changed could change again, and keep the same stamp."""
    return time.time() - os.fstat(file.fileno()).st_ctime > SETTLED_SECONDS


def _stamp(file: BinaryIO) -> tuple[int, ...]:
    """Changes whenever the file does, so that a later turn need not examine it again."""
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _named(media: Form, name: str) -> Form:
    """Cached media has no name. This is a copy with one, which shares the arrays and the digest."""
    changes: dict = {"name": name, "notices": tuple(f"{name}: {each}" for each in media.notices)}
    if isinstance(media, Clip) and media.soundtrack:
        changes["soundtrack"] = _named(media.soundtrack, name)
    if isinstance(media, Picture):
        parts = enumerate(media.tiles, start=1)
        changes["tiles"] = tuple(_named(tile, f"{name}, part {number}") for number, tile in parts)
    if isinstance(media, Document):
        changes["scans"] = tuple(_named(scan, f"{name}, {scan.name}") for scan in media.scans)
    named = dataclasses.replace(media, **changes)
    vars(named)["digest"] = media.digest
    return named


def _one_line(name: str) -> str:
    """Line breaks, terminal escapes and undecodable bytes in a name are spelt out."""
    unprintable = ("Cc", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in unprintable else c for c in name)
