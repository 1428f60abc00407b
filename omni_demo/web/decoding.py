"""Decoding off the event loop, which stops when whoever awaits it is cancelled."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from omni_demo.media import Media, Reader

THREADS = 64  # most only wait: the Reader admits a few files of each size at a time

Result = TypeVar("Result")


@dataclass(frozen=True)
class Read:
    """The Reader, tied to one job's cancellation."""

    reader: Reader
    cancelled: threading.Event

    def __call__(self, path: Path, name: str) -> Media:
        return self.reader.read(path, name, self.cancelled)

    def all(self, paths: Sequence[Path], names: Sequence[str], held_bytes: int = 0) -> list[Media]:
        """The files of one message."""
        return self.reader.read_all(paths, names, cancelled=self.cancelled, held_bytes=held_bytes)


class Decoder:
    """Each method calls `job(read, *arguments)` on a thread."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # Not the loop's own threads, which answers need while long videos are being decoded.
        self._threads = ThreadPoolExecutor(THREADS)

    async def in_turn(self, job: Callable[..., Result], *arguments: object) -> Result:
        """For visitors' new files, which may take minutes."""
        return await self._run(self._threads, job, *arguments)

    async def at_once(self, job: Callable[..., Result], *arguments: object) -> Result:
        """For files that are short, or most likely cached, and must not wait behind long ones."""
        return await self._run(None, job, *arguments)

    async def _run(
        self, threads: Executor | None, job: Callable[..., Result], *arguments: object
    ) -> Result:
        read = Read(self._reader, threading.Event())
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, job, read, *arguments)
        finally:
            read.cancelled.set()
