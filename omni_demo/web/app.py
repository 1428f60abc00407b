"""Every route, behind the guard. Gradio's own app gets only what these routes hand on to it."""

from typing import TYPE_CHECKING

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from gradio.routes import App
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette._utils import get_route_path
from starlette.types import ASGIApp, Receive, Scope, Send

from omni_demo.web.gradio_routes import GRADIO, Gradio, gradio_routes
from omni_demo.web.guard import Guard
from omni_demo.web.openai.routes import openai_routes
from omni_demo.web.sign_in import sign_in_routes
from omni_demo.web.ui.routes import page_routes

if TYPE_CHECKING:
    from omni_demo.web.demo import Demo


def create_app(demo: "Demo") -> Guard:
    site, access = demo.site, demo.setup.access
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> JSONResponse:
        state = site.engines.status.state
        return JSONResponse({"status": state}, 200 if state == "ready" else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(site.engines.metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    sign_in = access.sign_in(site.branding.title)
    app.include_router(sign_in_routes(sign_in))
    app.include_router(openai_routes(site))
    app.include_router(page_routes(site, demo.layout_digest()))
    app.include_router(gradio_routes(demo))
    return Guard(app, access, sign_in)


def put_in_front(app: App) -> None:
    """Send each request to the guard first.

    Middleware would come too late: Gradio puts its own outside it, and that lets any origin in.
    """
    build_gradios = app.build_middleware_stack

    def build() -> ASGIApp:
        gradios = build_gradios()

        async def front(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await gradios(scope, receive, send)
            path = get_route_path(scope)
            if path == "/gradio_api/startup-events" and not app.startup_events_triggered:
                return await gradios(scope, receive, send)  # `launch` calls it, with no sign-in
            # Nothing within sees a mount's prefix, so no rule can be slipped past by one.
            gradio = Gradio(app, gradios, prefix=scope.get("root_path", ""))
            scope = {**scope, "path": path, "root_path": "", "app_root_path": "", GRADIO: gradio}
            demo: Demo = app.get_blocks()  # type: ignore[assignment]  # a reload swaps it
            return await demo.guarded_app(scope, receive, send)

        return front

    app.build_middleware_stack = build  # type: ignore[method-assign]
