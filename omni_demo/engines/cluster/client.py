"""This process's end of one replica: its state, and the requests that it has."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.cluster.replica import STOPPED, OpenRequests, State
from omni_demo.engines.cluster.serialization import MediaStore, deserialize, serialize
from omni_demo.errors import EngineError, OmniError

LOST = "The model that was answering has stopped. Try again."
KILLED_LOADING = "A replica was killed while it loaded. Is memory short?"
SILENT_SECONDS = 20  # with no word from a replica, after which we ask whether it still exists

log = logging.getLogger(__name__)


class ReplicaClient:
    def __init__(self, handle: DeploymentHandle, store: MediaStore) -> None:
        self.state = STOPPED
        self.load_error: str | None = None  # why it last failed to load, until it has loaded
        self._handle = handle
        self._store = store
        self._streaming = handle.options(method_name="run", stream=True)
        self._responses: set[Any] = set()
        self._open = OpenRequests()  # replaced whole, since the watcher's thread reads it
        self._has_loaded = False
        self._closed = False
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    async def run(
        self, conversation: Conversation, settings: Settings | None, draft: bool
    ) -> AsyncGenerator[Event, None]:
        media = [item for turn in conversation.turns for item in turn.media]
        request = serialize((conversation, settings, draft), media)
        stored = await asyncio.to_thread(list, map(self._store, media))
        if self.state.phase != "ready":
            raise EngineError(LOST)
        number = self._open.latest + 1
        self._open = OpenRequests(number, self._open.numbers | {number})
        response: Any = self._streaming.remote(number, request, *stored)
        self._responses.add(response)
        try:
            async for data in response:
                item = deserialize(data, media)
                if isinstance(item, OmniError):
                    raise item
                if isinstance(item, State):
                    self._enter(item)
                    raise EngineError(LOST)
                yield item
        except (RayError, RayServeException) as error:
            if not response.cancelled():
                self._enter(STOPPED)  # now, so that the next turn cannot come here
            raise EngineError(LOST) from error
        finally:
            self._open = OpenRequests(self._open.latest, self._open.numbers - {number})
            self._responses.discard(response)
            response.cancel()

    def close(self) -> None:
        self._closed = True
        self._end_requests()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._closed:
            poll = self._handle.state.remote(self.state, self._open)
            self._responses.add(poll)
            try:
                self._enter(poll.result(timeout_s=SILENT_SECONDS))
            except TimeoutError:
                poll.cancel()
                if self._handle.app_name not in serve.status().applications:
                    self._enter(State("unloadable", "The replicas were removed from the cluster."))
                    return
            except (RayError, RayServeException):
                if self.state.phase == "loading":
                    self._enter(State("unloadable", KILLED_LOADING))
                self._enter(STOPPED)
                time.sleep(0.1)
            finally:
                self._responses.discard(poll)

    def _enter(self, state: State) -> None:
        before, self.state = self.state, state
        if state == before or self._closed:
            return
        if state.phase == "ready":
            self.load_error, self._has_loaded = None, True
        elif state.phase == "unloadable":
            self.load_error = state.text
            if self._has_loaded:  # else the engine raises it
                log.error("%s: %s", self._handle.app_name, state.text)
        if before.phase == "ready":
            log.warning("%s has stopped.", self._handle.app_name)
            self._end_requests()

    def _end_requests(self) -> None:
        """Serve would hold those that it had not yet handed over, until a replacement came."""
        for response in list(self._responses):
            response.cancel()
