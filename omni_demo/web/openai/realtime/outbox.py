"""The events on their way to a client, in order. Nothing that makes them waits for the client."""

import asyncio
import json
import secrets
from collections.abc import Sequence

from starlette.websockets import WebSocket

from omni_demo.web.openai.errors import Refusal

MAX_UNSENT_BYTES = 4_000_000


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


class Outbox:
    def __init__(self) -> None:
        self._unsent: asyncio.Queue[str] = asyncio.Queue()
        self._unsent_bytes = 0

    def send(self, kind: str, notices: Sequence[str] = (), **fields: object) -> None:
        """Notices ride on the event that they concern.

        Clients pass over a key that they do not know, but some end at an `error`, or at an event
        of an unknown type.
        """
        event = {"type": kind, "event_id": new_id("event"), **fields}
        text = json.dumps(event | {"notices": notices} if notices else event)
        self._unsent_bytes += len(text)
        self._unsent.put_nowait(text)

    def send_error(self, error: Exception, event_id: object = None) -> None:
        cause = {"event_id": event_id if isinstance(event_id, str) else None}
        self.send("error", error=Refusal.of(error).body()["error"] | cause)

    async def has_room(self) -> None:
        """Awaited before each event is handled, so a client who never reads can ask no more."""
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            await self.emptied()

    async def emptied(self) -> None:
        await self._unsent.join()

    async def deliver(self, socket: WebSocket) -> None:
        while True:
            text = await self._unsent.get()
            await socket.send_text(text)
            self._unsent_bytes -= len(text)
            self._unsent.task_done()
