"""The step loop: one thread that loads a model, and then takes orders between its steps.

Only that thread touches the model, as a CUDA stream belongs to one thread.
"""

import gc
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

import torch

from omni_demo.errors import EngineError, OmniError, log_without_words

logger = logging.getLogger(__name__)


class Waiter(Protocol):
    def fail(self, error: Exception) -> None:
        """Pass an error to whoever waits for this work, if anyone still does."""


W = TypeVar("W", bound=Waiter)


class StepLoop:
    def __init__(
        self,
        name: str,
        step: Callable[[], bool],
        load: Callable[[ExitStack], None] = lambda loaded: None,
        on_failure: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        """Returns once `load` has, or raises if it failed. It stacks up what to close at the end.

        `step` says whether it found work. If not, the thread sleeps until the next order.
        """
        self.failure: Exception | None = None
        self.idle = threading.Event()
        self._step, self._on_failure = step, on_failure
        self._orders: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._waiters: WeakSet[Waiter] = WeakSet()
        self._lock = threading.Lock()
        self._stopped = False
        ready: Future[None] = Future()
        self._thread = threading.Thread(None, self._run, name, (load, ready), daemon=True)
        self._thread.start()
        ready.result()

    def call_soon(self, order: Callable[..., object], *arguments: Any) -> None:
        """Have the loop's thread call this before its next step."""
        self.idle.clear()
        self._orders.put(partial(order, *arguments))

    def submit(self, start: Callable[[W], None], waiter: W) -> None:
        """Like `call_soon`, but `waiter` is told if `start` refuses it, or if the loop stops."""
        with self._lock:
            self.check_running()
            self._waiters.add(waiter)
        self.call_soon(_start_or_fail, start, waiter)

    def check_running(self) -> None:
        if self._stopped:
            raise self._stopped_error()

    def stop(self, failure: Exception | None = None) -> None:
        with self._lock:
            self.failure, self._stopped = self.failure or failure, True
            for waiter in self._waiters:
                waiter.fail(self._stopped_error())
        self.call_soon(lambda: None)

    def close(self) -> None:
        self.stop()
        self._thread.join()

    def _run(self, load: Callable[[ExitStack], None], ready: Future[None]) -> None:
        try:
            with ExitStack() as so_far:
                so_far.callback(give_memory_back)
                load(so_far)
                loaded = so_far.pop_all()
        except Exception as error:  # noqa: BLE001 (raised to the caller)
            ready.set_exception(error if isinstance(error, OmniError) else could_not_start(error))
            return
        ready.set_result(None)
        with loaded, torch.inference_mode():
            try:
                self._serve()
            except Exception as error:  # noqa: BLE001 (a step has no rollback: all are told)
                log_without_words(logger, error)
                self.stop(error)
                self._on_failure(error)

    def _serve(self) -> None:
        while not self._stopped:
            if not self._orders.empty():
                self._orders.get()()
            elif not self._step():
                self.idle.set()
                self._orders.get()()

    def _stopped_error(self) -> EngineError:
        cause = f" ({type(self.failure).__name__})" if self.failure else ""
        error = EngineError(f"The model has stopped{cause}, and must be started again.")
        error.__cause__ = self.failure
        return error


def could_not_start(error: BaseException) -> EngineError:
    """Logs all of a failure to load or warm up, since no user's words can be in it yet."""
    logger.error("The model could not start.", exc_info=error)
    explained = EngineError(
        f"The model could not start ({type(error).__name__}). The log says why."
    )
    explained.__cause__ = error
    return explained


def _start_or_fail(start: Callable[[W], None], waiter: W) -> None:
    try:
        start(waiter)
    except Exception as error:  # noqa: BLE001 (refused before any step, so it fails alone)
        waiter.fail(error)


def give_memory_back() -> None:
    gc.collect()
    torch.cuda.empty_cache()
