"""The files of /ask and of added controls: each is its own visitor's.

Gradio would serve any upload to whoever has its path, take any upload as an input, and download an
input that is given as a URL. It names an upload by its content, so two visitors would share one.
"""

import asyncio
import mimetypes
from collections.abc import AsyncIterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import gradio as gr
from cachetools import LRUCache
from fastapi import HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from gradio.route_utils import XSS_SAFE_MIMETYPES, GradioMultiPartParser
from gradio_client.utils import is_file_obj, strip_invalid_filename_characters
from starlette.background import BackgroundTask
from starlette.formparsers import MultiPartException

from omni_demo.errors import InputError
from omni_demo.web.folders import Folder
from omni_demo.web.guard import visitor_of
from omni_demo.web.site import Site
from omni_demo.web.transport import body_of, refusing_plainly

KEEP_SECONDS = 900
MAX_KEPT = 2000
MAX_GRANTS = 100_000
ENVELOPE_BYTES = 100_000  # what a form may hold beside its files
NOT_UPLOADED = (
    "A file was not uploaded by you, or has expired. This server opens no path and fetches no URL: "
    "upload the file, or pass handle_file() one on your own machine."
)

_visitor: ContextVar[str | None] = ContextVar("visitor", default=None)  # of the running handler


class Shelf:
    """Files that wait to be collected. A folder is deleted once nothing refers to it."""

    def __init__(self) -> None:
        self._folders: LRUCache[str, Folder] = LRUCache(MAX_KEPT)

    def put(self, file: Path, folder: Folder) -> str:
        self._folders[path := str(file)] = folder
        asyncio.get_running_loop().call_later(KEEP_SECONDS, self.take, path)
        return path

    def take(self, path: str) -> Folder | None:
        return self._folders.pop(path, None)


class GradioFiles:
    def __init__(self, site: Site) -> None:
        self.uploads = Shelf()
        self.answers = Shelf()  # each is served once
        self._site = site
        self._public: set[str] = set()
        # A visitor may name these as inputs. The value says whether it may fetch them too.
        self._granted: LRUCache[tuple[str, str], bool] = LRUCache(MAX_GRANTS)
        gr.set_static_paths([site.files.path])  # so Gradio takes them in place, and keeps no copy

    def publish(self, layout: object) -> None:
        """The files of the layout, such as examples, are everybody's."""
        self._public.update(_paths_in(layout))

    def begin_step(self, request: gr.Request | list[gr.Request], inputs: object) -> None:
        """A batch, which mixes visitors, can use only the layout's files."""
        sender = None if isinstance(request, list) else request.request
        _visitor.set(visitor := visitor_of(sender) if sender else None)
        for path in _paths_in(inputs):
            if not self._is_there(path, (visitor, path) in self._granted):
                raise InputError(NOT_UPLOADED)

    def grant(self, outputs: object) -> None:
        if (visitor := _visitor.get()) is not None:
            self._granted.update({(visitor, path): True for path in _paths_in(outputs)})

    async def upload(self, request: Request) -> JSONResponse:
        visitor, staging = visitor_of(request), self._site.files.child()
        try:
            with refusing_plainly():
                files = await self._receive(request, staging)
            paths = [self._shelve(*file) for file in files]
        finally:
            staging.delete()
        # With no cookie, all clients are one visitor, so none gets an upload back.
        self._granted.update({(visitor, path): bool(visitor) for path in paths})
        return JSONResponse(paths)

    async def download(self, request: Request) -> FileResponse:
        path = request.path_params["path"]
        if not self._is_there(path, self._granted.get((visitor_of(request), path), False)):
            raise HTTPException(404, "That file is not yours, or has been fetched, or has expired.")
        folder = self.answers.take(path) if request.method == "GET" else None
        kind, _ = mimetypes.guess_type(path)
        is_inert = kind in XSS_SAFE_MIMETYPES or path in self._public
        return FileResponse(
            path,
            headers={"Cache-Control": "no-store"},
            media_type=kind if is_inert else "application/octet-stream",
            background=BackgroundTask(lambda: folder),  # which lasts while something refers to it
        )

    def _is_there(self, path: str, is_granted: bool) -> bool:
        return (is_granted or path in self._public) and Path(path).is_file()

    async def _receive(self, request: Request, staging: Folder) -> list[tuple[Path, str]]:
        """Each file of the form, and the name that it was sent under."""
        limits = self._site.profile.limits

        async def counted_chunks() -> AsyncIterator[bytes]:
            limit_bytes = limits.files_per_turn * limits.file_bytes + ENVELOPE_BYTES
            async for chunk in body_of(request, "The upload", limit_bytes):
                yield chunk
                await self._site.disk.make_room(len(chunk))

        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            raise InputError("The upload is not a multipart form.")
        parser = GradioMultiPartParser(
            request.headers,
            counted_chunks(),  # type: ignore[arg-type]
            max_files=limits.files_per_turn,
            max_fields=0,
            upload_dir=staging.path,
            max_file_size=limits.file_bytes,
        )
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise InputError(error.message) from error
        await form.close()
        files: list[Any] = form.getlist("files")
        return [(Path(file.file.name), file.filename) for file in files]

    def _shelve(self, received: Path, name: str) -> str:
        folder = self._site.files.child()
        name = strip_invalid_filename_characters(Path(name).name.lstrip("."))
        return self.uploads.put(received.rename(folder.path / name), folder)


def _paths_in(data: object) -> list[str]:
    """Of all that Gradio would take for a file, however deep."""
    if isinstance(data, dict):
        own = [data["path"]] if is_file_obj(data) else []
        return own + _paths_in(list(data.values()))
    if isinstance(data, list | tuple):
        return [path for item in data for path in _paths_in(item)]
    return []
