"""One thread steps vLLM for every answer, and both passes share its batches."""

from __future__ import annotations

import logging
import queue
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from omni_demo.engines.granite.prompt import Prompt
from omni_demo.errors import log_without_words
from omni_demo.hosts.loop import start_thread, stopped

if TYPE_CHECKING:  # a machine with no vLLM must get as far as being told so
    from omni_demo.engines.granite.vllm_model import GraniteHost
    from omni_demo.hosts.vllm.host import Sampled

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Request:
    """Iterating over it waits for each token but the stop token."""

    prompt: Prompt
    max_tokens: int
    cancelled: threading.Event  # shared by all the requests of one answer
    temperature: float = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    outbox: queue.SimpleQueue[Sampled | Exception] = field(default_factory=queue.SimpleQueue)

    def __iter__(self) -> Iterator[Sampled]:
        while True:
            if isinstance(sampled := self.outbox.get(), Exception):
                raise sampled
            if sampled.finish != "stop":
                yield sampled
            if sampled.finish:
                return


class Decoder:
    def __init__(self, load: Callable[[], GraniteHost]) -> None:
        self.failure: BaseException | None = None
        self._inbox: queue.SimpleQueue[Request | None] = queue.SimpleQueue()  # None only wakes
        self._running: dict[str, Request] = {}
        self._lock = threading.Lock()
        self._stopped = False

        def open_host(loaded: ExitStack) -> None:
            self.host = load()
            loaded.callback(self.host.close)

        self._thread = start_thread(open_host, self._serve)

    def check_running(self) -> None:
        if self._stopped:
            raise stopped(self.failure)

    def submit(self, request: Request) -> Request:
        with self._lock:
            self.check_running()
            self._inbox.put(request)
        return request

    def close(self) -> None:
        self._stopped = True
        self._inbox.put(None)
        self._thread.join()

    def _serve(self) -> None:
        try:
            while not self._stopped:
                for request in self._arrivals(wait=not self.host.busy):
                    self._start(request)
                self._drop_cancelled()
                self._step()
        except Exception as error:  # noqa: BLE001 (passed to all who wait: a step has no rollback)
            log_without_words(logger, error)
            self.failure = error
        with self._lock:
            self._stopped = True
        for request in (*self._running.values(), *self._arrivals(wait=False)):
            request.outbox.put(stopped(self.failure))

    def _arrivals(self, wait: bool) -> Iterator[Request]:
        while wait or not self._inbox.empty():
            wait = False
            if request := self._inbox.get():
                yield request

    def _start(self, request: Request) -> None:
        try:
            sampling = {"max_tokens": request.max_tokens, "temperature": request.temperature}
            self.host.add_prompt(request.id, request.prompt, **sampling)
            self._running[request.id] = request
        except Exception as error:  # noqa: BLE001 (refused before any step, so it fails alone)
            request.outbox.put(error)

    def _drop_cancelled(self) -> None:
        for request in [one for one in self._running.values() if one.cancelled.is_set()]:
            self.host.abort(request.id)
            self._running.pop(request.id).outbox.put(InterruptedError())

    def _step(self) -> None:
        for sampled in self.host.step():
            self._running[sampled.request_id].outbox.put(sampled)
            if sampled.finish:
                del self._running[sampled.request_id]
