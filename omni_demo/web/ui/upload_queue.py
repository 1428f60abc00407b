"""One chat's uploads, a file at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from omni_demo.errors import InputError

GIVEN_UP = "The page has connected again and sent another file, so this one was given up."


class UploadQueue:
    def __init__(self) -> None:
        self.arrived: deque[str] = deque(maxlen=16)  # ids, since an answer can be lost on its way
        self._lock = asyncio.Lock()
        self._current: set[asyncio.Timeout] = set()
        self._doubted: set[asyncio.Timeout] = set()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def doubt(self) -> None:
        """The page has connected again. Uploads may yet arrive, but their link is probably dead."""
        self._doubted |= self._current

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A page sends one file at a time, so a new one means that it has given the doubted up."""
        while self._doubted:
            self._current.discard(older := self._doubted.pop())
            older.reschedule(0)
        try:
            async with asyncio.timeout(None) as deadline:
                self._current.add(deadline)
                async with self._lock:
                    yield
        except TimeoutError as error:
            if not deadline.expired():
                raise
            raise InputError(GIVEN_UP) from error
        finally:
            self._current.discard(deadline)
            self._doubted.discard(deadline)
