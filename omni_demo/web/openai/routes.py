"""Everything under /v1. `Completions` follows one request: receive, parse, decode, answer."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from cachetools import TTLCache
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from sse_starlette.sse import SendTimeoutError
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from omni_demo.conversation import Conversation, Settings
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.engines.protocol import Engine
from omni_demo.engines.relay import Emit, relay
from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.web.openai.audio import voice_for
from omni_demo.web.openai.completion import AUDIO_ID_SECONDS, MODEL, Completion
from omni_demo.web.openai.errors import Refusal, error_response
from omni_demo.web.openai.messages import read_messages
from omni_demo.web.openai.realtime.route import Realtime
from omni_demo.web.openai.schema import parse
from omni_demo.web.site import Site
from omni_demo.web.transport import body_of, event_stream, while_connected

ARRIVING_AT_ONCE = 100  # requests being received or decoded. After that, the engine's queue rules
MAX_BODY_BYTES = 200_000_000  # it is parsed in memory
SPOOL_BYTES = 1_000_000  # a larger body waits on disk for its turn to be parsed
PARSES_AT_ONCE = 2
TRANSCRIPT_BYTES = 64_000_000
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
SERVED = (
    "This server has POST /v1/chat/completions, GET /v1/models, GET /v1/models/{id}, "
    "and a WebSocket at /v1/realtime."
)
NOT_ON_ZERO_GPU = (
    "This API is not offered on ZeroGPU, which lends its GPU only to Gradio's requests. "
    "Call /ask with gradio_client."
)


def openai_routes(site: Site) -> APIRouter:
    router = APIRouter()
    if on_zero_gpu():
        router.add_route(
            "/v1{rest:path}", lambda _: error_response(404, NOT_ON_ZERO_GPU, "unknown_url"), METHODS
        )
        return router
    router.add_route("/v1/chat/completions", Completions(site), ["POST"])  # type: ignore[arg-type]
    router.add_websocket_route("/v1/realtime", Realtime(site).serve)
    created = int(time.time())

    def describe(as_list: bool) -> JSONResponse:
        try:
            abilities = site.engines.ready().abilities
        except EngineError as error:
            return Refusal.of(error).response()
        model = {
            "id": MODEL,
            "object": "model",
            "created": created,
            "owned_by": MODEL,
            "title": abilities.title,
            "skills": sorted(abilities.skills),
            "voices": abilities.voices,
            "max_model_len": abilities.context_tokens,  # vLLM's name for it
        }
        return JSONResponse({"object": "list", "data": [model]} if as_list else model)

    @router.get("/v1/models")
    async def models() -> JSONResponse:
        return describe(as_list=True)

    @router.get("/v1/models/{name:path}")
    async def model(name: str) -> JSONResponse:
        if name != MODEL:
            return error_response(404, f"The only model is {MODEL}.", "model_not_found", "model")
        return describe(as_list=False)

    @router.api_route("/v1", methods=METHODS)
    @router.api_route("/v1/{rest:path}", methods=METHODS)
    async def unknown(request: Request) -> JSONResponse:
        if request.path_params.get("rest") in ("chat/completions", "models"):
            return error_response(405, SERVED, "method_not_allowed")
        return error_response(404, SERVED, "unknown_url")

    return router


class Completions:
    """An ASGI app and not a route's function, so that it can cancel the answer after its stream."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._arriving = AdmissionQueue(ARRIVING_AT_ONCE, waiting=0)
        # Apart from the decoder's, so that a request in text alone waits for nobody's video.
        self._parsers = ThreadPoolExecutor(PARSES_AT_ONCE)
        self._transcripts: TTLCache[str, str] = TTLCache(
            TRANSCRIPT_BYTES, AUDIO_ID_SECONDS, getsizeof=lambda text: 500 + sys.getsizeof(text)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as cleanup:
            try:
                response = await self._respond(Request(scope, receive), cleanup)
            except ClientDisconnect:
                return  # there is nobody left to tell
            except Exception as error:  # noqa: BLE001 - one request fails alone
                response = Refusal.of(error).response()
            with suppress(SendTimeoutError):  # nor here
                await response(scope, receive, send)

    async def _respond(self, request: Request, cleanup: AsyncExitStack) -> Response:
        engine = self._site.engines.ready()
        with self._arriving.admit(), SpooledTemporaryFile(SPOOL_BYTES) as body:
            async with self._site.engines.until_shutdown():
                async for chunk in body_of(request, "The request", MAX_BODY_BYTES):
                    body.write(chunk)
                body.seek(0)
                reading = self._read(body, engine)
                conversation, settings, completion = await while_connected(request.receive, reading)
        events = relay(partial(self._answer, engine, conversation, settings))
        cleanup.push_async_callback(events.aclose)
        if not completion.request.stream:
            return JSONResponse(await while_connected(request.receive, completion.whole(events)))
        # The stream begins with the first event, so that a refusal can still set the status.
        first = await while_connected(request.receive, anext(events))
        return event_stream(completion.stream(first, events))

    async def _read(
        self, body: IO[bytes], engine: Engine
    ) -> tuple[Conversation, Settings, Completion]:
        request, notices = await asyncio.wrap_future(
            self._parsers.submit(lambda: parse(body.read()))
        )
        voice = voice_for(request, engine.abilities.voices)
        conversation, persona = await read_messages(request.messages, self._site, self._transcripts)
        request.messages.clear()  # or their base64 would be held for as long as the answer takes
        settings = Settings(
            voice=voice,
            speak=request.speaks,
            max_tokens=request.max_completion_tokens or request.max_tokens,
            temperature=request.temperature,
            persona=persona,
        )
        notices += conversation.turns[-1].notices
        return conversation, settings, Completion(request, notices, self._transcripts)

    async def _answer(
        self, engine: Engine, conversation: Conversation, settings: Settings, emit: Emit
    ) -> None:
        events = engine.answer(conversation, settings)
        async with self._site.engines.until_shutdown(), aclosing(events):
            async for event in events:
                emit(event)
