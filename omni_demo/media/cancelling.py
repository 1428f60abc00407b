"""Stopping a read midway. The event is kept with the thread, so no decoder has to pass it on."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

POLL_SECONDS = 0.02

_event: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class _CancelledError(Exception):
    """Not yet an InterruptedError: that is an OSError, which decoders take for damage."""


@contextmanager
def cancelled_by(event: threading.Event | None) -> Iterator[None]:
    """Once `event` is set, the block raises InterruptedError, whatever else it came to."""
    token = _event.set(event)
    try:
        stop_if_cancelled()
        yield
    except Exception as error:
        if isinstance(error, _CancelledError) or _is_cancelled():
            raise InterruptedError("the read was cancelled") from error
        raise
    finally:
        _event.reset(token)


def stop_if_cancelled() -> None:
    if _is_cancelled():
        raise _CancelledError


def _is_cancelled() -> bool:
    event = _event.get()
    return event is not None and event.is_set()


class CancellableFile(io.FileIO):
    """Seems to end once the read is cancelled, which stops even a loop inside FFmpeg.

    Call `stop_if_cancelled` before keeping anything that was made from it.
    """

    def readinto(self, buffer: Any) -> int | None:
        return 0 if _is_cancelled() else super().readinto(buffer)


class CancellableCondition(threading.Condition):
    """A cancelled thread leaves `wait_for`."""

    def wait(self, timeout: float | None = None) -> bool:
        stop_if_cancelled()
        return super().wait(POLL_SECONDS if timeout is None else min(timeout, POLL_SECONDS))


class CancellableSemaphore(threading.Semaphore):
    """A cancelled thread gives up waiting to enter."""

    def __enter__(self, *_: object) -> bool:
        while not self.acquire(timeout=POLL_SECONDS):
            stop_if_cancelled()
        return True
