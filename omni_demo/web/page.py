"""The page's layout, in Gradio.

No event here has a Python handler. The conversation travels over the socket, which is quicker
than Gradio's queue, so the only API is the endpoint that is declared for gradio_client.
"""

import gradio as gr
from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from omni_demo.profiles import Profile
from omni_demo.web.commands import MAX_PERSONA_CHARACTERS, MAX_TOKENS
from omni_demo.web.gradio_api.endpoint import Endpoint
from omni_demo.web.gradio_api.routes import gradio_api_routes
from omni_demo.web.markup import render
from omni_demo.web.site import Site

THEME = gr.themes.Base(
    primary_hue="violet",
    neutral_hue="zinc",
    radius_size="lg",
    font=[gr.themes.LocalFont("IBM Plex Sans", (400, 700)), "system-ui", "sans-serif"],
    font_mono=[gr.themes.LocalFont("IBM Plex Mono", (400,)), "ui-monospace", "monospace"],
).set(
    block_title_text_color="*body_text_color",
    block_title_text_color_dark="*body_text_color",
    body_text_color_subdued="*neutral_600",
    body_text_color_subdued_dark="*neutral_400",
    input_placeholder_color="*neutral_500",
    input_placeholder_color_dark="*neutral_400",
)


def mount_page(app: FastAPI, site: Site) -> None:
    endpoint = Endpoint(site)
    app.include_router(gradio_api_routes(site, endpoint))
    page = _layout(site, endpoint)
    description = JSONResponse(page.get_api_info())
    app.router.routes.append(Route("/gradio_api/info", description))
    # Gradio's own API, which takes uploads and serves files by path, stays closed.
    for unused in ("/gradio_api", "/login"):
        app.router.routes.append(Route(f"{unused}{{rest:path}}", Response(status_code=404)))
    gr.mount_gradio_app(
        app,
        page,
        path="",
        theme=THEME,
        head=render("head"),
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        max_file_size=site.profile.limits.file_bytes,
        app_kwargs={"middleware": [Middleware(_relative_root)]},
    )


def _relative_root(app: ASGIApp) -> ASGIApp:
    """Gradio guesses its own address, and guesses wrong under a proxy's sub-path.

    It takes the word of an `X-Gradio-Server` header where there is no `X-Forwarded-Host`.
    """

    async def rooted_here(scope: Scope, receive: Receive, send: Send) -> None:
        headers = MutableHeaders(scope=scope)
        del headers["x-forwarded-host"]
        headers["x-gradio-server"] = "."
        await app(scope, receive, send)

    return rooted_here


def _layout(site: Site, endpoint: Endpoint) -> gr.Blocks:
    profile = site.profile
    with gr.Blocks(title="Omni Demo", analytics_enabled=False, fill_width=True) as page:
        with gr.Column(elem_id="app"):
            _part("header", profile=profile)
            with gr.Column(elem_id="settings"):
                settings = _settings(profile)
                voices_known = gr.Button(elem_id="offer-voices", visible="hidden")
            with gr.Column(elem_id="stage"):
                with gr.Column(elem_id="welcome"):
                    _part("welcome", profile=profile)
                    for gallery in site.galleries:
                        with gr.Tab(gallery.title):
                            _part("gallery", gallery=gallery)
                _part("messages")
            _part("dock", profile=profile)

        page.load(None, js=_call("main", "start"))
        page.load(None, settings, settings, js=_call("settings", "restore"))
        voices_known.click(None, None, settings[0], js=_call("settings", "offerVoices"))
        gr.on([field.change for field in settings], None, settings, js=_call("settings", "change"))
        gr.api(endpoint.ask, api_name="ask")
    return page


def _settings(profile: Profile) -> list:
    """In the order of NAMES in static/settings.js."""
    speaks = not profile.text_only
    length = min(profile.max_tokens, MAX_TOKENS)
    return [
        gr.Radio([], label="Voice", elem_id="voice", visible=speaks),  # see offerVoices
        gr.Checkbox(True, label="Speak the answers", visible=speaks),
        gr.Checkbox(True, label="Hear the sound in videos", visible="video" in profile.skills),
        gr.Textbox(
            label="Persona",
            placeholder="You are a cheerful museum guide.",
            lines=2,
            max_length=MAX_PERSONA_CHARACTERS,
        ),
        gr.Slider(0, 2, profile.temperature, step=0.05, label="Temperature"),
        gr.Slider(1, MAX_TOKENS, length, step=1, label="Longest answer, in tokens"),
    ]


def _part(template: str, **values: object) -> None:
    gr.HTML(render(template, **values), apply_default_css=False, js_on_load=None)


def _call(module: str, function: str) -> str:
    """A handler that runs in the browser: `function` in static/`module`.js."""
    url = f"new URL('page/{module}.js', document.baseURI)"
    return f"async (...values) => (await import({url})).{function}(...values)"
