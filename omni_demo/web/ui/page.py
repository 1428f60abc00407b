"""The page in Gradio: its components, and the handler behind each of their events."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import gradio as gr
from gradio.components import Component
from pydantic import ConfigDict, ValidationError, validate_call

from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.presets import Gallery
from omni_demo.web.failures import explain
from omni_demo.web.site import Site
from omni_demo.web.ui.feed import Place, chat_feed, news_feed
from omni_demo.web.ui.markup import render
from omni_demo.web.ui.settings import Choices, settings_fields
from omni_demo.web.ui.thumbs import Thumbs
from omni_demo.web.ui.visit import Visit
from omni_demo.yaml_files import describe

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
# What `send` in static/link.js may trigger. gr.HTML has the events that its script names.
LINK_EVENTS = [
    *("follow", "draw", "submit", "stop", "edit", "preset", "detach", "clear"),
    *("configure", "restore", "voices"),
]
# Values come and go as the front end holds them, with none of Gradio's trips to a thread.
HANDLER: dict[str, Any] = {
    "api_visibility": "private",
    "concurrency_limit": None,
    "trigger_mode": "multiple",
    "show_progress": "hidden",
    "preprocess": False,
    "postprocess": False,
}

Listener = Callable[..., object]  # such as `button.click`


class Page:
    """Make it inside a gr.Blocks. docs/page.md shows how to add to it."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lay_out()
        self._connect()

    def visit(self, request: gr.Request) -> Visit:
        """The chat of the tab that sent `request`."""
        return self._site.visit_of(request.headers)

    def _lay_out(self) -> None:
        site, profile = self._site, self._site.profile
        owners = {"branding": site.branding, "has_galleries": bool(site.galleries)}
        live = "speech" in profile.skills and not on_zero_gpu()  # it has no Gradio request
        with gr.Column(elem_id="app"):
            _part("header", profile=profile, **owners)
            with gr.Column(elem_id="settings") as self.settings:
                self.fields = settings_fields(profile, site.branding.persona)
            with gr.Column(elem_id="stage"):
                with gr.Column(elem_id="welcome"):
                    _part("welcome", profile=profile, **owners)
                    self.galleries = [(each, _cards(each)) for each in site.galleries]
                self.chatbot = gr.Chatbot(
                    elem_id="messages",
                    show_label=False,
                    height="auto",
                    autoscroll=False,  # the stage scrolls, with the galleries in it
                    buttons=[],
                    # Its own Markdown would show a model's pictures and HTML: see markup.py.
                    render_markdown=False,
                    sanitize_html=False,
                    allow_tags=False,
                    latex_delimiters=[],
                )
                _part("errors")
            with gr.Column(elem_id="dock"):
                _part("dock", profile=profile)
                self.controls = gr.Row(elem_id="controls")
                with gr.Column(elem_id="composer"):
                    _part("chips")
                    kinds = "files" if profile.sees else "recordings"
                    self.box = gr.Textbox(
                        elem_id="text",
                        label="Your message",
                        container=False,
                        placeholder=f"Ask anything, or drop {kinds} here",
                        max_lines=8,
                    )
                    _part("tools", profile=profile, live=live)
                if site.feedback:
                    _part("thumbs")
            start = _call("main", "start")
            self.link = gr.HTML(
                html_template="",
                elem_id="link",
                js_on_load=f"({start})({{ trigger, watch, props }}, {LINK_EVENTS})",
            )

    def _connect(self) -> None:
        link, fields = self.link, list(self.fields.values())
        replacing = _call("main", "beforeReplacing")
        send = partial(gr.on, [self.box.submit, link.submit])
        self._on(send, _ask, self.box, js=_call("main", "beforeAsking"))
        self._on(self.chatbot.retry, Visit.retry, js=replacing)
        self._on(self.chatbot.undo, _undo, "index", js=replacing)
        self._on(link.edit, Visit.edit, "number", "text")
        self._on(link.stop, Visit.stop, "unheard")
        self._on(link.clear, Visit.new_chat)
        self._on(link.detach, Visit.detach, "id")
        self._on(link.configure, _nothing_else)
        self._on(link.preset, Visit.run_preset, "name")
        for gallery, cards in self.galleries:
            self._on(cards.select, _run_card_of(gallery), "index", js=replacing)
        if store := self._site.feedback:
            self._on(self.chatbot.like, Thumbs(store).press, "index", "liked")
        self._feed(link.follow, news_feed, link)
        self._feed(link.draw, chat_feed, self.chatbot)

        # These three run in the browser.
        changes = [field.change for field in fields]
        gr.on(changes, None, fields, js=_call("settings", "change"), **HANDLER)
        link.restore(None, fields, fields, js=_call("settings", "restore"), **HANDLER)
        link.voices(None, None, fields[0], js=_call("settings", "offerVoices"), **HANDLER)

    def _on(
        self,
        trigger: Listener,
        action: Callable[..., Awaitable[None]],
        *arguments: Component | str,
        js: str | None = None,
    ) -> None:
        """Call `action(visit, ...)` with components' values, then with the named event data.

        The settings come along, so that no question can overtake a change to them.
        """
        inputs = [argument for argument in arguments if not isinstance(argument, str)]
        names = [argument for argument in arguments if isinstance(argument, str)]
        checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(action)

        async def handler(request: gr.Request, event: gr.EventData, *values: Any) -> None:
            visit = self._site.visits.get(request.headers.get("x-chat", ""))
            if visit is None or visit.is_repeat(request.headers.get("x-command", "")):
                return  # a page learns that its chat has gone when it connects
            try:
                choices = Choices(**dict(zip(self.fields, values[len(inputs) :], strict=True)))
                visit.configure(choices.settings(self._site))
                data = [getattr(event, name, None) for name in names]
                await checked(visit, *values[: len(inputs)], *data)
            except ValidationError as error:
                visit.tell("error", text=f"That cannot be used: {describe(error)}.")
            except Exception as error:  # noqa: BLE001 - told to the visitor, who can go on
                visit.tell("error", text=explain(error))

        handler.__name__ = f"page_{action.__name__.strip('_')}"
        trigger(handler, [*inputs, *self.fields.values()], js=js, **HANDLER)

    def _feed(
        self,
        trigger: Listener,
        feed: Callable[[Site, Visit, Place], AsyncIterator[Any]],
        output: Component,
    ) -> None:
        async def follow(request: gr.Request, event: gr.EventData) -> AsyncIterator[Any]:
            visit = self._site.visits.get(request.headers.get("x-chat", ""))
            place = Place.model_validate(event.place)
            if visit is None or visit.connection != place.connection:
                yield gr.skip()  # the page has connected again since
                return
            try:
                async for value in feed(self._site, visit, place):
                    yield value
            finally:  # Gradio would keep the session's last values, the whole chat among them
                sessions = request.app.state_holder
                sessions.session_data.pop(request.session_hash, None)
                sessions.time_last_used.pop(request.session_hash, None)

        follow.__name__ = f"page_{feed.__name__}"
        # Gradio disables the buttons of a Chatbot on which it shows a handler's progress.
        trigger(follow, None, output, show_progress_on=self.link, **HANDLER)


async def _ask(visit: Visit, text: str | None) -> None:
    if text is not None:  # or the page has held it back, and has said why
        await visit.ask(text)


async def _undo(visit: Visit, index: int) -> None:
    if index == 2 * (len(visit.chat.exchanges) - 1):  # or that question has been undone already
        await visit.undo()


async def _nothing_else(visit: Visit) -> None:
    """Live talk and the head start use the settings too."""


def _run_card_of(gallery: Gallery) -> Callable[[Visit, int], Awaitable[None]]:
    async def card(visit: Visit, index: int) -> None:
        await visit.run_preset(gallery.presets[index].name)

    return card


def _cards(gallery: Gallery) -> gr.Dataset:
    with gr.Tab(gallery.title):
        return gr.Dataset(
            components=[gr.HTML(render=False)],
            samples=[[render("card", preset=preset)] for preset in gallery.presets],
            samples_per_page=len(gallery.presets),
            show_label=False,
            layout="gallery",
        )


def _part(template: str, **values: object) -> None:
    gr.HTML(render(template, **values), apply_default_css=False, js_on_load=None)


def _call(module: str, function: str) -> str:
    """A handler that runs in the browser: `function` in static/`module`.js."""
    url = f"new URL('page/{module}.js', document.baseURI)"
    return f"async (...values) => (await import({url})).{function}(...values)"
