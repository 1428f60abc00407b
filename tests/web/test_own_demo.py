"""An owner's name on the page, and what the visitors' thumbs give the owner."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from omni_demo.cases import load_cases
from omni_demo.feedback import FeedbackStore
from omni_demo.site_file import SiteFile
from tests.tiny.tuned import write_lora
from tests.web.browser import PHOTO, VOICE, opened, visiting
from tests.web.relay import relayed
from tests.web.scripted import PROFILE
from tests.web.servers import ROOT, as_process, eventually, in_thread
from tests.web.test_finish import assert_accessible_and_within_the_screen
from tests.web.test_past_chats import wait_until_kept

pytestmark = pytest.mark.slow
ODD = "</title><img src=x onerror=alert(1)> ${1+1} {{7}} `a` & a title that goes on and on"
COMMAND = Path(sys.executable).with_name("omni-demo")


def stored(folder):
    cases = json.loads(path.read_bytes()) if (path := folder / "cases.json").exists() else []
    return [(case["rating"], [turn["text"] for turn in case["turns"]]) for case in cases]


def thumbs(visitor, name):
    return visitor.page.get_by_role("button", name=name, exact=True)


def test_the_owners_words_stay_text_and_the_models_name_stays_in_view(browser, tmp_path):
    (logo := tmp_path / "logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    links = {ODD: 'mailto:"><b>@example.org'}
    branding = SiteFile(title=ODD, description=ODD, logo=logo, links=links, persona=ODD, voice="bo")
    profile = PROFILE.model_copy(update={"licence": "For research only."})
    with (
        in_thread(profile=profile, galleries=[], own={"branding": branding}) as server,
        visiting(browser, server.url, viewport={"width": 375, "height": 700}) as visitor,
    ):
        page = visitor.page
        expect(page).to_have_title(ODD)
        for place in ("h1", ".greeting h2", ".greeting p", "#models a"):
            expect(page.locator(f"#app {place}").first).to_have_text(ODD)
        expect(page.locator("#models a")).to_have_attribute("href", links[ODD])
        expect(page.locator("#models")).to_contain_text(f"{PROFILE.title} For research only.")
        expect(page.locator(".card")).to_have_count(0)
        served = httpx.get(f"{server.url}page/logo")
        assert served.content == logo.read_bytes()
        assert served.headers["content-disposition"].startswith("attachment")
        assert "<img src=x" not in httpx.get(server.url).text

        visitor.ask("Hello")
        assert_accessible_and_within_the_screen(page)
        expect(visitor.button("Examples")).to_have_count(0)
        expect(thumbs(visitor, "Like").or_(page.locator("#thumbs"))).to_have_count(0)
        visitor.press("Settings")
        expect(page.get_by_label("Bo", exact=True)).to_be_checked()
        page.get_by_label("Ada").check()
        page.get_by_label("Persona").fill("")
        visitor.ask("Again")
        asked = [(settings.voice, settings.persona) for _, settings in server.engine.asked]
        assert asked == [("Bo", ODD), (None, "")]


def test_a_voice_that_the_model_lacks_is_named_and_the_sign_in_has_the_title(capsys):
    branding = SiteFile(title="A & B", voice="Ethan")
    with in_thread(own={"branding": branding}, auth=("ada", "secret")) as server:
        assert "Sign in to A &amp; B" in httpx.get(server.url).text
        eventually(lambda: "'Ethan' is not one of Ada, Bo" in capsys.readouterr().err)
        assert server.site.voices == ["Ada", "Bo"]


def test_a_thumb_stores_its_answer_alone_and_is_lit_only_while_it_is_stored(shared_tab, tmp_path):
    store = FeedbackStore(tmp_path, most_bytes=PHOTO.stat().st_size + 2000)
    with (
        in_thread(own={"feedback": store}) as server,
        opened(shared_tab, server.url) as visitor,
    ):
        visitor.ask("First", PHOTO)
        visitor.ask("Second", VOICE)
        expect(visitor.page.locator("#thumbs")).to_contain_text("shares that answer")
        assert [path.name for path in tmp_path.iterdir() if path.name != ".lock"] == []

        thumbs(visitor, "Dislike").first.click()
        eventually(lambda: stored(tmp_path) == [("down", ["First"])])
        [turn] = load_cases(tmp_path / "cases.json")[0].turns
        assert (turn.answer, turn.files[0].read_bytes()) == ("A short answer.", PHOTO.read_bytes())

        visitor.press("Like")  # its recording does not fit
        expect(visitor.errors).to_contain_text("Your feedback was not kept")
        expect(thumbs(visitor, "Liked")).to_have_count(0)
        visitor.tab.reload()
        visitor.press("Disliked")
        eventually(lambda: stored(tmp_path) == [])
        eventually(lambda: not list(tmp_path.glob("files/*")))

        preset = next(each for each in server.site.presets.values() if not each.follow_ups)
        server.site.presets[preset.name] = preset.model_copy(update={"files": (), "prompt": "New"})
        visitor.tab.goto(f"{server.url}?preset={preset.name}")
        visitor.wait_for_answers(3)
        visitor.press("Like")
        eventually(lambda: stored(tmp_path) == [("up", ["New"])])  # and no earlier topic
        expect(thumbs(visitor, "Liked")).to_have_count(1)
        visitor.press("Retry")
        expect(thumbs(visitor, "Liked")).to_have_count(0)
        shared_tab.goto("about:blank")


def test_the_manual_leads_from_a_lora_to_a_branded_demo_and_on_to_eval(
    browser, tiny_folder, tmp_path
):
    manual = (ROOT / "docs/your-model.md").read_text()
    [site] = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    serve, evaluate = map(shlex.split, re.findall(r"^    omni-demo (.*--site.*)", manual, re.M))
    (tmp_path / "site.yaml").write_text(site)
    Image.new("RGB", (90, 60), "teal").save(tmp_path / "logo.png")
    write_lora(tmp_path / "output/pirate-lora", tiny_folder / "omni")
    write_lora(tmp_path / "output/pirate-lora-2", tiny_folder / "omni", lora_alpha=64)
    tiny = {"OMNI_BASE": str(tiny_folder / "omni.yaml"), "OMNI_HOST_ENGINE": "torch"}
    env = os.environ | tiny | {"GRADIO_SERVER_PORT": "0"}

    with (
        as_process(COMMAND, *serve, env=env, cwd=tmp_path) as server,
        visiting(browser, server.url) as visitor,
    ):
        page = visitor.page
        expect(page.locator("h1")).to_have_text("Ask the Captain")
        expect(page.locator("#models")).to_contain_text("pirate-lora, based on")
        expect(page.locator("#header > img")).to_have_js_property("naturalWidth", 90)
        expect(page.get_by_role("tab")).to_have_text(["Pictures"])
        visitor.ask("What is this?", PHOTO, seconds=300)
        visitor.page.wait_for_function("document.querySelector('.actions audio').duration > 0")
        expect(page.locator("#voice input:checked")).to_have_value("Ethan")
        visitor.press("Dislike")
        eventually(lambda: stored(tmp_path / "feedback") == [("down", ["What is this?"])])
        assert "an adapter, merged as the weights load" in server.output()

    subprocess.run([COMMAND, *evaluate], env=env, cwd=tmp_path, check=True)
    [old] = load_cases(tmp_path / "feedback/cases.json")[0].turns
    [answers], [report] = (list(tmp_path.glob(f"eval-*.{end}")) for end in ("jsonl", "html"))
    new = json.loads(answers.read_bytes())["answer"]
    assert old.answer and new and old.answer != new
    with browser.new_page() as page:
        page.goto(report.as_uri())
        shown = page.locator("body").text_content()
        assert all(max(re.findall(r"\w+", text), key=len) in shown for text in (old.answer, new))


def test_an_open_page_takes_up_what_its_owner_changes_between_starts(browser, tmp_path):
    Image.new("RGB", (90, 60), "teal").save(logo := tmp_path / "logo.png")
    os.utime(logo, (0, 0))  # so old that a browser would keep it without asking
    before = {"branding": SiteFile(logo=logo, persona="A pirate")}
    after = {"branding": SiteFile(title="Birds", logo=PHOTO, persona="A birder", voice="Bo")}
    with (
        in_thread(galleries=[], own=before) as first,
        in_thread(galleries=[], own=after | {"feedback": FeedbackStore(tmp_path)}) as second,
        relayed(first) as far,
        visiting(browser, far.url) as visitor,
    ):
        page = visitor.page
        visitor.press("Settings")
        page.get_by_label("Hear the sound in videos").uncheck()
        visitor.ask("Hello")
        wait_until_kept(visitor, "A short answer.")
        visitor.box.fill("Go on")
        far.relay.port = urlsplit(second.url).port
        far.relay.drop()

        expect(page.locator("h1")).to_have_text("Birds", timeout=60_000)
        expect(page.locator("#header > img")).to_have_js_property("naturalWidth", 960)
        visitor.wait_for_answers(1)
        visitor.box.press("Enter")
        visitor.wait_for_answers(2)
        conversation, settings = second.engine.asked[-1]
        assert [turn.text for turn in conversation.turns] == ["Hello", "A short answer.", "Go on"]
        assert (settings.persona, settings.voice, settings.hear_videos) == ("A birder", "Bo", False)
