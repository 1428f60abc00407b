"""One HTTP exchange: a bounded body in, and a response or an event stream out."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO, Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from omni_demo.web.incoming import body_of
from omni_demo.web.openai.errors import Refusal

MAX_BODY_BYTES = 200_000_000  # it is parsed in memory
# Generous, because a client may play the speech as it reads. The engine never waits for it.
STALL_SECONDS = 60
HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the speech back
]


async def receive_body(request: Request, file: IO[bytes]) -> None:
    async for chunk in body_of(request, "The request", MAX_BODY_BYTES):
        file.write(chunk)
    file.seek(0)


class Outlet:
    """Sends one response. Once a stream has begun, a failure can only be its last event."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._streaming = self._ended = False

    async def whole(self, response: Response) -> None:
        self._ended = True
        await response(self._scope, self._receive, self._send)

    async def stream(self, chunks: AsyncIterator[dict[str, Any]]) -> None:
        async for chunk in chunks:
            await self._event(json.dumps(chunk))
        await self._event("[DONE]", last=True)

    async def fail(self, refusal: Refusal) -> None:
        if self._ended:
            return
        if self._streaming:
            with suppress(ClientDisconnect):
                await self._event(json.dumps(refusal.body()), last=True)
        else:
            await self.whole(refusal.response())

    async def _event(self, data: str, last: bool = False) -> None:
        if not self._streaming:
            self._streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": HEADERS})
        self._ended = last
        body = f"data: {data}\n\n".encode()
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._send(
                    {"type": "http.response.body", "body": body, "more_body": not last}
                )
        except TimeoutError as error:
            raise ClientDisconnect from error
