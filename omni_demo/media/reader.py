"""The way in: decides what a file is by its content, and decodes each content once."""

import dataclasses
import hashlib
import io
import os
import stat
import threading
import time
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import av
import cachetools
import numpy as np

from omni_demo.errors import InputError
from omni_demo.media.cancelling import (
    CancellableCondition,
    CancellableFile,
    cancelled_by,
    stop_if_cancelled,
)
from omni_demo.media.forms import Clip, Media, Picture, Sound
from omni_demo.media.lengths import check_limits
from omni_demo.media.limits import UNREADABLE, Budget, Limits, too_many_bytes
from omni_demo.media.pictures import decode_picture, is_picture
from omni_demo.media.recordings import decode_recording

CACHE_BYTES = 1_000_000_000  # room for the longest recording that the default limits allow
KNOWN_FILES = 4096
SETTLED_SECONDS = 2  # the coarsest that a file system's times get

Decoder = Callable[[BinaryIO, Budget, Limits], Media]
Form = TypeVar("Form", bound=Media)


class Reader:
    """Turns files into media. `read` blocks, and any number of threads may call it."""

    def __init__(self, budget: Budget, limits: Limits, *, cache_bytes: int = CACHE_BYTES) -> None:
        self._budget = budget
        self._limits = limits
        # The condition makes a second reader of the same content wait for the first.
        self._decode_once = cachetools.cached(
            cachetools.LRUCache(cache_bytes, getsizeof=decoded_bytes),
            key=lambda content_hash, _: content_hash,
            condition=CancellableCondition(),
        )(_decode)
        self._examine_once = cachetools.cached(
            cachetools.LRUCache(KNOWN_FILES), key=_stamp, lock=threading.Lock()
        )(self._examine)

    def read(
        self, path: Path, name: str | None = None, cancelled: threading.Event | None = None
    ) -> Media:
        """`name` is what notices and errors call the file.

        Raises InputError, or InterruptedError soon after `cancelled` is set.
        """
        with cancelled_by(cancelled):
            return self._read_as(path, _one_line(name or path.name or str(path)))

    def read_all(
        self,
        paths: Sequence[Path],
        names: Sequence[str] | None = None,
        cancelled: threading.Event | None = None,
    ) -> list[Media]:
        """The files of one message."""
        named = zip(paths, names or [""] * len(paths), strict=True)
        return [self.read(path, name, cancelled) for path, name in named]

    def _read_as(self, path: Path, name: str) -> Media:
        try:
            with self._open(path) as file:
                return _named(self._read(file), name)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except MemoryError as error:
            raise InputError(f"{name}: there is not enough memory to decode it.") from error
        except av.FFmpegError as error:
            raise InputError(f"{name}: {UNREADABLE}") from error
        except OSError as error:
            raise InputError(f"{name}: it cannot be read ({error.strerror}).") from error

    def _open(self, path: Path) -> BinaryIO:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError("it is a folder, not a file.")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file.")
        if status.st_size == 0:
            raise InputError("the file is empty.")
        if status.st_size > self._limits.file_bytes:
            raise too_many_bytes(self._limits)
        # Opened by descriptor, the file has no name from which a library could guess a format.
        return io.BufferedReader(CancellableFile(os.open(path, os.O_RDONLY)))

    def _read(self, file: BinaryIO) -> Media:
        # A file that has only just changed could change again, and keep the same stamp.
        is_settled = time.time() - os.fstat(file.fileno()).st_ctime > SETTLED_SECONDS
        decoder, content_hash = (self._examine_once if is_settled else self._examine)(file)
        return self._decode_once(content_hash, partial(decoder, file, self._budget, self._limits))

    def _examine(self, file: BinaryIO) -> tuple[Decoder, bytes]:
        # The limits come first, because hashing a large file takes seconds.
        decoder: Decoder = decode_picture
        if not is_picture(file, self._limits):
            check_limits(file, self._limits)
            decoder = decode_recording
        file.seek(0)
        content_hash = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
        stop_if_cancelled()
        return decoder, content_hash


def _stamp(file: BinaryIO) -> tuple[int, ...]:
    """Changes whenever the file does, so that a later turn need not hash it again."""
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _decode(_content_hash: bytes, decode: Callable[[], Media]) -> Media:
    media = decode()
    stop_if_cancelled()
    for array in _arrays(media):
        array.flags.writeable = False  # every reader of this content shares it
    _ = media.digest  # now, on this thread, and not later on an event loop
    return media


def _arrays(media: Media) -> list[np.ndarray]:
    match media:
        case Picture():
            return [media.pixels]
        case Sound():
            return [media.samples]
        case Clip():
            return [*media.frames, *(_arrays(media.soundtrack) if media.soundtrack else [])]


def decoded_bytes(media: Media) -> int:
    """The memory that it holds."""
    bookkeeping = 1024  # so that the number of tiny entries is bounded too
    return sum(array.nbytes + bookkeeping for array in _arrays(media))


def _named(media: Form, name: str) -> Form:
    """Cached media has no name. This is a copy with one, which shares the arrays and the digest."""
    changes: dict = {"name": name, "notices": tuple(f"{name}: {each}" for each in media.notices)}
    if isinstance(media, Clip) and media.soundtrack:
        changes["soundtrack"] = _named(media.soundtrack, name)
    named = dataclasses.replace(media, **changes)
    vars(named)["digest"] = media.digest
    return named


def _one_line(name: str) -> str:
    """Line breaks, terminal escapes and undecodable bytes in a name are spelt out."""
    unprintable = ("Cc", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in unprintable else c for c in name)
