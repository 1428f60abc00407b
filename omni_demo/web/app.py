"""Every route, behind the guard."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Response, WebSocket
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from omni_demo.web.covers import cover_routes
from omni_demo.web.files import file_routes
from omni_demo.web.guard import Access, Guard
from omni_demo.web.openai.routes import openai_routes
from omni_demo.web.page import mount_page
from omni_demo.web.session import attend
from omni_demo.web.site import Site
from omni_demo.web.uploads import upload_routes


def create_app(site: Site, access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        expiry = asyncio.create_task(site.expire_chats())
        yield
        expiry.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    sign_in = access.sign_in()
    app.add_middleware(Guard, access=access, sign_in=sign_in)
    if sign_in:
        app.add_route("/login", sign_in.take_form, ["POST"])

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> JSONResponse:
        state = site.engines.status.state
        return JSONResponse({"status": state}, 200 if state == "ready" else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(site.engines.metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.websocket("/socket")
    async def socket(socket: WebSocket) -> None:
        await attend(socket, site)

    app.include_router(openai_routes(site))
    app.include_router(upload_routes(site))
    app.include_router(cover_routes(site))
    app.include_router(file_routes(site))
    app.mount("/page", StaticFiles(directory=Path(__file__).parent / "static"))
    mount_page(app, site)
    return app
