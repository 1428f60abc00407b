"""One thread runs every model, a short step at a time, and shares its time fairly between jobs.

A step has all the cores to itself, so writing and speaking never fight over them, and the models
and their caches need no locks.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from onnxruntime import RunOptions

from omni_demo.conversation import Event
from omni_demo.engines.small_models.runtime import run_options
from omni_demo.errors import EngineError

T = TypeVar("T")
Steps = Generator[Event | None, None, None]  # yields between steps; None if there is no news


@dataclass(eq=False)
class _Job:
    steps: Generator[Event | None, None, Any]
    emit: Callable[[Event], None]
    background: bool
    used_s: float
    # Stays pending while the job runs, so that the caller can cancel it at any time.
    outcome: Future[Any] = field(default_factory=Future)
    options: RunOptions = field(default_factory=RunOptions)


class Worker:
    def __init__(self) -> None:
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="cascade", daemon=True)
        self._thread.start()

    async def run(
        self,
        steps: Generator[Event | None, None, T],
        emit: Callable[[Event], None],
        *,
        background: bool = False,
    ) -> T:
        """Run `steps` to their end, or until cancelled. Background jobs get only idle time."""
        loop = asyncio.get_running_loop()

        def emit_on_loop(event: Event) -> None:
            loop.call_soon_threadsafe(emit, event)

        with self._changed:
            if self._closed:
                raise EngineError("The engine has stopped.")
            peers = (job.used_s for job in self._jobs if job.background == background)
            job = _Job(steps, emit_on_loop, background, used_s=min(peers, default=0))
            self._jobs.append(job)
            self._changed.notify()
        options = job.options
        job.outcome.add_done_callback(lambda _: setattr(options, "terminate", True))
        return await asyncio.wrap_future(job.outcome)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _serve(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if not self._jobs:
                return False
            job = min(self._jobs, key=lambda j: (not j.outcome.cancelled(), j.background, j.used_s))
        started = time.perf_counter()
        run_options.set(job.options)
        try:
            if self._closed or job.outcome.cancelled():
                job.steps.close()
                raise EngineError("The engine has stopped.")
            if event := next(job.steps):
                job.emit(event)
            job.used_s += time.perf_counter() - started
        except StopIteration as end:
            self._end(job, None, end.value)
        except Exception as error:  # noqa: BLE001 - raised to this job's caller, and no other
            self._end(job, error)
        return True

    def _end(self, job: _Job, error: Exception | None, result: object = None) -> None:
        with self._changed:
            self._jobs.remove(job)
        if not job.outcome.set_running_or_notify_cancel():
            return
        if error:
            job.outcome.set_exception(error)
        else:
            job.outcome.set_result(result)
