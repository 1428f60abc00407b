"""Files from the page: attachments, and saved conversations."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import anyio
from fastapi import APIRouter, HTTPException, Request, Response

from omni_demo.engines.admission import check_kind, check_size
from omni_demo.errors import InputError
from omni_demo.web.decoding import Read
from omni_demo.web.disk import Disk
from omni_demo.web.folders import Folder
from omni_demo.web.site import Site
from omni_demo.web.transport import body_of, refusing_plainly, while_connected
from omni_demo.web.ui.attachments import ORIGINAL, Attachment, attachment_of
from omni_demo.web.ui.saved import read_chat
from omni_demo.web.ui.versions import member_of
from omni_demo.web.ui.visit import Visit

LARGEST_FILES_PER_CHAT = 3  # a chat's share of the disk, in files of the largest size
MAX_NAME_CHARACTERS = 255
UNPACKED_AT_ONCE = 4  # saved conversations, whose files the disk counts only afterwards


def upload_routes(site: Site) -> APIRouter:
    router = APIRouter()
    limits = site.profile.limits
    chat_bytes = LARGEST_FILES_PER_CHAT * limits.file_bytes
    unpacking = asyncio.Semaphore(UNPACKED_AT_ONCE)

    def decode(read: Read, folder: Folder, name: str, draft_bytes: int) -> Attachment:
        (media,) = read.all([folder.path / ORIGINAL], [name], draft_bytes)
        check_kind(media, site.profile)
        return attachment_of(media, folder, name)

    @router.post("/attachments", status_code=204)
    async def attach(request: Request, response: Response, name: str) -> None:
        async with _uploading(site, request) as visit:
            if visit is None:
                return
            name, started = name[:MAX_NAME_CHARACTERS], time.perf_counter()
            check_size("", len(visit.draft) + 1, limits)
            if await asyncio.to_thread(visit.folder.size_bytes) > chat_bytes:
                raise InputError(
                    f"{name}: this chat's files are past the limit of {chat_bytes:,} bytes. "
                    "Start a new chat."
                )
            body = body_of(request, name, limits.file_bytes)
            async with received(body, visit.folder, site.disk) as folder:
                uploaded = time.perf_counter()
                draft_bytes = sum(file.decoded_bytes for file in visit.draft)
                decoding = site.decoder.in_turn(decode, folder, name, draft_bytes)
                attachment = await while_connected(request.receive, decoding)
                await site.disk.make_room(folder.size_bytes())  # now with its previews
                attachment.arrival_s.update(
                    upload=uploaded - started, decode=time.perf_counter() - uploaded
                )
                response.headers["X-Member"] = await asyncio.to_thread(member_of, attachment.path)
                response.headers["X-Attachment"] = attachment.id
                visit.attach(attachment)

    @router.post("/conversation", status_code=204)
    async def open_conversation(request: Request, name: str) -> None:
        async with _uploading(site, request) as visit:
            if visit is None:
                return
            body = body_of(request, name, chat_bytes)
            unpack = partial(read_chat, into=visit.folder, room_bytes=chat_bytes, limits=limits)
            async with received(body, visit.folder, site.disk) as folder, unpacking:
                decoding = site.decoder.in_turn(unpack, folder.path / ORIGINAL, name)
                exchanges = await while_connected(request.receive, decoding)
                folder.delete()
                await site.disk.make_room(await asyncio.to_thread(visit.folder.size_bytes))
                await visit.replace_all(exchanges)

    return router


@asynccontextmanager
async def _uploading(site: Site, request: Request) -> AsyncIterator[Visit | None]:
    """The sender's chat, for one file at a time. None if this file has arrived before.

    static/uploads.js gives a file up on a 400, and sends it again on any other failure.
    """
    visit = site.visits.get(request.headers.get("x-chat", ""))
    upload_id = request.headers.get("x-upload", "")
    if visit is None:
        raise HTTPException(404, "The page has lost its connection.")
    with refusing_plainly():
        async with visit.uploads.turn():
            yield None if upload_id in visit.uploads.arrived else visit
            if upload_id:
                visit.uploads.arrived.append(upload_id)


@asynccontextmanager
async def received(
    chunks: AsyncIterator[bytes], parent: Folder, disk: Disk
) -> AsyncIterator[Folder]:
    """A new folder that holds the chunks as one file, and is deleted at once if that is refused."""
    folder = parent.child()
    with ExitStack() as on_failure:
        on_failure.callback(folder.delete)
        async with await anyio.open_file(folder.path / ORIGINAL, "wb") as file:
            async for chunk in chunks:
                await file.write(chunk)
                await disk.make_room(len(chunk))
        yield folder
        on_failure.pop_all()
