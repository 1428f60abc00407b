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
from omni_demo.terminal import say
from omni_demo.web.metrics import MeteredEngine, Metrics

POLL_SECONDS = 0.1
WIND_DOWN_POLLS = 20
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


STARTING = Status("loading", "Starting")


class EngineHost:
    def __init__(self, load: Callable[[Progress], Engine]) -> None:
        self._load = load
        self._loader: threading.Thread | None = None
        self._engine: Engine | None = None
        self._status = STARTING
        self._shutting_down = False
        self._deadlines: set[asyncio.Timeout] = set()
        self.metrics = Metrics()

    @property
    def is_loading(self) -> bool:
        return bool(self._loader and self._loader.is_alive())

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

    async def end_requests(self) -> None:
        """In good order, before the server stops. It would cancel them amid their clean-up."""
        self._shutting_down = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)
        for _ in range(WIND_DOWN_POLLS):
            if not self._deadlines:
                break
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(POLL_SECONDS)  # for their errors to be sent

    def load(self) -> None:
        """On this thread."""
        self._engine = self._engine or MeteredEngine(self._load(self._report), self.metrics)

    def start(self) -> None:
        """Load in the background."""
        self._shutting_down = False
        if not (self._engine or self.is_loading):
            self._status = STARTING
            self._loader = threading.Thread(target=self._load_or_fail, daemon=True)
            self._loader.start()

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def _load_or_fail(self) -> None:
        try:
            self.load()
        except Exception as error:
            # The cause is for the owner alone: it may name this machine's paths.
            if isinstance(error, OmniError):
                say(str(error))
            else:
                log.exception("The models could not be loaded")
            self._status = Status("failed", NOT_LOADED)

    def _report(self, step: str, share: float | None) -> None:
        if self.status.state == "loading":
            self._status = Status("loading", FROM_A_PATH_ON.sub("…", step), share)
