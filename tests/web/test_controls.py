"""The page's buttons, keys and settings, as a hasty person uses them."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

import omni_demo
from omni_demo.chat import RETRY_TEMPERATURE
from omni_demo.conversation import Done, Text
from omni_demo.web import server as web_server
from omni_demo.web.guard import Access
from omni_demo.web.host import EngineHost
from omni_demo.web.ui import page as ui_page
from omni_demo.web.ui import routes
from tests.web.browser import PHOTO, opened
from tests.web.line import live_socket
from tests.web.scripted import PROFILE, ScriptedEngine, brief, tone
from tests.web.servers import ROOT, eventually, in_thread

pytestmark = pytest.mark.slow


def slow_double_click(visitor, target):
    """The page has acted on the first click by the time the second comes."""
    target.hover()
    for count in (1, 2):
        visitor.tab.mouse.down(click_count=count)
        visitor.tab.mouse.up(click_count=count)
        visitor.tab.wait_for_timeout(400)


def test_a_double_click_acts_once(visitor, engine):
    engine.script = lambda: [1.0, *brief()]
    slow_double_click(visitor, visitor.page.get_by_text("Read a receipt"))
    expect(visitor.button("Stop")).to_be_hidden()
    presets_turns = visitor.exchanges.count()
    assert len(engine.asked) == presets_turns

    visitor.box.fill("One more")
    slow_double_click(visitor, visitor.button("Send"))
    visitor.wait_for_answers(presets_turns + 1)
    expect(visitor.page.get_by_text("Interrupted")).to_have_count(0)

    engine.script = brief
    visitor.ask("And another")
    slow_double_click(visitor, visitor.button("Undo"))
    expect(visitor.box).to_have_value("And another")
    visitor.box.fill("")
    visitor.button("Undo").evaluate("(button) => [button.click(), button.click()]")
    expect(visitor.box).to_have_value("One more")
    visitor.ask("The last")
    expect(visitor.exchanges).to_have_count(presets_turns + 1)


def test_a_whole_answer_is_not_marked_interrupted_by_what_follows_it(visitor, engine):
    engine.script = lambda: [Text("All written."), tone(60)]
    visitor.ask("Go on")
    visitor.wait_for_sound()
    visitor.box.press("Enter")
    visitor.tab.wait_for_timeout(500)
    visitor.wait_for_sound()
    engine.script = lambda: [Text("The next.")]
    visitor.ask("A follow-up")
    visitor.assert_cut_off()
    expect(visitor.page.get_by_text("Interrupted")).to_have_count(0)
    expect(visitor.errors).to_be_empty()


def test_an_odd_number_in_a_setting_spoils_nothing(visitor, engine):
    page = visitor.page
    visitor.press("Settings")
    page.get_by_label("Persona").fill("A pirate")
    for typed, length in [("20.5", 20), ("99999", 4096), ("-3", 1)]:
        page.get_by_label("number input for Longest answer").fill(typed)
        visitor.ask("Hello")
        assert (engine.asked[-1][1].max_tokens, engine.asked[-1][1].persona) == (length, "A pirate")
        expect(page.locator(".error, .toast-body")).to_have_count(0)


def test_the_edit_box_takes_enter_and_escape_and_the_focus_is_never_dropped(visitor, engine):
    page = visitor.page
    page.locator(".gallery-item").first.press("Enter")
    expect(visitor.box).to_be_focused()
    expect(visitor.button("Retry")).to_be_visible()
    expect(visitor.button("Stop")).to_be_hidden()
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    visitor.ask("First")

    editor = page.get_by_label("Your edited question")
    visitor.button("Edit the question").press("Enter")
    editor.press("Escape")
    expect(editor).to_be_hidden()
    expect(visitor.button("Edit the question")).to_be_focused()
    page.keyboard.press("Enter")
    editor.fill("Two")
    editor.press("Shift+Enter")
    page.keyboard.type("lines\n")
    eventually(lambda: engine.asked[-1][0].turns[-1].text == "Two\nlines")
    expect(visitor.box).to_be_focused()

    expect(page.locator(".words")).to_have_text("Two lines")
    engine.script = lambda: [Text("Another try.")]
    visitor.wait_for_answers(1)
    visitor.button("Retry").press("Enter")
    expect(visitor.answer).to_have_text("Another try.")
    expect(visitor.box).to_be_focused()
    temperatures = [PROFILE.temperature_for(settings) for _, settings in engine.asked[-2:]]
    assert temperatures == [0, RETRY_TEMPERATURE]
    expect(page.locator(".remarks .notice")).to_contain_text("Retried at temperature")


def test_see_inside_gives_the_size_that_the_model_read(visitor, engine, monkeypatch):
    answer = engine.answer

    async def resizing(conversation, settings):
        sizes = {media.digest: (512, 512) for media in conversation.turns[-1].media}
        async for event in answer(conversation, settings):
            yield replace(event, sizes=sizes) if isinstance(event, Done) else event

    monkeypatch.setattr(engine, "answer", resizing)
    visitor.ask("What is this?", PHOTO)
    caption = "sign.jpg 512 by 512 pixels (resized from 960 by 720)"
    expect(visitor.page.locator("figcaption")).to_have_text(caption)


def test_zero_gpu_is_offered_no_live_talk(monkeypatch):
    for module in (ui_page, routes):
        monkeypatch.setattr(module, "on_zero_gpu", lambda: True)
    with in_thread() as server:
        assert "Record a voice note" in (layout := str(server.demo.config))
        assert 'data-action="live"' not in layout
        with pytest.raises(InvalidStatus), live_socket(server):
            pass


def test_the_documented_control_works(shared_tab, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/page.md").read_text(), re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 10
    engine = ScriptedEngine()
    engines = EngineHost(lambda progress: engine)
    setup = web_server.Setup(
        profile=PROFILE, engines=engines, access=Access(), gallery_folders=[], port=0
    )
    demo = web_server.build(setup)
    launch = demo.launch
    monkeypatch.setattr(demo, "launch", lambda: launch(prevent_thread_lock=True))
    monkeypatch.setattr(omni_demo, "create_demo", lambda: demo, raising=False)
    exec(code, {})
    try:
        with opened(shared_tab, demo.local_url) as visitor:
            visitor.ask("Hello")
            visitor.page.get_by_label("Spanish").check()
            visitor.press("Translate")
            visitor.wait_for_answers(2)
            texts = [turn.text for turn in engine.asked[-1][0].turns]
            assert texts == ["Hello", "A short answer.", "Say that again in Spanish."]
    finally:
        shared_tab.goto("about:blank")
        demo.close()
