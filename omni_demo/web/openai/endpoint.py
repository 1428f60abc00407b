"""What every POST under /v1 goes through: receive, parse, decode, ask the engine, respond."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import TypeVar

from sse_starlette.sse import SendTimeoutError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.engines.protocol import Engine
from omni_demo.engines.relay import Emit, relay
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.site import Site
from omni_demo.web.transport import body_of, while_connected

ARRIVING_AT_ONCE = 100  # requests being received or decoded. After that, the engine's queue rules
MAX_BODY_BYTES = 200_000_000  # JSON is parsed in memory
SPOOL_BYTES = 1_000_000  # a larger body waits on disk for its turn to be parsed
PARSES_AT_ONCE = 2

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """What a request asks of the engine, and how the engine's events become its response."""

    conversation: Conversation
    settings: Settings
    # A stream reads the first event before it returns, so that a refusal can still set the status.
    respond: Callable[[AsyncIterator[Event]], Awaitable[Response]]


class Arrivals:
    """Bounds the requests of all endpoints together, until they reach the engine."""

    def __init__(self) -> None:
        self.queue = AdmissionQueue(ARRIVING_AT_ONCE, waiting=0)
        # Apart from the decoder's, so that a request in text alone waits for nobody's video.
        self._parsers = ThreadPoolExecutor(PARSES_AT_ONCE)

    def body(self, request: Request) -> AsyncIterator[bytes]:
        return body_of(request, "The request", MAX_BODY_BYTES)

    async def parsed(self, request: Request, parse: Callable[[bytes], T]) -> T:
        with SpooledTemporaryFile(SPOOL_BYTES) as body:
            async for chunk in self.body(request):
                body.write(chunk)
            body.seek(0)
            parsing = asyncio.wrap_future(self._parsers.submit(lambda: parse(body.read())))
            return await while_connected(request.receive, parsing)


class Endpoint(ABC):
    """An ASGI app and not a route's function, so that it can cancel the answer after its stream."""

    def __init__(self, site: Site, arrivals: Arrivals) -> None:
        self.site = site
        self.arrivals = arrivals

    @abstractmethod
    async def read(self, request: Request, engine: Engine) -> Call: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as cleanup:
            try:
                response = await self._respond(Request(scope, receive), cleanup)
            except ClientDisconnect:
                return  # there is nobody left to tell
            except Exception as error:  # noqa: BLE001 - one request fails alone
                response = Refusal.of(error).response()
            with suppress(SendTimeoutError, ClientDisconnect):  # nor here
                await response(scope, receive, send)

    async def _respond(self, request: Request, cleanup: AsyncExitStack) -> Response:
        engine = self.site.engines.ready()
        with self.arrivals.queue.admit():
            async with self.site.engines.until_shutdown():
                call = await self.read(request, engine)
        events = relay(partial(self._answer, engine, call))
        cleanup.push_async_callback(events.aclose)
        return await while_connected(request.receive, call.respond(events))

    async def _answer(self, engine: Engine, call: Call, emit: Emit) -> None:
        events = engine.answer(call.conversation, call.settings)
        async with self.site.engines.until_shutdown(), aclosing(events):
            async for event in events:
                emit(event)


async def begun(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """The same events, once the first has come."""
    first = await anext(events)

    async def all_of_them() -> AsyncIterator[Event]:
        yield first
        async for event in events:
            yield event

    return all_of_them()
