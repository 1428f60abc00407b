"""The page's layout, in Gradio, and its own routes."""

import gradio as gr
from fastapi import APIRouter, WebSocket

from omni_demo.profiles import Profile
from omni_demo.web.commands import MAX_PERSONA_CHARACTERS, MAX_TOKENS
from omni_demo.web.covers import cover_routes
from omni_demo.web.files import file_routes
from omni_demo.web.markup import render
from omni_demo.web.session import attend
from omni_demo.web.site import Site
from omni_demo.web.uploads import upload_routes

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
HEAD = render("head")


def page_routes(site: Site) -> APIRouter:
    router = APIRouter()

    @router.websocket("/socket")
    async def socket(socket: WebSocket) -> None:
        await attend(socket, site)

    for routes in (upload_routes, cover_routes, file_routes):
        router.include_router(routes(site))
    return router


def lay_out(site: Site) -> list:
    profile = site.profile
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

    page = gr.context.Context.root_block
    assert page
    page.load(None, js=_call("main", "start"))
    page.load(None, settings, settings, js=_call("settings", "restore"))
    voices_known.click(None, None, settings[0], js=_call("settings", "offerVoices"))
    gr.on([field.change for field in settings], None, settings, js=_call("settings", "change"))
    return settings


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
