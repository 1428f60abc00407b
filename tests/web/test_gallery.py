import zipfile

import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Text
from omni_demo.presets import load_galleries
from tests.web.browser import PHOTO, VOICE, opened
from tests.web.line import connected
from tests.web.scripted import brief, in_two_halves
from tests.web.servers import ROOT, eventually, in_thread, scripted_process

pytestmark = pytest.mark.slow
GALLERY = f"""
format: 1
title: Mine
presets:
  - name: sign
    title: Read the sign
    prompt: What does it say?
    files: [{PHOTO}]
    settings: {{persona: A guide, voice: bo}}
    follow_ups: [{{prompt: "How far?"}}]
  - {{name: spoken, title: Ask aloud, files: [{VOICE}], needs: [speech]}}
  - {{name: hard, title: Translate, prompt: Hola, needs: [translation]}}
"""


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("galleries")
    (folder / "1-mine.yaml").write_text(GALLERY)
    (folder / "2-more.yaml").write_text(
        "format: 1\ntitle: More\npresets: [{name: hi, title: Say hello, prompt: Hello, "
        "settings: {voice: Chelsie}}]"
    )
    (folder / "3-broken.yaml").write_text("format: 1\ntitle: Bad\npresets: [{name: x, prompt: y}]")
    with in_thread(galleries=[folder]) as server:
        yield server


def test_tabs_of_picture_cards_offer_what_the_engine_can_do(visitor):
    page = visitor.page
    expect(page.get_by_role("tab")).to_have_text(["Mine", "More"])
    expect(page.locator(".card strong:visible")).to_have_text(["Read the sign", "Ask aloud"])
    page.wait_for_function(
        "[...document.querySelectorAll('.cover img')].filter((i) => i.naturalWidth).length === 2"
    )


def test_a_gallerys_mistakes_go_to_the_log_and_visitors_see_no_path(tmp_path):
    (tmp_path / "broken.yaml").write_text("format: 1\ntitle: Bad\npresets: [{name: x, prompt: y}]")
    (tmp_path / "odd.yaml").write_text(
        "format: 1\ntitle: Odd\npresets:\n"
        "- {name: damaged, title: A, files: [damaged.jpg]}\n"
        "- {name: gone, title: B, files: [gone.jpg]}"
    )
    for name in ("damaged.jpg", "gone.jpg"):
        (tmp_path / name).write_text("P5 8 8 255 ")  # a header, and no pixels
    with scripted_process("works", "--presets", tmp_path) as server, connected(server) as line:
        (tmp_path / "gone.jpg").unlink()
        seen = [line.get(path).text for path in ("", "config", "gradio_api/info", "v1/models")]
        for name in ("damaged", "gone"):
            line.send("preset", name=name)
            seen += [line.wait_for("error")["text"], line.get(f"cover?preset={name}&file=0").text]
            assert all("out of order" in text for text in seen[-2:])
            assert f"{name}.jpg" in server.output()
        assert f"{tmp_path / 'broken.yaml'}: preset 'x': title" in server.output()
    for private in (str(tmp_path), f"{ROOT}/", "site-packages", "broken.yaml", "damaged.jpg"):
        assert private not in "".join(seen)


def test_a_click_runs_the_preset_and_its_follow_ups_as_a_new_topic(visitor, engine):
    visitor.ask("Something else")
    visitor.press("Examples")
    visitor.page.get_by_text("Read the sign").click()
    visitor.wait_for_answers(3)
    conversation, settings = engine.asked[-1]
    texts = [turn.text for turn in conversation.turns]
    assert texts == ["What does it say?", "A short answer.", "How far?"]
    assert conversation.turns[0].media[0].name == PHOTO.name
    assert (settings.persona, settings.voice) == ("A guide", "bo")
    expect(visitor.page.locator(".remarks .notice")).to_have_count(0)
    expect(visitor.page.locator(".question .divider")).to_be_visible()
    expect(visitor.box).to_have_value("")
    visitor.wait_for_speech(0.6)


def test_a_link_runs_its_preset_once(visitor, server, engine):
    with opened(visitor.tab, f"{server.url}?preset=hi"):
        visitor.wait_for_answers(1)
        visitor.page.reload()
        visitor.wait_for_connection()
        visitor.ask("Next")
        assert [asked.turns[-1].text for asked, _ in engine.asked] == ["Hello", "Next"]


def test_a_preset_that_the_engine_cannot_run_is_refused_by_name(server):
    with connected(server) as line:
        line.send("preset", name="hard")
        assert "'hard'" in line.wait_for("error")["text"]


def test_a_preset_whose_voice_this_engine_lacks_gets_the_default_and_a_notice(server, engine):
    with connected(server) as line:
        line.do("preset", name="hi")
        assert line.exchanges[0].answer.notices == ["There is no voice 'Chelsie', so Ada speaks."]
        eventually(lambda: line.speech)
    assert engine.asked[-1][1].voice is None


def test_a_turn_saved_as_a_preset_loads_as_a_gallery(visitor, tmp_path):
    visitor.ask("Same or different?", PHOTO, PHOTO)
    zipfile.ZipFile(visitor.download("Save as a preset")).extractall(tmp_path)
    (gallery,), problems = load_galleries([tmp_path])
    assert problems == []
    assert gallery.presets[0].prompt == "Same or different?"
    assert [file.read_bytes() for file in gallery.presets[0].files] == [PHOTO.read_bytes()] * 2


def test_a_presets_settings_hold_for_its_topic_until_the_visitor_changes_one(visitor, engine):
    def last_settings():
        return engine.asked[-1][1].persona, engine.asked[-1][1].voice

    visitor.page.get_by_text("Read the sign").click()
    visitor.wait_for_answers(2)
    expect(visitor.page.locator(".overrides")).to_contain_text("voice, persona")
    engine.script = lambda: [Text("Another try.")]
    visitor.press("Retry")
    expect(visitor.answer).to_have_text("Another try.")
    assert last_settings() == ("A guide", "bo")
    visitor.ask("And then?")
    assert last_settings() == ("A guide", "bo")
    visitor.press("Settings")
    visitor.page.get_by_label("Persona").fill("A pirate")
    visitor.ask("And now?")
    assert last_settings() == ("A pirate", "bo")
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    visitor.ask("Afresh")
    assert last_settings() == ("A pirate", None)


def test_the_gallery_stays_open_when_a_follow_up_starts(visitor, engine):
    go_on = in_two_halves(engine)
    visitor.page.get_by_text("Read the sign").click()
    expect(visitor.answer).to_contain_text("One half")
    visitor.press("Examples")
    go_on.set()
    visitor.wait_for_answers(2)
    expect(visitor.page.get_by_text("Ask aloud")).to_be_in_viewport()


def test_a_preset_given_up_before_its_first_word_leaves_nothing_behind(server, engine):
    engine.script = lambda: [600.0]
    with connected(server) as line:
        line.send("preset", name="sign")
        eventually(lambda: engine.running)
        engine.script = brief
        line.send("preset", name="hi")
        line.wait_to_see("A short answer.")
        assert ([past.question.text for past in line.exchanges], line.visit.draft) == (
            ["Hello"],
            [],
        )


def test_a_follow_up_is_saved_with_the_turns_that_lead_to_it_and_no_unchosen_setting(
    visitor, tmp_path
):
    visitor.ask("", PHOTO)
    visitor.ask("And the colour?")
    zipfile.ZipFile(visitor.download("Save as a preset")).extractall(tmp_path)
    expect(visitor.errors).to_contain_text("Saved as a preset")
    ((preset,),) = (gallery.presets for gallery in load_galleries([tmp_path])[0])
    assert [file.read_bytes() for file in preset.files] == [PHOTO.read_bytes()]
    assert [turn.prompt for turn in (preset, *preset.follow_ups)] == ["", "And the colour?"]
    assert preset.settings.overrides() == {}
    assert "recording" not in preset.caption
