"""HTTP to the server. Whatever goes wrong becomes a message that a visitor can be shown.

No message holds the address or the key: visitors are not told where the server is.
"""

import logging
import os
import re
import textwrap
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TypeVar

import httpx2
from pydantic import ValidationError

from omni_demo.conversation import Notice
from omni_demo.engines.relay import Emit
from omni_demo.engines.remote.response import (
    BROKEN,
    NOT_AN_API,
    Chunk,
    Failure,
    Model,
    Models,
    Problem,
    SpeechChunk,
    VoiceList,
    pcm_speech,
)
from omni_demo.errors import BusyError, EngineError, InputError, OmniError, TooLongError
from omni_demo.profiles.schema import RemoteProfile

MAX_EVENT_BYTES = 16_000_000  # four minutes of speech in one piece
SERVER_VOICE = "Default"
# How vLLM refuses a prompt of too many tokens, or of too many files.
OVERFLOW = re.compile(r"maximum (context|model) length|At most \d+ \w+\(s\)")

AnyChunk = TypeVar("AnyChunk", bound=Chunk)

logger = logging.getLogger(__name__)


class Client:
    def __init__(self, profile: RemoteProfile) -> None:
        self._profile = profile
        self._tls = httpx2.create_ssl_context()  # slow to make, so made once
        self._headers = {b"Content-Type": b"application/json"}
        if variable := profile.api_key_variable:
            if not (key := os.environ.get(variable, "").strip()):
                # Not quoted, in case the key itself was put in the profile.
                raise InputError(
                    "api_key_variable: no environment variable of that name is set. "
                    "Set it to the server's key."
                )
            self._headers[b"Authorization"] = f"Bearer {key}".encode()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        """A connection for one answer. Leaving closes it, which makes the server cancel."""
        profile = self._profile
        timeout = httpx2.Timeout(profile.silence_seconds, connect=profile.connect_seconds)
        try:
            async with httpx2.AsyncClient(
                base_url=str(profile.url), headers=self._headers, timeout=timeout, verify=self._tls
            ) as client:
                yield Connection(client, profile)
        except httpx2.ConnectError as error:
            logger.warning("Could not connect to the model's server: %s", error)
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise EngineError(
                    "The model's server has a certificate that this app does not trust. "
                    "If it is your own, name its file in SSL_CERT_FILE."
                ) from error
            raise EngineError(
                "The model's server cannot be reached. It may be starting, or be switched off."
            ) from error
        except httpx2.TimeoutException as error:
            raise EngineError("The model's server did not answer in time. Try again.") from error
        except (httpx2.SSEError, httpx2.DecodingError, ValidationError) as error:
            raise EngineError(NOT_AN_API) from error
        except httpx2.TransportError as error:
            raise EngineError(BROKEN) from error


class Connection:
    def __init__(self, client: httpx2.AsyncClient, profile: RemoteProfile) -> None:
        self._client = client
        self._profile = profile

    async def model(self) -> Model:
        response = await self._client.get("models", timeout=self._profile.connect_seconds)
        await _check(response)
        models = Models.model_validate_json(response.content).data
        for model in models:
            if model.is_ours:
                return model
            if self._profile.model in (None, model.id):
                return model.model_copy(update={"voices": await self._voices()})
        raise EngineError(
            f"The model's server has no {self._profile.model}. "
            f"Set the profile's model to one of: {', '.join(model.id for model in models)}."
        )

    async def _voices(self) -> tuple[str, ...]:
        """vLLM-Omni speaks and `vllm serve` does not. This route is what tells them apart.

        Its list is for text-to-speech, and may be empty for a chat model that has a voice.
        """
        response = await self._client.get("audio/voices", timeout=self._profile.connect_seconds)
        try:
            VoiceList.model_validate_json(response.content)
        except ValidationError:
            return ()
        return (SERVER_VOICE,)

    @asynccontextmanager
    async def stream(self, body: bytes) -> AsyncIterator[AsyncIterator[Chunk]]:
        async with self._client.sse(
            "chat/completions", method="POST", content=body, max_event_size=MAX_EVENT_BYTES
        ) as source:
            await _check(source.response)
            yield _chunks(source, Chunk)

    async def say(self, text: str, voice: str, emit: Emit) -> None:
        """Only of our own server."""
        body = {"input": text, "voice": voice, "response_format": "pcm", "stream_format": "sse"}
        told: list[str] = []
        async with self._client.sse(
            "audio/speech", method="POST", json=body, max_event_size=MAX_EVENT_BYTES
        ) as source:
            await _check(source.response)
            async for chunk in _chunks(source, SpeechChunk):
                for notice in chunk.notices[len(told) :]:
                    told.append(notice)
                    emit(Notice(notice))
                if chunk.audio:
                    emit(pcm_speech(chunk.audio))
                if chunk.type == "speech.audio.done":
                    return
        raise EngineError(BROKEN)


async def _chunks(source: httpx2.EventSource, kind: type[AnyChunk]) -> AsyncIterator[AnyChunk]:
    has_begun = False
    async for event in source:
        if event.data == "[DONE]":
            return
        if not event.data:
            continue
        chunk = kind.model_validate_json(event.data)
        if error := chunk.error:
            if not has_begun and OVERFLOW.search(error.message):  # vLLM may say so only now
                raise _failure(HTTPStatus.BAD_REQUEST, _words(error))
            if error.type == "invalid_request_error":
                raise InputError(_words(error))
            raise EngineError(f"The model's server failed: {_words(error)}")
        has_begun = True
        yield chunk


async def _check(response: httpx2.Response) -> None:
    if response.is_success:
        return
    try:
        words = _words(Failure.model_validate_json(await response.aread()).error)
    except ValidationError:  # a proxy's own page, most likely
        words = f"{response.status_code} {response.reason_phrase}."
    raise _failure(response.status_code, words)


def _failure(status: int, words: str) -> OmniError:
    match status:
        case HTTPStatus.UNAUTHORIZED | HTTPStatus.FORBIDDEN:
            return EngineError(
                "The model's server refused this app's key. "
                "Check the variable that the profile's api_key_variable names."
            )
        case HTTPStatus.TOO_MANY_REQUESTS:
            return BusyError(f"The model's server is busy: {words}")
        case HTTPStatus.BAD_REQUEST | HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            is_long = status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or OVERFLOW.search(words)
            refusal = TooLongError if is_long else InputError
            return refusal(f"The model's server refused this: {words}")
        case _ if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return EngineError(f"The model's server cannot answer now: {words}")
    return EngineError(f"{NOT_AN_API} It said: {words}")


def _words(problem: Problem) -> str:
    """One short line: a server may quote the whole request."""
    return textwrap.shorten(problem.message[:1000], 400)
