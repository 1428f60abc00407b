"""Whose turn it is on the cores. Jobs take turns a step at a time, and long work gives way.

Only one job runs at any moment. So a step has all the cores to itself, writing and speaking never
fight over them, and the models and their caches need no locks. Each job still has a thread of its
own, so that it can be made to wait in the middle of a step: one step can take seconds.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from omni_demo.conversation import Event, Working
from omni_demo.errors import EngineError

if TYPE_CHECKING:
    from onnxruntime import RunOptions

PATIENCE_S = 3  # once long work has been held up for this long, nothing stops its next step
HOLD_UP_RATIO = 4  # each second of its steps makes up for this many, so it gets a fifth or more

T = TypeVar("T")
Steps = Generator[Event | None, None, T]  # yields between steps; None if there is no news

# Those of this thread's job. Another thread sets their `terminate` to interrupt it.
run_options: ContextVar["RunOptions | None"] = ContextVar("run_options", default=None)
_give_way: ContextVar[Callable[[], None]] = ContextVar("give_way")


def is_interrupted() -> bool:
    return bool((options := run_options.get()) and options.terminate)


def wait_if_interrupted() -> None:
    """Models call this within a step. It returns at the job's next turn, or raises if cancelled."""
    if is_interrupted():
        _give_way.get()()


class _Priority(IntEnum):
    USUAL = 0
    LONG = 1  # the job's last news was `Working`: it is slow enough to need a progress bar
    HEAD_START = 2  # nobody waits for it


def _new_run_options() -> "RunOptions":
    from onnxruntime import RunOptions  # an Omni engine loads without it

    return RunOptions()


@dataclass(eq=False)
class _Job:
    priority: _Priority
    files: frozenset[str]
    used_s: float
    # Stays pending while the job runs, so that the caller can cancel it at any time.
    outcome: Future[Any] = field(default_factory=Future)
    options: "RunOptions" = field(default_factory=_new_run_options)


class Worker:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._jobs: list[_Job] = []
        self._running: _Job | None = None
        self._turn_began_s = 0.0
        self._held_up_s = 0.0  # of long work
        self._closed = False

    async def run(
        self,
        steps: Steps[T],
        emit: Callable[[Event], None],
        *,
        head_start: bool = False,
        files: Collection[str] = (),
    ) -> T:
        """Run `steps` to their end, or until cancelled. `files` names what they work on."""
        loop = asyncio.get_running_loop()

        def emit_on_loop(event: Event) -> None:
            loop.call_soon_threadsafe(emit, event)

        priority = _Priority.HEAD_START if head_start else _Priority.USUAL
        with self._changed:
            if self._closed:
                raise EngineError("The engine has stopped.")
            job = _Job(priority, frozenset(files), self._least_used_s(priority))
            thread = threading.Thread(
                target=self._work, args=(job, steps, emit_on_loop), name="small-models", daemon=True
            )
            thread.start()
            self._threads.add(thread)
            self._jobs.append(job)
            if self._running is None:
                self._begin_turn()
            elif not head_start and self._may_interrupt(self._running, job):
                self._running.options.terminate = True
        options = job.options
        job.outcome.add_done_callback(lambda _: setattr(options, "terminate", True))
        return await asyncio.wrap_future(job.outcome)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            if self._running:
                self._running.options.terminate = True
        for thread in list(self._threads):
            thread.join()

    def _may_interrupt(self, running: _Job, newcomer: _Job) -> bool:
        """The call to a model that is interrupted must begin again, so some work is lost."""
        if running.priority == _Priority.HEAD_START:
            return not running.files & newcomer.files  # or else the newcomer needs that step too
        return running.priority == _Priority.LONG and self._held_up_s < PATIENCE_S

    def _begin_turn(self) -> None:
        def order(job: _Job) -> tuple[bool, bool, _Priority, float]:
            is_overdue = job.priority == _Priority.LONG and self._held_up_s >= PATIENCE_S
            return not job.outcome.cancelled(), not is_overdue, job.priority, job.used_s

        self._running = min(self._jobs, key=order, default=None)
        if self._running:
            self._running.options.terminate = False
        self._turn_began_s = self._clock()
        self._changed.notify_all()

    def _end_turn(self, job: _Job, finished_step: bool) -> None:
        took_s = self._clock() - self._turn_began_s
        if finished_step:  # an interrupted job stays first among its peers
            job.used_s += took_s
        if job.priority == _Priority.LONG and finished_step:
            self._held_up_s = max(0, self._held_up_s - HOLD_UP_RATIO * took_s)
        elif any(other.priority == _Priority.LONG for other in self._jobs):
            self._held_up_s += took_s
        else:
            self._held_up_s = 0

    def _least_used_s(self, priority: _Priority) -> float:
        """A job joins its peers level with the one that has had the least."""
        return min((job.used_s for job in self._jobs if job.priority == priority), default=0)

    # The rest runs on the job's own thread.

    def _work(self, job: _Job, steps: Steps[Any], emit: Callable[[Event], None]) -> None:
        run_options.set(job.options)
        _give_way.set(partial(self._pass_turn, job, finished_step=False, event=None))
        try:
            with closing(steps):
                self._await_turn(job)
                while True:
                    if event := next(steps):
                        emit(event)
                    self._pass_turn(job, finished_step=True, event=event)
        except StopIteration as end:
            if self._leave(job):
                job.outcome.set_result(end.value)
        except Exception as error:  # noqa: BLE001 - raised to this job's caller, and no other
            if self._leave(job):
                job.outcome.set_exception(error)

    def _leave(self, job: _Job) -> bool:
        """Whether the job's caller still waits for it."""
        with self._changed:
            self._end_turn(job, finished_step=True)
            self._jobs.remove(job)
            self._begin_turn()
        return job.outcome.set_running_or_notify_cancel()

    def _pass_turn(self, job: _Job, finished_step: bool, event: Event | None) -> None:
        with self._changed:
            self._end_turn(job, finished_step)
            priority = _Priority.LONG if isinstance(event, Working) else _Priority.USUAL
            if finished_step and job.priority not in (priority, _Priority.HEAD_START):
                job.used_s = self._least_used_s(priority)
                job.priority = priority
            self._begin_turn()
        self._await_turn(job)

    def _await_turn(self, job: _Job) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._running is job)
        if self._closed or job.outcome.cancelled():
            raise EngineError("The engine has stopped.")
