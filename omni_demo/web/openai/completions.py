"""POST /v1/chat/completions, top to bottom: admit, receive, decode, answer."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from cachetools import TTLCache
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from omni_demo.conversation import Conversation, Settings
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.engines.protocol import Engine
from omni_demo.engines.relay import Emit, relay
from omni_demo.web.incoming import while_connected
from omni_demo.web.openai.audio import voice_for
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.messages import read_messages
from omni_demo.web.openai.reply import AUDIO_ID_SECONDS, Reply
from omni_demo.web.openai.schema import parse
from omni_demo.web.openai.transport import Outlet, receive_body
from omni_demo.web.site import Site

ARRIVING_AT_ONCE = 100  # requests being received or decoded. After that, the engine's queue rules
SPOOL_BYTES = 1_000_000  # a larger body waits on disk for its turn to be parsed
PARSES_AT_ONCE = 2
TRANSCRIPT_BYTES = 64_000_000


@dataclass(frozen=True)
class Asked:
    conversation: Conversation
    settings: Settings
    reply: Reply
    stream: bool


class Completions:
    """An ASGI app, because a route's function is not told when its client leaves."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._arriving = AdmissionQueue(ARRIVING_AT_ONCE, waiting=0)
        # Apart from the decoder's, so that a request in text alone waits for nobody's video.
        self._parsers = ThreadPoolExecutor(PARSES_AT_ONCE)
        self._transcripts: TTLCache[str, str] = TTLCache(
            TRANSCRIPT_BYTES, AUDIO_ID_SECONDS, getsizeof=lambda text: 500 + sys.getsizeof(text)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outlet = Outlet(scope, receive, send)
        try:
            engine = self._site.engines.ready()
            with self._arriving.admit(), SpooledTemporaryFile(SPOOL_BYTES) as body:
                await receive_body(Request(scope, receive), body)
                asked = await while_connected(receive, self._read(body, engine))
            async with aclosing(relay(partial(_answer, engine, asked))) as events:
                if asked.stream:
                    await while_connected(receive, outlet.stream(asked.reply.chunks(events)))
                else:
                    completion = await while_connected(receive, asked.reply.whole(events))
                    await outlet.whole(JSONResponse(completion))
        except ClientDisconnect:
            return  # there is nobody left to tell
        except asyncio.CancelledError:  # by uvicorn, when the process is told to stop
            await outlet.fail(Refusal(503, "The server is shutting down."))
        except Exception as error:  # noqa: BLE001 - one request fails alone
            await outlet.fail(Refusal.of(error))

    async def _read(self, body: IO[bytes], engine: Engine) -> Asked:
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
        reply = Reply(request, notices, self._transcripts)
        return Asked(conversation, settings, reply, stream=bool(request.stream))


async def _answer(engine: Engine, asked: Asked, emit: Emit) -> None:
    async with aclosing(engine.answer(asked.conversation, asked.settings)) as events:
        async for event in events:
            emit(event)
