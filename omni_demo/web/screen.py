"""What the server sends to one page: HTML to show, and speech to play."""

import asyncio
import json
import struct
from typing import ClassVar
from weakref import WeakSet

from starlette.websockets import WebSocket

from omni_demo.conversation import Speech
from omni_demo.web.chat import Chat, Exchange
from omni_demo.web.markup import render
from omni_demo.web.pcm import pcm16
from omni_demo.web.pulse import Pulse

REDRAW_SECONDS = 0.05
# Rendering Markdown holds the interpreter lock, which an engine needs for each of its steps.
# So all pages together render no more than this.
REDRAW_CHARACTERS_PER_SECOND = 40_000
MAX_UNSENT_BYTES = 64_000_000
PIECE_SAMPLES = 2400  # small, so that receipts come often even over a slow link


class Screen:
    """Nothing here waits for the page, so a slow reader never holds the engine up."""

    _awaiting_redraw: ClassVar[WeakSet["Screen"]] = WeakSet()

    def __init__(self, chat: Chat) -> None:
        self.pulse = Pulse()
        self.overflowed = asyncio.Event()  # the page has fallen hopelessly behind
        self._chat = chat
        self._unsent: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unsent_bytes = 0
        self._drawn: set[int] = set()
        self._redraw: asyncio.TimerHandle | None = None

    async def deliver(self, socket: WebSocket) -> None:
        while True:
            data = await self._unsent.get()
            self._unsent_bytes -= len(data)
            await self.pulse.sending(data)
            await (socket.send_text(data) if isinstance(data, str) else socket.send_bytes(data))

    def take_receipt(self) -> None:
        data = self.pulse.arrived()
        if isinstance(data, str) and data in self._chat.untold:
            self._chat.untold.remove(data)

    def send(self, kind: str, **fields: object) -> None:
        self._queue(json.dumps({"type": kind, **fields}))

    def tell(self, kind: str, text: str) -> None:
        """Send, and if no receipt comes, send again when the page has reconnected."""
        self._chat.untold.append(message := json.dumps({"type": kind, "text": text}))
        self._queue(message)

    def retell(self) -> None:
        for message in self._chat.untold:
            self._queue(message)

    def error(self, text: str) -> None:
        self.tell("error", text)

    def chat(self) -> None:
        """Draw the exchanges that the page lacks, drop those that are gone, and draw the draft."""
        numbers = [exchange.number for exchange in self._chat.exchanges]
        self.send("order", numbers=numbers)
        for exchange in self._chat.exchanges:
            if exchange.number not in self._drawn:
                self.send("exchange", html=render("exchange", exchange=exchange))
        self._drawn = set(numbers)
        draft = self._chat.draft
        notices = [notice for file in draft for notice in file.notices]
        self.send("draft", html=render("draft", attachments=draft), notices=notices)

    def reply(self, exchange: Exchange) -> None:
        if self._redraw:
            self._redraw.cancel()
            self._redraw = None
            self._awaiting_redraw.discard(self)
        self.send("reply", number=exchange.number, html=render("reply", exchange=exchange))

    def reply_soon(self, exchange: Exchange) -> None:
        """Many tokens share one redraw: the more, the longer the reply and the more pages wait."""
        if not self._redraw:
            self._awaiting_redraw.add(self)
            characters = len(exchange.reply) * len(self._awaiting_redraw)
            delay_s = max(REDRAW_SECONDS, characters / REDRAW_CHARACTERS_PER_SECOND)
            self._redraw = asyncio.get_running_loop().call_later(delay_s, self.reply, exchange)

    def speech(self, exchange: Exchange, speech: Speech) -> None:
        """Each piece is the exchange's number, the sample rate, then 16-bit samples."""
        header = struct.pack("<II", exchange.number, speech.sample_rate)
        for start in range(0, len(speech.samples), PIECE_SAMPLES):
            self._queue(header + pcm16(speech.samples[start : start + PIECE_SAMPLES]))

    def _queue(self, data: str | bytes) -> None:
        self._unsent_bytes += len(data)
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            self.overflowed.set()
        if not self.overflowed.is_set():
            self._unsent.put_nowait(data)
