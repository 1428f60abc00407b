"""A client's events, read as they come, while earlier ones are still being handled.

Pings and pongs travel behind the events. Were they left unread, either end would hang up.
"""

import asyncio
from sys import getsizeof

from starlette.websockets import WebSocket, WebSocketDisconnect

MAX_WAITING_BYTES = 40_000_000  # 10 minutes of sound


class Inbox:
    def __init__(self) -> None:
        self._waiting: asyncio.Queue[str] = asyncio.Queue()
        self._waiting_bytes = 0
        self._taken = asyncio.Event()

    async def collect(self, socket: WebSocket) -> None:
        while (message := await socket.receive())["type"] != "websocket.disconnect":
            text = message.get("text") or ""
            self._waiting_bytes += getsizeof(text)
            self._waiting.put_nowait(text)
            while self._waiting_bytes > MAX_WAITING_BYTES:
                self._taken.clear()
                await self._taken.wait()
        raise WebSocketDisconnect

    async def take(self) -> str:
        text = await self._waiting.get()
        self._waiting_bytes -= getsizeof(text)
        self._taken.set()
        return text
