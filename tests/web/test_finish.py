import threading

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from omni_demo.conversation import Notice, Text
from tests.web.browser import DESKTOP, PHONE, PHOTO, VIDEO, VOICE, Visitor, new_tab, visiting
from tests.web.scripted import ScriptedEngine, brief, endless
from tests.web.servers import in_thread

pytestmark = pytest.mark.slow
RICH = (
    "# Title\n\n- a [link](#top)\n\n```\n" + "wide " * 40 + "\n```\n\n|a|b|\n|-|-|\n|1|$x^2$|\n\n"
)
STICKING_OUT = """[...document.querySelectorAll("#header, #stage, #composer, #settings, #live")]
  .filter((part) => part.scrollWidth > part.clientWidth + 1
                 || part.getBoundingClientRect().right > innerWidth)
  .map((part) => part.id)"""


def assert_accessible_and_within_the_screen(page):
    found = Axe().run(page, context="#app").response["violations"]
    serious = [
        (violation["id"], node["html"])
        for violation in found
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
    assert serious == []
    assert page.evaluate(STICKING_OUT) == []


@pytest.mark.parametrize(("scheme", "viewport"), [("light", DESKTOP), ("dark", PHONE)])
def test_every_state_is_accessible_fits_and_asks_no_other_origin(browser, server, scheme, viewport):
    server.engine.script = lambda: [Notice("A notice."), Text(RICH), *brief()]
    with visiting(browser, server.url, color_scheme=scheme, viewport=viewport) as visitor:
        page = visitor.page
        background = "rgb(18, 16, 24)" if scheme == "dark" else "rgb(251, 250, 253)"
        expect(page.locator("#app")).to_have_css("background-color", background)
        visitor.press("Send")
        expect(visitor.errors).not_to_be_empty()
        assert_accessible_and_within_the_screen(page)
        visitor.ask("What are these?", PHOTO, VIDEO, VOICE)
        page.locator("summary").click()
        visitor.attach(PHOTO, VIDEO, VOICE)
        assert_accessible_and_within_the_screen(page)
        visitor.press("Record a voice note")
        expect(visitor.button("Record a voice note")).to_contain_text("Finish")
        assert page.evaluate(STICKING_OUT) == []
        visitor.press("Record a voice note")
        visitor.press("Live talk")
        visitor.press("Show the camera")
        visitor.press("Settings")
        assert_accessible_and_within_the_screen(page)
        ours = (server.url, "data:", "blob:")
        assert [url for url in visitor.requests if not url.startswith(ours)] == []


def test_the_keyboard_alone_runs_a_preset_and_asks_a_question(visitor):
    page = visitor.page

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to(".gallery-item")
    page.keyboard.press("Enter")
    expect(page.locator("summary").first).to_be_visible()
    expect(page.locator("#stop")).to_be_hidden()
    tab_to("summary")
    page.keyboard.press("Enter")
    expect(page.locator(".waterfall").first).to_be_visible()
    tab_to("[data-action=settings]")
    page.keyboard.press("Enter")
    tab_to("#voice input")
    page.keyboard.press("Escape")
    tab_to("#text textarea")
    page.keyboard.type("Two")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("lines\n")
    expect(page.locator(".words").last).to_have_js_property("textContent", "Two\nlines")


def test_loading_shows_progress_and_an_early_question_waits_for_the_models(browser):
    loaded = threading.Event()

    def load(progress):
        progress("Downloading the models", 0.4)
        loaded.wait(120)
        return ScriptedEngine()

    with in_thread(load=load) as server, visiting(browser, server.url) as visitor:
        expect(visitor.page.locator("#status")).to_have_text("Downloading the models · 40%")
        assert httpx.get(f"{server.url}health").status_code == 503
        visitor.send("Hello")
        expect(visitor.exchanges).to_have_count(1)
        loaded.set()
        expect(visitor.answer).to_have_text("A short answer.")
        expect(visitor.page.locator("#status")).to_be_hidden()
        expect(visitor.page.get_by_label("Ada")).to_be_checked()
        assert httpx.get(f"{server.url}health").status_code == 200


def test_a_page_that_is_denied_its_storage_still_answers(browser, server):
    with new_tab(browser) as tab:
        tab.add_init_script(
            """for (const name of ["sessionStorage", "localStorage"]) {
              Object.defineProperty(window, name, { get() { throw new DOMException("Denied"); } });
            }"""
        )
        tab.goto(server.url)
        visitor = Visitor(tab)
        visitor.wait_for_connection()
        visitor.ask("What is this?", PHOTO)
        expect(tab.locator(".question img")).not_to_have_js_property("naturalWidth", 0)


def test_a_small_phone_keeps_every_control_in_view(browser, tmp_path):
    for name in "abc":  # as "Save as a preset" titles them
        title = f"{name} What is the name of the mountain behind the lake on this sign"[:60]
        preset = f"{{name: {name}, title: {title}, files: [{PHOTO}]}}"
        (tmp_path / f"{name}.yaml").write_text(f"format: 1\ntitle: {title}\npresets: [{preset}]")
    with (
        in_thread(galleries=[tmp_path]) as server,
        visiting(browser, server.url, viewport={"width": 640, "height": 320}) as visitor,
    ):
        page = visitor.page
        expect(page.locator(".card strong").first).to_be_in_viewport(ratio=0.5)
        page.set_viewport_size({"width": 320, "height": 568})
        expect(menu := page.locator(".overflow-menu > button")).to_be_in_viewport(ratio=1)
        menu.click()
        expect(page.locator(".overflow-dropdown button").last).to_be_in_viewport(ratio=1)

        server.engine.script = endless
        visitor.attach(PHOTO)
        visitor.send("Go on")
        expect(visitor.answer).to_contain_text("and on " * 12)
        for name in ("Stop", "Send", "Settings"):
            expect(visitor.button(name)).to_be_in_viewport(ratio=1)
        assert page.evaluate(STICKING_OUT) == []
        visitor.press("Stop")
        page.locator("summary").click()
        expect(page.locator(".inside figure")).to_be_in_viewport(ratio=1)
