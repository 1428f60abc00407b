"""Live talk: the socket that static/live.js fills, and the questions that are made of it.

A call outlives its socket. Its messages are numbered, so after a dropout the page sends again all
that it is unsure of, and nothing is lost or heard twice.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from omni_demo import turns
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Sound
from omni_demo.turns.words import is_afterthought
from omni_demo.web.failures import explain
from omni_demo.web.site import Site
from omni_demo.web.ui.attachments import Attachment
from omni_demo.web.ui.spoken import Camera, Spoken
from omni_demo.web.ui.visit import Visit

# A message's first byte. Sound is at 16 kHz, a byte a sample, and a frame is a JPEG.
SOUND, SOUND_OVER_ANSWER, FRAME = b"\x00", b"\x01", b"\x02"
LEVELS = np.arange(-128, 128, dtype=np.float32) / 128
MU_LAW = np.sign(LEVELS) * (256 ** np.abs(LEVELS) - 1) / 255  # by byte
MAX_MESSAGE_BYTES = 200_000
WAITING_MESSAGES = 128  # 4 s of sound
MESSAGES_PER_RECEIPT = 4
HUNG_UP = (1000, 1001)  # a socket's closing codes: on purpose, or with its tab
SILENT_CALL_S = 60
BREATH_MS = 1500  # after a turn, within which its answer can hardly have been read
AFTERTHOUGHT_MS = 3000
LONGEST_JOINED_S = 60

log = logging.getLogger(__name__)


class Hello(BaseModel):
    """A socket's first message."""

    key: str
    call: str = Field(max_length=64)
    first: NonNegativeInt = 0  # the number of the message that follows


def live_routes(site: Site) -> APIRouter:
    router = APIRouter()
    calls: dict[Visit, Call] = {}

    @router.websocket("/live")
    async def live(socket: WebSocket) -> None:
        await socket.accept()
        try:
            first = await asyncio.wait_for(socket.receive(), 30)
            hello = Hello.model_validate_json(first.get("text") or "")
            visit = site.visit_of({"x-chat": hello.key})
        except (TimeoutError, ValidationError, InputError):
            return  # which closes the socket
        if (call := calls.get(visit)) and call.name != hello.call:
            call.job.cancel()
        if not call or call.job.cancelling():
            call = calls[visit] = Call(hello.call, LiveTalk(site, visit))
            call.job.add_done_callback(lambda _: calls.get(visit) is call and calls.pop(visit))
        with suppress(WebSocketDisconnect, TimeoutError):
            await call.carry(socket, hello.first)

    return router


class Call:
    """Receipts never wait for a model, so the page can tell a slow link from a busy server."""

    def __init__(self, name: str, talk: "LiveTalk") -> None:
        self.name = name
        self._talk = talk
        self._inbox = asyncio.Queue[tuple[int, bytes]](WAITING_MESSAGES)
        self._received = self._heard = 0  # messages
        self._is_ready = asyncio.Event()
        self.job = asyncio.create_task(self._listen())

    async def carry(self, socket: WebSocket, number: int) -> None:
        """Until the socket or the call ends. An earlier socket may still be bringing the same."""
        await self._is_ready.wait()
        data, told = FRAME, None
        while not self.job.done():
            state = {"hearing": self._talk.is_hearing, "cut": self._talk.cut_number}
            if state != told or data[:1] == FRAME or number % MESSAGES_PER_RECEIPT == 0:
                told = state
                await socket.send_json({"received": self._received, "heard": self._heard, **state})
            message = await socket.receive()
            if message["type"] == "websocket.disconnect":
                if message["code"] in HUNG_UP:
                    self.job.cancel()
                return
            data, number = message.get("bytes") or b"", number + 1
            if number > self._received:
                self._received = number
                entry = number, data if len(data) <= MAX_MESSAGE_BYTES else b""
                await asyncio.wait_for(self._inbox.put(entry), SILENT_CALL_S)

    async def _listen(self) -> None:
        try:
            await self._talk.open()
            self._is_ready.set()
            with suppress(TimeoutError):
                while True:
                    number, data = await asyncio.wait_for(self._inbox.get(), SILENT_CALL_S)
                    await self._talk.take(data)
                    self._heard = number
        finally:
            self._is_ready.set()
            self._talk.close()


class LiveTalk:
    """Does to a visit what its speaker's turns call for."""

    def __init__(self, site: Site, visit: Visit) -> None:
        self.is_hearing = False  # so the page holds its answer
        self.cut_number = 0  # of the last answer that words have stopped
        self._site, self._visit = site, visit
        self._camera = Camera()
        self._begun: Spoken | None = None  # what this turn goes on from
        self._asked: tuple[Spoken, tuple[Attachment, ...]] | None = None  # the last question
        self._has_sounded = False  # its answer
        self._early: tuple[Spoken, asyncio.Task[tuple[Attachment, ...]]] | None = None
        self._head_starts: list[asyncio.Task[object]] = []
        self._own_files = WeakSet[Attachment]()

    async def open(self) -> None:
        self._taker = await turns.TurnTaker.open(turns.BySpeech(), SAMPLE_RATE, self._transcribe)
        if self._taker.notice:
            self._visit.tell("notice", text=self._taker.notice)
        # Some engines load Whisper at its first use.
        self._head_start(self._transcribe(Sound("silence", np.zeros(SAMPLE_RATE, np.float32))))

    async def take(self, message: bytes) -> None:
        kind, data = message[:1], message[1:]
        try:
            if kind == FRAME:
                self._camera.add(data, self._taker.now_ms)
            elif kind in (SOUND, SOUND_OVER_ANSWER):
                await self._hear(data, is_sounding=kind == SOUND_OVER_ANSWER)
            else:
                raise InputError("Live talk got a message that is too large, or of no known kind.")
        except Exception as error:  # noqa: BLE001 - told to the visitor, who can go on
            self._visit.tell("error", text=explain(error))

    def close(self) -> None:
        self._drop_early()

    async def _hear(self, codes: bytes, is_sounding: bool) -> None:
        self._has_sounded |= is_sounding
        answering = (is_sounding or self._visit.chat.busy) and not self._may_go_on()
        async for event in self._taker.feed(MU_LAW[np.frombuffer(codes, np.uint8)], answering):
            self.is_hearing = not isinstance(event, turns.Backchannel | turns.Ended)
            match event:
                case turns.Started():
                    await self._make_way(event, is_sounding)
                case turns.Paused(utterance):
                    self._ask_early(self._spoken(utterance))
                case turns.Resumed():
                    self._drop_early()
                case turns.Ended(utterance):
                    await self._ask(self._spoken(utterance))

    def _may_go_on(self, words: str = "") -> bool:
        """Whether this is more of the last question: its answer has not come, or came too soon."""
        exchanges = self._visit.chat.exchanges
        if not (self._asked and exchanges):
            return False
        (spoken, files), last = self._asked, exchanges[-1]
        if last.question.attachments != files or last.interrupted:
            return False
        pause_ms = self._taker.start_ms - spoken.end_ms
        is_unanswered = not self._has_sounded and (pause_ms < BREATH_MS or not last.answer.text)
        is_added = pause_ms < AFTERTHOUGHT_MS and is_afterthought(words)
        return (is_unanswered or is_added) and spoken.seconds < LONGEST_JOINED_S

    async def _make_way(self, turn: turns.Started, is_sounding: bool) -> None:
        visit, begun = self._visit, self._asked if self._may_go_on(turn.words) else None
        numbers = [exchange.number for exchange in visit.speaking[-1:]]
        self.cut_number = max([self.cut_number, *numbers])
        await visit.stop(unheard=numbers if is_sounding else ())
        self._begun = self._asked = None
        if begun:
            self._begun, files = begun
            visit.chat.exchanges = [
                past for past in visit.chat.exchanges if past.question.attachments != files
            ]
            visit.draft = self._boxed(*files)
            visit.redraw()

    def _ask_early(self, spoken: Spoken) -> None:
        async def ask() -> None:
            await self._visit.ask_early((*self._boxed(), *await asyncio.shield(files)))

        files = asyncio.create_task(self._files(spoken))
        self._early = spoken, files
        self._head_start(ask())

    def _drop_early(self) -> None:
        if self._early:
            self._early[1].cancel()
        self._early = None
        self._end_head_starts()
        self._visit.chat.early.drop()

    async def _ask(self, spoken: Spoken) -> None:
        if self._early and self._early[0].is_like(spoken):
            self._end_head_starts()  # one that has reached the engine goes on there
            own = await self._early[1]
        else:
            self._drop_early()
            own = await self._files(spoken)
        files = (*self._boxed(), *own)
        self._early, self._asked, self._has_sounded = None, (spoken, files), False
        await self._visit.ask_aloud(files)

    def _spoken(self, utterance: turns.Utterance) -> Spoken:
        spoken = Spoken(utterance.sound.samples, self._camera.during(utterance), utterance.end_ms)
        return self._begun.then(spoken) if self._begun else spoken

    async def _files(self, spoken: Spoken) -> tuple[Attachment, ...]:
        files = await self._site.decoder.at_once(spoken.attachments, self._visit.folder)
        self._own_files.update(files)
        return files

    def _boxed(self, *more: Attachment) -> list[Attachment]:
        """The files in the box, but for a spoken question that failed and was handed back."""
        files = dict.fromkeys([*more, *self._visit.draft])
        return [file for file in files if file not in self._own_files]

    async def _transcribe(self, sound: Sound) -> str:
        return await turns.transcribed(await self._site.engines.engine(), sound)

    def _head_start(self, work: Coroutine[Any, Any, object]) -> None:
        """If it fails, so will the answer, which tells why."""

        def note_failure(job: asyncio.Task[object]) -> None:
            if not job.cancelled() and isinstance(error := job.exception(), Exception):
                log.info("No head start: %s", explain(error))

        self._head_starts.append(job := asyncio.create_task(work))
        job.add_done_callback(note_failure)

    def _end_head_starts(self) -> None:
        while self._head_starts:
            self._head_starts.pop().cancel()
