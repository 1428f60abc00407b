"""The routes that gradio_client calls."""

import inspect
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, Response
from pydantic import BaseModel, Field, ValidationError, validate_call
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.background import BackgroundTask

from omni_demo.errors import InputError
from omni_demo.web.gradio_api.calls import HEARTBEAT, Calls
from omni_demo.web.gradio_api.endpoint import SPEECH, Endpoint
from omni_demo.web.site import Site
from omni_demo.web.transport import body_of, event_stream
from omni_demo.web.uploads import received, refusing_plainly
from omni_demo.yaml_files import describe

ENVELOPE_BYTES = 100_000  # what a request may hold beside its file or its question
BYTES_PER_CHARACTER = 12  # at most, in JSON


class Message(BaseModel):
    """To join, or to cancel. `fn_index` is ignored, as only one function can be called."""

    session_hash: Annotated[str, Field(max_length=100)] = ""
    data: list[Any] = []
    event_id: str | None = None


def gradio_api_routes(site: Site, endpoint: Endpoint) -> APIRouter:
    router = APIRouter(prefix="/gradio_api")
    limits = site.profile.limits
    calls = Calls()
    ask, parameters = validate_call(endpoint.ask), inspect.signature(endpoint.ask).parameters

    async def message_in(request: Request) -> Message:
        limit_bytes = BYTES_PER_CHARACTER * limits.characters_per_turn + ENVELOPE_BYTES
        with refusing_plainly():
            chunks = [chunk async for chunk in body_of(request, "The message", limit_bytes)]
            try:
                return Message.model_validate_json(b"".join(chunks))
            except ValidationError as error:
                raise InputError(f"{describe(error)}.") from error

    @router.post("/upload")
    async def upload(request: Request) -> list[str]:
        with refusing_plainly():
            chunks = _file_in(request, limits.file_bytes + ENVELOPE_BYTES)
            async with received(chunks, site.files, site.disk) as folder:
                return [endpoint.uploads.put(folder)]

    @router.post("/queue/join")
    async def join(request: Request) -> dict[str, str]:
        message = await message_in(request)
        if not message.session_hash or len(message.data) > len(parameters):
            raise HTTPException(400, f"Send a session_hash, and as data {', '.join(parameters)}.")
        call = partial(ask, **dict(zip(parameters, message.data, strict=False)))
        return {"event_id": calls.start(message.session_hash, call)}

    @router.get("/queue/data")
    async def results(session_hash: str) -> Response:
        return event_stream(calls.stream(session_hash), HEARTBEAT)

    @router.post("/cancel", status_code=204)
    @router.post("/reset", status_code=204)  # alone names a call that was cancelled as it uploaded
    async def cancel(request: Request) -> None:
        calls.cancel((await message_in(request)).event_id or "")

    @router.get(f"/file={{name}}/{SPEECH}")
    async def speech(name: str) -> FileResponse:
        if not (folder := endpoint.answers.take(name)):
            raise HTTPException(404, "That answer has been fetched already, or has expired.")
        keeping = BackgroundTask(lambda: folder)  # a folder lasts while something refers to it
        headers = {"Cache-Control": "no-store"}
        return FileResponse(folder.path / SPEECH, headers=headers, background=keeping)

    return router


async def _file_in(request: Request, limit_bytes: int) -> AsyncIterator[bytes]:
    """The one file of a form. Starlette's parser would spool it where no bound could count it."""
    pieces: list[bytes] = []
    parts: list[None] = []
    _, options = parse_options_header(request.headers.get("content-type"))
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_part_begin": lambda: parts.append(None),
                "on_part_data": lambda data, start, end: pieces.append(data[start:end]),
            },
        )
        async for chunk in body_of(request, "The upload", limit_bytes):
            parser.write(chunk)
            if len(parts) > 1:
                raise InputError("Upload one file at a time.")
            yield b"".join(pieces)
            pieces.clear()
    except (KeyError, FormParserError) as error:
        raise InputError("The upload is not a multipart form.") from error
