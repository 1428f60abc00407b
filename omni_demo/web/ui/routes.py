"""What the page needs beside Gradio's queue: its chat's key, and its files."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask

from omni_demo.chat import latest_topic
from omni_demo.errors import EngineError, InputError
from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.presets import write_preset
from omni_demo.web.failures import explain
from omni_demo.web.site import Site
from omni_demo.web.transport import refusing_plainly
from omni_demo.web.ui.covers import cover_routes
from omni_demo.web.ui.live import live_routes
from omni_demo.web.ui.saved import write_chat
from omni_demo.web.ui.uploads import upload_routes
from omni_demo.web.ui.visit import Visit

STATIC = StaticFiles(directory=Path(__file__).parent / "static")
ICON = Path(__file__).parent / "static" / "icon.svg"
ASK_AGAIN = {"Cache-Control": "no-cache"}  # or a new logo, or an upgrade, would mix old and new


def page_routes(site: Site, layout_digest: str) -> APIRouter:
    router = APIRouter()
    router.include_router(upload_routes(site))
    router.include_router(cover_routes(site))
    if not on_zero_gpu():
        router.include_router(live_routes(site))

    def visit_of(request: Request) -> Visit:
        try:
            return site.visit_of(request.headers)
        except InputError as error:
            raise HTTPException(404, str(error)) from None

    @router.get("/page/logo")
    async def logo() -> Response:
        path = site.branding.logo or ICON
        # As an attachment: an SVG that is opened by its address would run its scripts.
        return FileResponse(path, headers=ASK_AGAIN, filename=f"logo{path.suffix.lower()}")

    @router.get("/page/{path:path}")
    async def static(request: Request, path: str) -> Response:
        response = await STATIC.get_response(path, request.scope)
        response.headers.update(ASK_AGAIN)
        return response

    @router.post("/visit")
    async def connect(request: Request) -> dict[str, str]:
        try:
            visit = site.visit_for(request.headers.get("x-chat", ""))
        except (EngineError, OSError) as error:
            raise HTTPException(503, explain(error)) from None
        visit.connect(connection := secrets.token_hex(12))
        return {"key": visit.key, "connection": connection, "layout": layout_digest}

    @router.post("/visit/here", status_code=204)
    async def here(request: Request, number: int = 0, position: int = 0) -> None:
        """A link can die with no sign, so a page says that it is there, and what it has played."""
        visit = visit_of(request)
        visit.seen()
        visit.played(number, position)

    @router.get("/versions")
    async def versions(request: Request, response: Response, since: int, known: int) -> Any:
        visit = visit_of(request)
        visit.versions.note(visit.chat.exchanges)
        response.headers["Cache-Control"] = "no-store"
        return await visit.versions.describe(since, known)

    @router.delete("/versions", status_code=204)
    async def copied(request: Request, before: int) -> None:
        visit_of(request).versions.release(before)

    @router.get("/files/{folder}/{path:path}")
    async def file(request: Request, folder: str, path: str) -> Response:
        own = visit_of(request).folder.path
        if own.name != folder:
            raise HTTPException(404)
        response = await StaticFiles(directory=own).get_response(path, request.scope)
        response.headers["Cache-Control"] = "no-store"
        return response

    async def download(visit: Visit, write: Callable[[Path], None]) -> Response:
        folder = visit.folder.child()
        await asyncio.to_thread(write, archive := folder.path / "saved.zip")
        await site.disk.make_room(folder.size_bytes())
        afterwards = BackgroundTask(lambda: folder.delete())  # which keeps it until then
        return FileResponse(archive, headers={"Cache-Control": "no-store"}, background=afterwards)

    @router.get("/conversation.zip")
    async def conversation(request: Request) -> Response:
        exchanges = list((visit := visit_of(request)).chat.exchanges)
        with refusing_plainly():
            return await download(visit, lambda path: write_chat(path, exchanges))

    @router.get("/preset.zip")
    async def preset(request: Request, number: int) -> Response:
        """An exchange's question, after those of its topic that lead to it."""
        visit = visit_of(request)
        with refusing_plainly():
            last, exchanges = visit.exchange(number), visit.chat.exchanges
            topic = [past.question for past in latest_topic(exchanges[: exchanges.index(last) + 1])]
            words = " ".join(topic[0].text.split())[:60]
            title = words or " ".join(file.name for file in topic[0].attachments[:1])

            def write(path: Path) -> None:
                turns = [
                    (asked.text, [file.link_by_name(path.parent) for file in asked.attachments])
                    for asked in topic
                ]
                write_preset(path, title, turns, last.settings)

            return await download(visit, write)

    return router
