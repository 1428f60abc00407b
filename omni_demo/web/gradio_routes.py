"""Which of Gradio's routes are open, and what is checked before it gets a request.

All others are closed: among them its proxy, its streams, its deep links and its code editor.
"""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urljoin

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse
from gradio.queueing import Event
from gradio.routes import App
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omni_demo.web.guard import refuse_key, visitor_of
from omni_demo.web.transport import body_of, refusing_plainly, while_connected

if TYPE_CHECKING:
    from omni_demo.web.demo import Demo

GRADIO = "omni.gradio"  # its key in a request's scope
ENVELOPE_BYTES = 1_000_000  # what a message may hold beside its question
BYTES_PER_CHARACTER = 12  # at most, in JSON
THE_SAME_FOR_ALL = (
    "/config",
    "/theme.css",
    "/favicon.ico",
    "/manifest.json",
    "/assets/{path:path}",
    "/static/{path:path}",
    "/svelte/{path:path}",
    "/gradio_api/app_id",
    "/gradio_api/custom_component/{path:path}",
)


@dataclass(frozen=True)
class Gradio:
    app: App
    stack: ASGIApp  # its own middleware and routes
    prefix: str  # where it is mounted


def gradio_routes(demo: "Demo") -> APIRouter:
    router = APIRouter()
    limit_bytes = BYTES_PER_CHARACTER * demo.site.profile.limits.characters_per_turn

    async def message_in(request: Request) -> dict[str, Any]:
        with refusing_plainly():
            body = body_of(request, "The message", limit_bytes + ENVELOPE_BYTES)
            text = b"".join([chunk async for chunk in body])
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or isinstance(message.get("fn_index"), str):
            raise HTTPException(400, "Send a JSON object, with any fn_index as a number.")
        if message.get("session_hash") is not None:
            message["session_hash"] = _own_session(request, message["session_hash"])
        return message

    def own_event(request: Request, event_id: object) -> Event | None:
        event = demo._queue.event_ids_to_events.get(str(event_id))
        if event and visitor_of(event.request) != visitor_of(request):
            raise HTTPException(404)
        return event

    async def as_it_is(request: Request) -> ASGIApp:
        return _to_gradio(request)

    async def page(request: Request) -> ASGIApp:
        return _to_gradio(request, root=".")

    async def description(request: Request) -> ASGIApp:
        """Its examples need the whole address, which behind a proxy only the page knows."""
        request.scope[GRADIO].app.api_info = None  # or all would get the first asker's address
        referrer = request.headers.get("referer")
        return _to_gradio(request, root=referrer and urljoin(referrer, "."))

    async def call(request: Request) -> ASGIApp:
        message, name = await message_in(request), request.path_params.get("name")
        is_ask = name == "ask" if name else message.get("fn_index") == demo.ask_index
        if is_ask and not demo.setup.access.lets_program_in(request):
            return refuse_key()
        if name and name not in (fn.api_name for fn in demo.fns.values()):
            raise HTTPException(404, "There is no such endpoint.")
        return _to_gradio(request, message=message)

    async def result(request: Request) -> ASGIApp:
        # Gradio would take any other text as a session's name.
        if not re.fullmatch("[0-9a-f]{32}", event_id := request.path_params["event_id"]):
            raise HTTPException(404)
        own_event(request, event_id)
        return _to_gradio(request)

    async def results(request: Request) -> ASGIApp:
        session = _own_session(request, request.query_params.get("session_hash"))
        stream = _to_gradio(request, query_string=urlencode({"session_hash": session}).encode())
        return _ending_at(request.scope[GRADIO].app.stop_event, stream)

    async def heartbeat(request: Request) -> ASGIApp:
        session = _own_session(request, request.path_params["session_hash"])
        return _to_gradio(request, path=f"/gradio_api/heartbeat/{session}")

    async def cancel(request: Request) -> ASGIApp:
        message = await message_in(request)
        if event := own_event(request, message.get("event_id")):
            event.closed = True  # which /ask looks out for
        if message.get("fn_index") == demo.ask_index:  # Gradio would cancel all of that client's
            return JSONResponse({"success": True})
        return _to_gradio(request, message=message)

    routes: list[tuple[str, str, Any]] = [
        *(("GET", f"/{name}", page) for name, *_ in demo.pages),
        *(("GET", path, as_it_is) for path in THE_SAME_FOR_ALL),
        *([("GET", "/gradio_api/dev/reload", as_it_is)] if demo.reloads else []),
        ("GET", "/gradio_api/info", description),
        ("GET", "/gradio_api/info/", description),
        ("GET", "/gradio_api/openapi.json", description),
        ("POST", "/gradio_api/queue/join", call),
        ("POST", "/gradio_api/call/{name}", call),
        ("POST", "/gradio_api/call/v2/{name}", call),
        ("GET", "/gradio_api/queue/data", results),
        ("GET", "/gradio_api/call/{name}/{event_id}", result),
        ("GET", "/gradio_api/call/v2/{name}/{event_id}", result),
        ("GET", "/gradio_api/heartbeat/{session_hash}", heartbeat),
        ("POST", "/gradio_api/cancel", cancel),
        ("POST", "/gradio_api/reset", cancel),  # alone names a call cancelled as it uploaded
        ("POST", "/gradio_api/upload", demo.files.upload),
        ("GET", "/gradio_api/file={path:path}", demo.files.download),
    ]
    for method, path, endpoint in routes:
        router.add_route(path, endpoint, [method])
    return router


def _own_session(request: Request, session_hash: object) -> str:
    """A client names its session itself. The same name from another visitor is another session."""
    if not (isinstance(session_hash, str) and 0 < len(session_hash) <= 100):
        raise HTTPException(400, "Send a session_hash of at most 100 characters.")
    return f"{visitor_of(request)}:{session_hash}"


def _ending_at(stop: asyncio.Event, stream: ASGIApp) -> ASGIApp:
    """Gradio ends its heartbeats when the server stops, but not its streams of results."""

    async def run(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = False

        async def noting_send(message: Message) -> None:
            nonlocal is_open
            is_open = message["type"] == "http.response.start" or message.get("more_body", False)
            await send(message)

        async def stopped() -> Message:
            await stop.wait()
            return {}

        with suppress(ClientDisconnect):
            await while_connected(stopped, stream(scope, receive, noting_send))
        if is_open:
            await send({"type": "http.response.body"})

    return run


def _to_gradio(
    request: Request,
    *,
    root: str | None = None,
    message: dict[str, Any] | None = None,
    **changes: object,
) -> ASGIApp:
    """Hands the request on, with `message` as its body and with `changes` to its scope."""
    gradio: Gradio = request.scope[GRADIO]
    scope: Scope = {**request.scope, "app": gradio.app, "path_params": {}, **changes}
    del scope["router"]
    # Gradio guesses its own address, wrongly under a proxy's sub-path, so a page gets a relative
    # one. It takes the word of `X-Gradio-Server` where there is no `X-Forwarded-Host`.
    headers = MutableHeaders(scope=scope)
    host = headers.get("x-forwarded-host", request.url.netloc).partition(",")[0]
    guess = "." if "referer" in headers else f"{request.url.scheme}://{host}{gradio.prefix}"
    del headers["x-forwarded-host"]
    headers["x-gradio-server"] = root or guess
    unread: list[Message] = []
    if message is not None:
        unread.append({"type": "http.request", "body": json.dumps(message).encode()})
        headers["content-type"] = "application/json"
        del headers["content-length"]

    async def hand_on(_: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_unbuffered(sent: Message) -> None:
            if sent["type"] == "http.response.start":
                MutableHeaders(scope=sent)["X-Accel-Buffering"] = "no"  # or nginx holds events back
            await send(sent)

        await gradio.stack(scope, receive_again, send_unbuffered)

    return hand_on
