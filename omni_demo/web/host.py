"""The engine's life, as the page, the API and /health see it: loading, ready, failed."""

import asyncio
import logging
import re
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from omni_demo.engines.protocol import Engine, Progress
from omni_demo.errors import EngineError, OmniError
from omni_demo.web.metrics import MeteredEngine, Metrics

POLL_SECONDS = 0.1
NOT_LOADED = "The models could not be loaded. The server's log says why."
# From the first path or address on, since a path may hold spaces. A hub's `owner/model` is neither.
FROM_A_PATH_ON = re.compile(r"""(?<!\S)(['"(]?[/~.]|\S*\\|\S*/\S*/).*""", re.DOTALL)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    """Any visitor may read it."""

    state: Literal["loading", "ready", "failed"]
    text: str = ""
    share: float | None = None
    voices: tuple[str, ...] = ()


class EngineHost:
    def __init__(self, load: Callable[[Progress], Engine]) -> None:
        self._loader = threading.Thread(target=self._load, args=(load,), daemon=True)
        self._engine: Engine | None = None
        self._status = Status("loading", "Starting")
        self._shutting_down = False
        self._deadlines: set[asyncio.Timeout] = set()
        self.load_failure = ""  # for the owner alone: it may name this machine's paths
        self.metrics = Metrics()

    @property
    def loading(self) -> bool:
        return self.status.state == "loading"

    @property
    def status(self) -> Status:
        if self._engine is None:
            return self._status
        if self._engine.failure:
            # Only its kind: the message of a failed step may quote somebody's prompt.
            kind = type(self._engine.failure).__name__
            return Status("failed", f"The model has stopped ({kind}), and the app must restart.")
        return Status("ready", voices=self._engine.abilities.voices)  # a remote's may change

    async def statuses(self) -> AsyncIterator[Status]:
        """The status now, then each change. The last is a failure."""
        last = None
        while last is None or last.state != "failed":
            if (status := self.status) != last:
                yield (last := status)
            else:
                await asyncio.sleep(POLL_SECONDS)

    async def engine(self) -> Engine:
        """The working engine, waited for while it loads."""
        async for status in self.statuses():
            if status.state != "loading":
                break
        return self.ready()

    def ready(self) -> Engine:
        """The working engine, for a caller who will not wait for it."""
        status = self.status
        if status.state == "ready" and self._engine:
            return self._engine
        if status.state == "loading":
            raise EngineError(f"The model is still loading ({status.text}). Try again shortly.")
        raise EngineError(status.text)

    @asynccontextmanager
    async def until_shutdown(self) -> AsyncIterator[None]:
        """Around a request's work, which a shutdown then ends with an error for its client."""
        try:
            async with asyncio.timeout(0 if self._shutting_down else None) as deadline:
                self._deadlines.add(deadline)
                yield
        except TimeoutError as error:
            if not deadline.expired():
                raise
            raise EngineError("The server is shutting down.") from error
        finally:
            self._deadlines.discard(deadline)

    def begin_shutdown(self) -> None:
        self._shutting_down = True
        while self._deadlines:
            self._deadlines.pop().reschedule(0)

    async def run_until_failure(self) -> None:
        self._loader.start()
        async for _ in self.statuses():
            pass

    def close(self) -> None:
        if self._engine:
            self._engine.close()

    def _load(self, load: Callable[[Progress], Engine]) -> None:
        try:
            self._engine = MeteredEngine(load(self._report), self.metrics)
        except Exception as error:
            if isinstance(error, OmniError):
                self.load_failure = str(error)
            else:
                log.exception("Loading failed")
                self.load_failure = f"The models could not be loaded: {error!r}"
            self._status = Status("failed", NOT_LOADED)

    def _report(self, step: str, share: float | None) -> None:
        if self.loading:
            self._status = Status("loading", FROM_A_PATH_ON.sub("…", step), share)
