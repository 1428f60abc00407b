"""An answer's events as a chat completion: in chunks as they come, or whole."""

import asyncio
import base64
import json
import secrets
import time
from collections.abc import AsyncIterator, MutableMapping, Sequence
from typing import Any

from starlette.responses import JSONResponse, Response

from omni_demo.conversation import Answer, Done, Event, Heard, Notice, Speech, Text, Working
from omni_demo.media import Samples
from omni_demo.web.openai.audio import Resampler, encode
from omni_demo.web.openai.endpoint import begun
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.schema import ChatRequest
from omni_demo.web.transport import event_stream

MODEL = "omni-demo"
AUDIO_ID_SECONDS = 3600

Json = dict[str, Any]


class Completion:
    """A spoken answer leaves its words in `transcripts`, for a later turn to name by their id."""

    def __init__(
        self, request: ChatRequest, notices: list[str], transcripts: MutableMapping[str, str]
    ) -> None:
        self.request = request
        self._answer = Answer(notices=notices)
        self._transcripts = transcripts
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": MODEL,
        }
        self._audio_id = f"audio_{secrets.token_hex(16)}"  # whoever knows it can have it repeated
        self._stopper = Stopper(request.stop)
        self._resampler = Resampler()

    async def response(self, events: AsyncIterator[Event]) -> Response:
        if self.request.stream:
            return event_stream(self._stream(await begun(events)))
        return JSONResponse(await self._whole(events))

    async def _whole(self, events: AsyncIterator[Event]) -> Json:
        async for event in events:
            self._add(event)
        text = self._answer.text
        message: Json = {"role": "assistant", "content": text, "refusal": None, **self._remarks()}
        if self.request.speaks:
            data = await asyncio.to_thread(self._all_speech)
            audio = {"id": self._audio_id, "data": data, "transcript": text}
            message |= {"content": None, "audio": {**audio, "expires_at": self._remember()}}
        choice = _choice(self._finish_reason(), message=message)
        return self._object("chat.completion", choices=[choice], usage=self._usage())

    async def _stream(self, events: AsyncIterator[Event]) -> AsyncIterator[str]:
        """The data of each server-sent event. By now, a failure can only be the last of them."""
        try:
            async for chunk in self._chunks(events):
                yield json.dumps(chunk)
        except Exception as error:  # noqa: BLE001 - one request fails alone
            yield json.dumps(self._chunk(self._remarks()))
            yield json.dumps(Refusal.of(error).body())
        else:
            yield "[DONE]"

    async def _chunks(self, events: AsyncIterator[Event]) -> AsyncIterator[Json]:
        """Ids, `expires_at`, notices and transcripts are each in just one delta.

        OpenAI's Python helper adds deltas up, numbers and lists too, and its Node helper keeps the
        last value of a key that it does not know. Only what is sent once is right in both. So
        notices and transcripts wait for the end, and a `preview` beside the delta tells them now.
        """
        speaks = self.request.speaks
        # Qwen's sample code fails on any `audio` that has neither `data` nor `transcript`.
        audio = {"id": self._audio_id, "transcript": ""}
        opening: Json = {"audio": audio} if speaks else {"content": ""}
        yield self._chunk({"role": "assistant", **opening}) | _preview(self._answer.notices, [])
        async for event in events:
            if text := self._add(event):
                yield self._chunk({"audio": {"transcript": text}} if speaks else {"content": text})
            match event:
                case Speech(speed=speed):
                    data = self._encoded([self._resampler.add(event)])
                    yield self._chunk({"audio": {"data": data}}) | {"speech_speed": speed}
                case Working(step, share):
                    yield self._chunk({}) | {"progress": {"step": step, "share": share}}
                case Notice(text):
                    yield self._chunk({}) | _preview([text], [])
                case Heard():
                    yield self._chunk({}) | _preview([], self._remarks()["heard"][-1:])
            if self._stopper.stopped and not self.request.wants_usage:
                break  # else the answer runs on unseen: the engine counts its tokens at its end
        if speaks:
            data = self._encoded([self._resampler.finish()])
            yield self._chunk({"audio": {"data": data, "expires_at": self._remember()}})
        yield self._chunk(self._remarks(), self._finish_reason())
        if self.request.wants_usage:
            yield self._chunk({}) | {"choices": [], "usage": self._usage()}

    def _add(self, event: Event) -> str:
        """Returns the text that the answer gains, which a stop sequence may hold back or end."""
        if isinstance(event, Text):
            text = self._stopper.add(event.text)
        else:
            self._answer.add(event)
            text = self._stopper.held if isinstance(event, Done) else ""
        self._answer.add(Text(text))
        return text

    def _remarks(self) -> Json:
        heard = [{"index": index, **vars(each)} for index, each in enumerate(self._answer.heard)]
        return {"notices": self._answer.notices, "heard": heard}

    def _finish_reason(self) -> str:
        done = self._answer.done
        return done.finish if done and not self._stopper.stopped else "stop"

    def _usage(self) -> Json:
        done = self._answer.done
        assert done
        return {
            "prompt_tokens": done.prompt_tokens,
            "completion_tokens": done.reply_tokens,
            "total_tokens": done.prompt_tokens + done.reply_tokens,
        }

    def _all_speech(self) -> str:
        pieces = [self._resampler.add(speech) for speech in self._answer.speech]
        return self._encoded([*pieces, self._resampler.finish()])

    def _encoded(self, speech: list[Samples]) -> str:
        return base64.b64encode(encode(speech, self.request.audio_format)).decode()

    def _remember(self) -> int:
        """Returns the time at which the audio's id expires."""
        self._transcripts[self._audio_id] = self._answer.text
        return int(time.time()) + AUDIO_ID_SECONDS

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        chunk = self._object("chat.completion.chunk", choices=[_choice(finish_reason, delta=delta)])
        return chunk | {"usage": None} if self.request.wants_usage else chunk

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
    return {"preview": {"notices": notices, "heard": heard}} if notices or heard else {}


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
