"""Gradio's queue as a client sees it: it joins with each call, and reads one stream of results."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from fastapi.encoders import jsonable_encoder
from pydantic import ValidationError

from omni_demo.web.failures import explain
from omni_demo.yaml_files import describe

MAX_CALLS = 200  # the engine's own queue is the tighter bound, once it has loaded
UNREAD_SECONDS = 30  # for a client to open its stream
HEARTBEAT = json.dumps({"msg": "heartbeat"})


@dataclass(frozen=True)
class Call:
    session: str  # the client's own random name
    task: asyncio.Task[dict[str, Any]]


class Calls:
    def __init__(self) -> None:
        self._calls: dict[str, Call] = {}  # by event id, until the result has been sent
        self._readers: dict[str, asyncio.Event] = {}  # by session; set when a call has ended

    def start(self, session: str, work: Callable[[], Awaitable[object]]) -> str:
        if len(self._calls) >= MAX_CALLS:
            raise HTTPException(503, "Too many calls are waiting. Try again in a moment.")
        event_id = secrets.token_hex(16)
        task = asyncio.create_task(_outcome(work))
        task.add_done_callback(lambda _: self._wake(session))
        self._calls[event_id] = Call(session, task)
        asyncio.get_running_loop().call_later(UNREAD_SECONDS, self._drop_if_unread, event_id)
        return event_id

    def cancel(self, event_id: str) -> None:
        # A second cancel would cut the answer's clean-up short.
        if (call := self._calls.get(event_id)) and not call.task.cancelling():
            call.task.cancel()

    async def stream(self, session: str) -> AsyncIterator[str]:
        """Each event's data. The calls of a client that stops listening are cancelled."""
        self._readers[session] = ended = asyncio.Event()
        try:
            while tasks := self._tasks_of(session):
                if event_id := next((id_ for id_, task in tasks.items() if task.done()), None):
                    yield _completed(event_id, self._calls.pop(event_id).task)
                    continue
                ended.clear()
                await ended.wait()
        finally:
            self._readers.pop(session, None)
            for event_id in self._tasks_of(session):
                self._drop_if_unread(event_id)
        yield json.dumps({"msg": "close_stream"})

    def _wake(self, session: str) -> None:
        if ended := self._readers.get(session):
            ended.set()

    def _tasks_of(self, session: str) -> dict[str, asyncio.Task[dict[str, Any]]]:
        return {id_: call.task for id_, call in self._calls.items() if call.session == session}

    def _drop_if_unread(self, event_id: str) -> None:
        if (call := self._calls.get(event_id)) and call.session not in self._readers:
            self.cancel(event_id)
            del self._calls[event_id]


async def _outcome(work: Callable[[], Awaitable[object]]) -> dict[str, Any]:
    try:
        return {"data": jsonable_encoder(await work())}
    except ValidationError as error:
        return {"error": f"{describe(error)}."}
    except Exception as error:  # noqa: BLE001 - one call fails alone
        return {"error": explain(error)}


def _completed(event_id: str, task: asyncio.Task[dict[str, Any]]) -> str:
    output = {"error": "The call was cancelled."} if task.cancelled() else task.result()
    result = {"event_id": event_id, "output": output, "success": "data" in output}
    return json.dumps({"msg": "process_completed", **result})
