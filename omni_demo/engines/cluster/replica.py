"""What runs in each of Ray Serve's processes: one ordinary engine."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

import ray
from ray import serve

from omni_demo.engines.cluster.serialization import deserialize, serialize
from omni_demo.engines.protocol import Abilities, Engine, Progress
from omni_demo.errors import EngineError, OmniError, log_without_words
from omni_demo.hosts.gpu import THREADS_BESIDE_GPU
from omni_demo.media import Media

LOOK_SECONDS = 0.1
LOOKS_PER_POLL = 5  # an answer whose cancel is lost runs until the next poll
ABANDONED_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class State:
    phase: Literal["loading", "unloadable", "ready", "stopped"]
    text: str = ""  # the step of loading, or why it failed
    share: float | None = None
    abilities: Abilities | None = None


STOPPED = State("stopped")


@dataclass(frozen=True)
class OpenRequests:
    """Of the requests numbered up to `latest`, those that still have a reader."""

    latest: int = 0
    numbers: frozenset[int] = frozenset()


class Replica:
    _engine: Engine

    def __init__(self, load: Callable[[Progress], Engine]) -> None:
        if ray.get_gpu_ids():  # Ray leaves torch one thread, which is slow to cut up a video
            os.environ["OMP_NUM_THREADS"] = str(THREADS_BESIDE_GPU)
        # Serve sends a replica nothing until this returns, and the page must see it load.
        self._loader = threading.Thread(target=self._load, args=(load,), daemon=True)
        self._state = State("loading", "Starting the replicas")
        self._polled_at = time.monotonic()
        self._running: dict[int, asyncio.Task[object]] = {}

    async def state(self, known: State, still_open: OpenRequests) -> State:
        """Waits a while for a state other than `known`. The first call starts the loading."""
        self._polled_at = time.monotonic()
        self._cancel_closed(still_open)
        if self._loader.ident is None:
            self._loader.start()
        for _ in range(LOOKS_PER_POLL):
            if self._now() != known:
                break
            await asyncio.sleep(LOOK_SECONDS)
        return self._now()

    async def check_health(self) -> None:
        """Serve calls this, and replaces a replica that raises."""
        if time.monotonic() - self._polled_at > ABANDONED_SECONDS:
            # The app was killed. Serve would keep us, and a shared cluster's GPU, for ever.
            serve.delete(serve.get_replica_context().app_name, _blocking=False)
        if self._now().phase in ("unloadable", "stopped"):
            raise EngineError("The engine is not running.")

    async def run(self, number: int, request: bytes, *media: Media) -> AsyncIterator[bytes]:
        """An answer's events, or none for a draft. An error, or STOPPED, may end them."""
        conversation, settings, draft = deserialize(request, media)
        if self._now().phase != "ready":
            yield serialize(STOPPED, media)
            return
        task = asyncio.current_task()
        assert task
        self._running[number] = task
        try:
            if draft:
                await self._engine.prepare(conversation, settings)
                return
            async with aclosing(self._engine.answer(conversation, settings)) as events:
                async for event in events:
                    yield serialize(event, media)
        except Exception as error:  # noqa: BLE001 - raised by the client; Serve would log its words
            told = _for_the_user(error)
            yield serialize(STOPPED if self._engine.failure else told, media)
        finally:
            del self._running[number]

    def _cancel_closed(self, still_open: OpenRequests) -> None:
        """Serve's own cancel is quicker, but can be lost while a request is handed over."""
        for number, task in self._running.items():
            if (
                number <= still_open.latest
                and number not in still_open.numbers
                and not task.cancelling()
            ):
                task.cancel()

    def _now(self) -> State:
        return STOPPED if self._state.phase == "ready" and self._engine.failure else self._state

    def _load(self, load: Callable[[Progress], Engine]) -> None:
        try:
            self._engine = load(self._report)
        except OmniError as error:
            self._state = State("unloadable", str(error))
        except Exception as error:
            log.exception("A replica could not load")
            self._state = State("unloadable", f"A replica could not load: {error!r}")
        else:
            self._state = State("ready", abilities=self._engine.abilities)

    def _report(self, step: str, share: float | None) -> None:
        if self._state.phase == "loading":
            self._state = State("loading", step, share)


def _for_the_user(error: Exception) -> OmniError:
    if isinstance(error, OmniError):
        return error
    log_without_words(log, error)
    return EngineError(f"Something went wrong on a replica ({type(error).__name__}). Try again.")
