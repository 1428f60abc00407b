import zipfile

import pytest
from playwright.sync_api import expect

from omni_demo.presets import load_galleries
from tests.web.browser import PHOTO, VOICE, opened
from tests.web.line import connected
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
