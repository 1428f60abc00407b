"""/v1/audio/speech: a text in, and its sound out while that is still being made."""

import asyncio
import base64
import codecs
import json
import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from omni_demo.conversation import Conversation, Event, Notice, Settings, Speech, Turn
from omni_demo.engines.protocol import Engine
from omni_demo.web import transport
from omni_demo.web.openai.audio import FORMATS, StreamEncoder, voice_named
from omni_demo.web.openai.endpoint import Call, Endpoint
from omni_demo.web.openai.errors import Refusal, notice_headers, until_failure
from omni_demo.web.openai.schema import Object, Voice, ignored, short_for, validating

MAX_INPUT_CHARACTERS = 4096  # as OpenAI's: about five minutes of speech
MAX_BODY_BYTES = 100_000

log = logging.getLogger(__name__)


class SpeechRequest(Object):
    input: str = Field(max_length=MAX_INPUT_CHARACTERS)
    model: str | None = None
    voice: Annotated[Voice | None, short_for("id")] = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] | None = None
    speed: float | None = Field(None, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] | None = None


class Speeches(Endpoint):
    async def read(self, request: Request, engine: Engine) -> Call:
        chunks = transport.body_of(request, "The request", MAX_BODY_BYTES)
        body = b"".join([chunk async for chunk in chunks]).removeprefix(codecs.BOM_UTF8)
        with validating():
            asked = SpeechRequest.model_validate_json(body)
        if not asked.input.strip():
            raise Refusal(400, "input: there is no text to say.", param="input")
        name = asked.voice.id if asked.voice else None
        voice = voice_named(name, engine.abilities.voices, "voice")
        conversation = Conversation((Turn.question(asked.input),))
        return Call(conversation, Settings(task="say", voice=voice), partial(_response, asked))


async def _response(asked: SpeechRequest, events: AsyncIterator[Event]) -> Response:
    notices = ignored(asked.unused())
    speech = _speech(events, notices)
    if not (first := await anext(speech, None)):
        why = " ".join(notices)
        raise Refusal(400, f"None of the input could be said. {why}".strip(), param="input")
    audio_format = asked.response_format or "mp3"
    encoder = StreamEncoder(audio_format, first.sample_rate, asked.speed or 1)

    async def pieces() -> AsyncIterator[bytes]:
        yield await asyncio.to_thread(encoder.add, first.samples)
        async for piece in speech:
            yield await asyncio.to_thread(encoder.add, piece.samples)
        yield await asyncio.to_thread(encoder.finish)

    response: Response
    if asked.stream_format == "sse":
        response = transport.event_stream(until_failure(_deltas(pieces(), notices)))
    else:
        response = _SoundStream(pieces(), media_type=FORMATS[audio_format].media_type)
    response.headers.update(notice_headers(notices))
    return response


async def _speech(events: AsyncIterator[Event], notices: list[str]) -> AsyncIterator[Speech]:
    async for event in events:
        if isinstance(event, Notice):
            notices.append(event.text)
        elif isinstance(event, Speech) and event.seconds:
            yield event


async def _deltas(pieces: AsyncIterator[bytes], notices: list[str]) -> AsyncIterator[str]:
    """Each event has all the notices so far."""
    async for piece in pieces:
        if audio := base64.b64encode(piece).decode():
            yield json.dumps({"type": "speech.audio.delta", "audio": audio, "notices": notices})
    yield json.dumps({"type": "speech.audio.done", "notices": notices})


class _SoundStream(StreamingResponse):
    """Sound has no room for an error. So a failure leaves the response without its end, which
    every HTTP client reports, and a part never passes for the whole.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(transport.UNREAD_SECONDS):
                await send(message)

        async def stream() -> None:
            try:
                await self.stream_response(send_in_time)
            except TimeoutError:
                log.warning("Speech was cut off, as its client had stopped reading.")
            except Exception as error:  # noqa: BLE001 - one request fails alone
                log.warning("Speech was cut off. %s", Refusal.of(error))

        await transport.while_connected(receive, stream())
