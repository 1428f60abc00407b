"""An engine's answer as the events of one response."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

import numpy as np

from omni_demo.conversation import Done, Event, Notice, Speech, Text
from omni_demo.playback import Pacer
from omni_demo.web.openai.completion import Json
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.realtime.alignment import Alignment
from omni_demo.web.openai.realtime.items import History, Item
from omni_demo.web.openai.realtime.outbox import Outbox, new_id
from omni_demo.web.openai.realtime.schema import Config
from omni_demo.web.openai.realtime.sound import NO_SAMPLES, SoundWriter

DELTA_SECONDS = 1  # at most: clients limit a message's size

Status = Literal["in_progress", "completed", "incomplete", "cancelled", "failed"]


class Response:
    def __init__(
        self,
        outbox: Outbox,
        config: Config,
        history: History | None,
        metadata: dict[str, str] | None,
        notices: list[str],
    ) -> None:
        """With no `history`, it is out of band: the conversation never holds its item."""
        self.id = new_id("resp")
        self.history = history
        self.item = Item("assistant", [], status="in_progress")
        self.status: Status = "in_progress"
        self.plays_until = 0.0  # by `time.monotonic`, if the client plays the speech as it comes
        self._outbox = outbox
        self._config = config
        self._metadata = metadata
        self._notices = notices
        self._text = ""
        self._speech = self.item.speech = Alignment() if config.speaks else None
        self._writer: SoundWriter | None = None
        self._words = "output_audio_transcript" if config.speaks else "output_text"

    @property
    def is_running(self) -> bool:
        return self.status == "in_progress"

    def start(self, events: AsyncGenerator[Event, None]) -> asyncio.Task[None]:
        self._outbox.send("response.created", response=self._json(output=[]))
        self._send_item("added")
        self.item.parts = [""]
        self._send("content_part.added", part=self._part())
        self._task = asyncio.create_task(self._run(events))
        return self._task

    def cancel(self, reason: Literal["client_cancelled", "turn_detected"]) -> None:
        """Nothing of it is sent after this returns."""
        if self.is_running:
            self._task.cancel()
            self.item.given_up = reason == "client_cancelled"
            self._end("cancelled", {"reason": reason})

    async def _run(self, events: AsyncGenerator[Event, None]) -> None:
        try:
            done = await self._relay(events)
        except Exception as error:  # noqa: BLE001 - one response fails alone
            self.item.given_up = True
            self._end("failed", {"error": Refusal.of(error).body()["error"]})
            return
        if self._writer and self.is_running:
            self._send_sound(self._writer.write(NO_SAMPLES, last=True))
        if done.finish == "length":
            self._end("incomplete", {"reason": "max_output_tokens"}, done)
        else:
            self._end("completed", None, done)

    async def _relay(self, events: AsyncGenerator[Event, None]) -> Done:
        # These clients play each piece as it comes, so a slow engine's speech is gathered here.
        async with aclosing(events):
            with Pacer(self._speak) as pacer:
                async for event in events:
                    match event:
                        case Text(text):
                            self._text += text
                            self.item.parts = [self._text]
                            self._send(f"{self._words}.delta", delta=text)
                        case Speech():
                            pacer.add(event)
                        case Notice(text):
                            self._notices.append(text)
                        case Done():
                            done = event
        return done

    def _speak(self, speech: Speech) -> None:
        if not (self._speech and self.is_running):
            return
        self._speech.add(speech)
        self.plays_until = max(self.plays_until, time.monotonic()) + speech.seconds
        audio_format = self._config.audio.output.format
        self._writer = self._writer or SoundWriter(audio_format, speech.sample_rate)
        for piece in np.array_split(speech.samples, 1 + int(speech.seconds / DELTA_SECONDS)):
            self._send_sound(self._writer.write(piece))

    def _send_sound(self, encoded: str) -> None:
        if encoded:
            self._send("output_audio.delta", delta=encoded)

    def _end(self, status: Status, details: Json | None, done: Done | None = None) -> None:
        if not self.is_running:
            return
        self.status = status
        self.item.status = "completed" if status == "completed" else "incomplete"
        if self._speech:
            if done:
                self._speech.is_whole = True
            else:
                self._speech.cut()  # the text had run ahead of the speech
            self._send("output_audio.done")
        key = "transcript" if self._speech else "text"
        self._send(f"{self._words}.done", **{key: self.item.text})
        self._send("content_part.done", part=self._part())
        self._send_item("done")
        response = self._json(
            output=[self.item.json()],
            status_details=details and {"type": status, **details},
            usage=done and _usage(done),
        )
        self._outbox.send("response.done", self._notices, response=response)

    def _send(self, kind: str, **fields: object) -> None:
        place = {"response_id": self.id, "item_id": self.item.id, "output_index": 0}
        self._outbox.send(f"response.{kind}", (), **place, content_index=0, **fields)

    def _send_item(self, stage: str) -> None:
        item = self.item.json()
        self._outbox.send(
            f"response.output_item.{stage}", response_id=self.id, output_index=0, item=item
        )
        if self.history and self.item in self.history.items:
            before = self.history.id_before(self.item)
            self._outbox.send(f"conversation.item.{stage}", previous_item_id=before, item=item)

    def _part(self) -> Json:
        if self._speech:
            return {"type": "audio", "transcript": self.item.text}
        return {"type": "text", "text": self.item.text}

    def _json(self, **fields: object) -> Json:
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": self.status,
            "conversation_id": self.history and self.history.id,
            "output_modalities": ["audio" if self._speech else "text"],
            "max_output_tokens": self._config.max_output_tokens,
            "audio": {"output": self._config.audio.output.model_dump()},
            "metadata": self._metadata,
            **fields,
        }


def _usage(done: Done) -> Json:
    return {
        "input_tokens": done.prompt_tokens,
        "output_tokens": done.reply_tokens,
        "total_tokens": done.prompt_tokens + done.reply_tokens,
    }
