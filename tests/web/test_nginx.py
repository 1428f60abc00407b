"""Through a real nginx: over HTTPS, under a sub-path, and in another site's frame."""

import threading
from contextlib import contextmanager

import httpx
import pytest
import soundfile
from gradio_client import Client, handle_file
from playwright.sync_api import expect

from omni_demo.conversation import Text
from omni_demo.media import Sound
from tests.web.browser import (
    PHOTO,
    VIDEO,
    VOICE,
    Visitor,
    chromium,
    microphone_saying,
    new_tab,
    visiting,
)
from tests.web.nginx import LOOPBACK_NAMES, behind_nginx, documented, needs_nginx
from tests.web.scripted import tone
from tests.web.servers import in_thread

pytestmark = [needs_nginx, pytest.mark.slow]

AUTH = ("ada", "pass:wörd")


@pytest.fixture(scope="module")
def browser(playwright, tmp_path_factory):
    microphone = microphone_saying(tmp_path_factory.mktemp("microphone"), 2, VOICE, 2)
    no_third_party_cookies = "--test-third-party-cookie-phaseout"
    with chromium(playwright, *LOOPBACK_NAMES, no_third_party_cookies, microphone) as browser:
        yield browser


@pytest.fixture(scope="module")
def locked():
    with in_thread(auth=AUTH) as server, behind_nginx(server) as server.proxy:
        yield server


@contextmanager
def framed(browser, url):
    with new_tab(browser, ignore_https_errors=True) as tab:
        tab.goto(url)
        visitor = Visitor(tab, tab.frames[1])
        yield visitor
        assert visitor.script_errors == []


def sign_in(page, user, password):
    page.get_by_label("User name").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def use_everything(visitor, engine, proxy, folder):
    page = visitor.page
    visitor.wait_for_connection()
    cookies = page.evaluate("document.cookie = 'a=1; SameSite=None; Secure', document.cookie")
    assert cookies == "", "third-party cookies should be blocked"

    engine.script = lambda: [Text("A short answer."), tone(3)]
    large = folder / "large.jpg"
    large.write_bytes(PHOTO.read_bytes().ljust(3_000_000, b"\0"))  # past nginx's own limit
    visitor.attach(large, VIDEO)
    visitor.send("What are these?")
    visitor.wait_for_sound()
    expect(page.locator(".question img")).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator(".question video")).not_to_have_js_property("videoWidth", 0)
    replay = page.get_by_label("The spoken answer")
    expect(replay).to_have_js_property("duration", 3)
    replay.press("Space")
    expect(replay).not_to_have_js_property("currentTime", 0)
    assert soundfile.info(visitor.download("Download the speech")).duration == 3

    visitor.press("Live talk")
    expect(page.locator(".heard").first).to_be_visible(timeout=60_000)
    spoken = engine.asked[-1][0].turns[-1].media[0]
    assert isinstance(spoken, Sound)
    assert abs(spoken.samples).max() > 0.05
    # Where cookies are blocked, a frame is denied its storage too, and says so.
    expect(visitor.errors.locator("p", has_not_text="denies this page storage")).to_have_count(0)
    ours = (proxy.page, "data:", "blob:")
    assert [url for url in visitor.requests if not url.startswith(ours)] == []


def test_the_whole_page_works_in_another_sites_frame(browser, tmp_path):
    with (
        in_thread(hosts=(documented("sh").partition("--allow-host ")[2],)) as server,
        behind_nginx(server) as proxy,
        framed(browser, proxy.parent) as visitor,
    ):
        use_everything(visitor, server.engine, proxy, tmp_path)


def test_a_frame_signs_in_by_the_form_and_keeps_its_link_to_a_preset(browser, locked, tmp_path):
    name = next(iter(locked.site.presets))
    with framed(browser, f"{locked.proxy.parent}?preset={name}") as visitor:
        sign_in(visitor.page, AUTH[0], "wrong")
        expect(visitor.page.get_by_role("alert")).to_contain_text("is wrong")
        link = visitor.page.get_by_role("link", name="its own tab")
        expect(link).to_have_js_property("href", f"{locked.proxy.page}?preset={name}")
        sign_in(visitor.page, *AUTH)
        visitor.wait_for_connection()
        expect(visitor.answer).to_have_text("A short answer.")
        visitor.press("New chat")
        use_everything(visitor, locked.engine, locked.proxy, tmp_path)


def test_a_tab_of_its_own_signs_in_by_basic_even_with_no_last_slash(browser, locked):
    locked.engine.reset()
    options = {"http_credentials": dict(zip(("username", "password"), AUTH, strict=True))}
    url = locked.proxy.page.removesuffix("/")
    with visiting(browser, url, ignore_https_errors=True, **options) as visitor:
        visitor.ask("What is this?", PHOTO)
        visitor.wait_for_speech(0.2)
        visitor.page.reload()
        expect(visitor.page.locator(".question img")).not_to_have_js_property("naturalWidth", 0)
        visitor.press("Live talk")
        expect(visitor.page.locator("#live-state")).to_have_text("Listening")


def test_the_api_streams_unbuffered(locked):
    seen = threading.Event()

    def held_back():
        yield Text("First")
        while not seen.is_set():
            yield 0.05
        yield Text("Last")

    locked.engine.script = held_back
    body = {"model": "any", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    url, options = f"{locked.proxy.url}v1/chat/completions", {"verify": locked.proxy.tls}
    assert httpx.post(url, json=body, **options).status_code == 401
    with httpx.stream("POST", url, json=body, auth=AUTH, timeout=30, **options) as response:
        lines = response.iter_lines()
        assert any("First" in line for line in lines)
        seen.set()
        assert any("Last" in line for line in lines)


def test_gradio_client_works(locked, tmp_path):
    locked.engine.reset()
    options = {"ssl_verify": False, "download_files": tmp_path, "analytics_enabled": False}
    client = Client(locked.proxy.url, auth=AUTH, **options)
    text, wav, _ = client.predict("What is this?", [handle_file(PHOTO)])
    assert (text, soundfile.info(wav).duration) == ("A short answer.", 0.2)
