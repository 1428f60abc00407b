"""Make an answer at its own pace, apart from its reader and from the event loop."""

import asyncio
import contextvars
import logging
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Executor
from contextlib import closing
from typing import Any, TypeVar

from omni_demo.conversation import Event
from omni_demo.errors import OmniError, log_without_words

T = TypeVar("T")
Emit = Callable[[Event], None]

logger = logging.getLogger(__name__)


async def relay(work: Callable[[Emit], Coroutine[Any, Any, None]]) -> AsyncGenerator[Event, None]:
    """The events that `work` emits, then its failure if it has one. Closing this cancels it.

    It runs as a task of its own, so that a reader who stalls holds nothing that it needs.
    """
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    job = asyncio.create_task(work(events.put_nowait))
    job.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            yield event
    except BaseException:
        job.cancel()
        await asyncio.wait([job])
        error = None if job.cancelled() else job.exception()
        if error and not isinstance(error, OmniError):  # a fault of ours, with nobody left to tell
            log_without_words(logger, error)
        raise
    await job


async def in_thread(
    steps: Generator[Event | None, None, T], emit: Emit, threads: Executor | None = None
) -> T:
    """Run blocking work, and emit what it yields. Cancelling ends it at its next `yield`."""
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def run() -> T:
        with closing(steps):
            while not cancelled.is_set():
                try:
                    if event := next(steps):
                        loop.call_soon_threadsafe(emit, event)
                except StopIteration as end:
                    return end.value
        raise InterruptedError

    try:
        return await loop.run_in_executor(threads, contextvars.copy_context().run, run)
    finally:
        cancelled.set()
