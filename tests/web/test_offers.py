"""The page offers what the profile can do, and nothing else."""

import base64
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Text
from omni_demo.presets import BUILT_IN_GALLERIES
from omni_demo.profiles import load_profile
from tests.web.browser import PHOTO, VIDEO, VOICE, visiting
from tests.web.scripted import PROFILE, ScriptedEngine
from tests.web.servers import in_thread

pytestmark = pytest.mark.slow
HAND_OVER = """([how, name, content]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
  document.dispatchEvent(how === "drop" ? new DragEvent(how, { dataTransfer: files })
                                        : new ClipboardEvent(how, { clipboardData: files }));
}"""


def test_a_model_that_cannot_see_is_offered_sound_and_text(browser, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"format: 1\ntitle: Mine\npresets: [{{name: mine, title: No needs, files: [{PHOTO}]}}]"
    )
    profile = load_profile("granite-speech-3.3-2b")
    with (
        in_thread(profile=profile, galleries=[BUILT_IN_GALLERIES, tmp_path]) as server,
        visiting(browser, server.url) as visitor,
    ):
        page = visitor.page
        visitor.press("Live talk")
        expect(page.locator("#live-state")).to_have_text("Listening")
        expect(page.get_by_role("button", name="camera")).to_have_count(0)
        visitor.press("End live talk")
        expect(page.get_by_role("button", name="camera")).to_have_count(0)
        expect(visitor.box).to_have_attribute(
            "placeholder", "Ask anything, or drop recordings here"
        )
        expect(page.locator(".greeting p")).to_contain_text("any mix of recordings, voice and text")
        assert page.locator("#pick-files").get_attribute("accept").startswith("audio/*")
        assert {file.suffix for p in server.site.presets.values() for file in p.files} == {".mp3"}

        for how in ("drop", "paste"):
            page.evaluate(HAND_OVER, [how, how, base64.b64encode(PHOTO.read_bytes()).decode()])
            refusal = f"{how}: this is a picture, and {profile.title} takes only sound and text."
            expect(visitor.errors).to_have_text(refusal)
        visitor.choose("Attach recordings", VOICE, VIDEO)  # whose soundtrack it can hear
        expect(visitor.chips).to_have_count(2)
        visitor.ask("What is said?")


def test_a_text_only_model_shows_its_licence_and_no_control_of_speech(browser):
    licence = "For <b>research</b> only."
    profile = PROFILE.model_copy(update={"text_only": True, "licence": licence})
    engine = ScriptedEngine()
    engine.abilities = replace(engine.abilities, voices=())
    engine.script = lambda: [Text("In writing.")]
    with (
        in_thread(profile=profile, load=lambda progress: engine) as server,
        visiting(browser, server.url) as visitor,
    ):
        page = visitor.page
        expect(page.locator("#models")).to_have_text(f"{profile.title} {licence}")
        expect(page.locator(".greeting")).to_contain_text("Read its answer.")
        visitor.press("Settings")
        page.get_by_label("Persona").fill("A guide")
        expect(page.locator("#settings")).not_to_contain_text("Voice")
        expect(page.locator("#settings")).not_to_contain_text("Speak")
        page.wait_for_function("sessionStorage.omniChosen?.includes('A guide')")
        visitor.ask("What are these?", PHOTO, VOICE)
        expect(visitor.answer).to_have_text("In writing.")
        expect(
            page.locator("#messages :is(.actions audio, [data-action=download], .remarks .notice)")
        ).to_have_count(0)
        expect(visitor.errors).to_be_empty()
        assert engine.asked[-1][1].persona == "A guide"


def test_the_page_takes_the_engines_own_title_and_voices_that_come_late(browser):
    engine = ScriptedEngine()
    engine.abilities = replace(engine.abilities, title="On the GPU")
    with (
        in_thread(load=lambda progress: engine) as server,
        visiting(browser, server.url) as visitor,
    ):
        expect(visitor.page.locator("#models")).to_have_text("On the GPU")
        expect(visitor.page.get_by_label("Ada")).to_be_checked()
        engine.abilities = replace(engine.abilities, voices=("Cy", "Di"))
        expect(visitor.page.get_by_label("Cy")).to_be_checked()


def test_an_engine_that_only_sees_pictures_is_offered_nothing_else(browser):
    profile = PROFILE.model_copy(update={"skills": frozenset({"pictures"})})
    with in_thread(profile=profile) as server, visiting(browser, server.url) as visitor:
        visitor.press("Settings")
        expect(visitor.button("Use the camera")).to_be_visible()
        for label in ("Record a voice note", "Hear the sound in videos"):
            expect(visitor.page.get_by_label(label)).to_be_hidden()
        expect(visitor.button("Live talk")).to_be_hidden()
        visitor.ask("What is this?", PHOTO)
        expect(visitor.errors).to_be_empty()
