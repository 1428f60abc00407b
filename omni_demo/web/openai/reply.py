"""An answer's events as a chat completion: in chunks as they come, or whole."""

import asyncio
import base64
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, MutableMapping, Sequence
from typing import Any

from omni_demo.conversation import Done, Event, Heard, Notice, Speech, Text, Working
from omni_demo.media import Samples
from omni_demo.web.openai.audio import Resampler, encode
from omni_demo.web.openai.schema import ChatRequest

MODEL = "omni-demo"
AUDIO_ID_SECONDS = 3600

Json = dict[str, Any]


class Reply:
    """A spoken answer leaves its words in `transcripts`, for a later turn to name by their id."""

    def __init__(
        self, request: ChatRequest, notices: Iterable[str], transcripts: MutableMapping[str, str]
    ) -> None:
        self._request = request
        self._transcripts = transcripts
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": MODEL,
        }
        self._audio_id = f"audio_{secrets.token_hex(16)}"  # whoever knows it can have it repeated
        self._stopper = Stopper(request.stop)
        self._resampler = Resampler()
        self._text = ""
        self._notices = list(notices)
        self._heard: list[Json] = []
        self._finish_reason = "stop"
        self._usage: Json | None = None

    async def whole(self, events: AsyncIterator[Event]) -> Json:
        speech = []
        async for event in events:
            if isinstance(event, Speech):
                speech.append(self._resampler.add(event))
            else:
                self._note(event)
        message: Json = {"role": "assistant", "content": self._text, "refusal": None}
        if self._request.speaks:
            speech.append(self._resampler.finish())
            data = await asyncio.to_thread(self._encoded, speech)
            audio = {"id": self._audio_id, "data": data, "transcript": self._text}
            message |= {"content": None, "audio": {**audio, "expires_at": self._remember()}}
        message |= self._remarks()
        choice = _choice(self._finish_reason, message=message)
        return self._object("chat.completion", choices=[choice], usage=self._usage)

    async def chunks(self, events: AsyncIterator[Event]) -> AsyncGenerator[Json, None]:
        """The first waits for the first event, so that a refusal can still set the status.

        OpenAI's Python helper adds deltas up, numbers and lists too, and its Node helper keeps the
        last value of a key that it does not know. Only what is sent once is right in both, so
        notices and transcripts wait for the end, and a `preview` beside the delta tells them now.
        """
        event = await anext(events, None)
        speaks = self._request.speaks
        opening: Json = {"audio": {"id": self._audio_id}} if speaks else {"content": ""}
        yield self._chunk({"role": "assistant", **opening}) | _preview(self._notices, [])
        try:
            async for chunk in self._middle(event, events):
                yield chunk
        except Exception:
            yield self._chunk(self._remarks())
            raise
        if speaks:
            data = self._encoded([self._resampler.finish()])
            yield self._chunk({"audio": {"data": data, "expires_at": self._remember()}})
        yield self._chunk(self._remarks(), self._finish_reason)
        if self._request.wants_usage:
            yield self._chunk({}) | {"choices": [], "usage": self._usage}

    async def _middle(
        self, event: Event | None, events: AsyncIterator[Event]
    ) -> AsyncGenerator[Json, None]:
        while event:
            if isinstance(event, Working):
                yield self._chunk({}) | {"progress": {"step": event.step, "share": event.share}}
            elif isinstance(event, Speech):
                yield self._chunk({"audio": {"data": self._encoded([self._resampler.add(event)])}})
            elif chunk := self._note(event):
                yield chunk
            if self._stopper.stopped and not self._request.wants_usage:
                break  # else the answer runs on unseen: the engine counts its tokens at its end
            event = await anext(events, None)

    def _remarks(self) -> Json:
        return {"notices": self._notices, "heard": self._heard}

    def _note(self, event: Event) -> Json | None:
        """Add an event to the message, and return the chunk that does the same."""
        match event:
            case Text(text):
                return self._write(self._stopper.add(text))
            case Notice(text):
                self._notices.append(text)
                return self._chunk({}) | _preview([text], [])
            case Heard(name, text):
                self._heard.append({"index": len(self._heard), "name": name, "text": text})
                return self._chunk({}) | _preview([], self._heard[-1:])
            case Done():
                self._finish_reason = "stop" if self._stopper.stopped else event.finish
                self._usage = {
                    "prompt_tokens": event.prompt_tokens,
                    "completion_tokens": event.reply_tokens,
                    "total_tokens": event.prompt_tokens + event.reply_tokens,
                }
                return self._write(self._stopper.held)
        return None

    def _write(self, text: str) -> Json | None:
        if not text:
            return None
        self._text += text
        speaks = self._request.speaks
        return self._chunk({"audio": {"transcript": text}} if speaks else {"content": text})

    def _encoded(self, speech: list[Samples]) -> str:
        return base64.b64encode(encode(speech, self._request.audio_format)).decode()

    def _remember(self) -> int:
        """Returns the time at which the audio's id expires."""
        self._transcripts[self._audio_id] = self._text
        return int(time.time()) + AUDIO_ID_SECONDS

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        chunk = self._object("chat.completion.chunk", choices=[_choice(finish_reason, delta=delta)])
        return chunk | {"usage": None} if self._request.wants_usage else chunk

    def _object(self, kind: str, **fields: object) -> Json:
        return {**self._head, "object": kind, **fields}


class Stopper:
    """Ends the text before the first of the caller's stop sequences."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self._sequences = sequences
        self.held = ""  # the end of the text so far, which may yet become a stop sequence
        self.stopped = False

    def add(self, text: str) -> str:
        """The text that is now certain to belong to the answer."""
        if self.stopped:
            return ""
        text = self.held + text
        if found := [text.index(stop) for stop in self._sequences if stop in text]:
            self.held, self.stopped = "", True
            return text[: min(found)]
        certain = next((at for at in range(len(text)) if self._may_stop(text[at:])), len(text))
        self.held = text[certain:]
        return text[:certain]

    def _may_stop(self, ending: str) -> bool:
        return any(stop.startswith(ending) for stop in self._sequences)


def _preview(notices: list[str], heard: list[Json]) -> Json:
    return {"preview": {"notices": [*notices], "heard": heard}} if notices or heard else {}


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
