"""From the browser and the API to real models and back."""

import signal
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import psutil
import pytest
from playwright.sync_api import expect

from tests.shared import SHARED, needs_shared
from tests.web.browser import (
    PHOTO,
    VIDEO,
    VOICE,
    chromium,
    microphone_saying,
    visiting,
)
from tests.web.openai.calling import STREAMED, ask, client_of, scrape, unread_request, user
from tests.web.servers import eventually, serving

PATIENCE_SECONDS = 400
RELEASED = SHARED / "released"


def ask_about_mixed_media(visitor, question):
    visitor.ask(question, PHOTO, VIDEO, VOICE, seconds=PATIENCE_SECONDS)
    expect(visitor.page.locator(".error")).to_have_count(0)
    expect(visitor.answer).not_to_be_empty()
    expect(visitor.page.locator(".inside figure")).to_have_count(3)
    visitor.page.wait_for_function("document.querySelector('.actions audio').duration > 0")
    replay_seconds = visitor.page.evaluate("document.querySelector('.actions audio').duration")
    visitor.wait_for_speech(replay_seconds)
    assert max(sound["peak"] for sound in visitor.sounds()) > 0


def test_a_photo_a_video_and_a_voice_note_get_text_and_sound_on_the_cpu(browser, cpu_server):
    with visiting(browser, cpu_server.url) as visitor:
        expect(visitor.page.locator("#models")).to_contain_text("SmolVLM")
        ask_about_mixed_media(visitor, "Answer in a few words.")
        expect(visitor.page.locator(".heard").last).to_contain_text("capital")


@pytest.mark.release
@pytest.mark.parametrize("name", ["firefox", "webkit"])
def test_other_browsers_get_text_and_sound_too(playwright, name, request):
    kind = getattr(playwright, name)  # Playwright can drive only its own builds of these
    if not Path(kind.executable_path).exists():
        pytest.skip(f"{name} is not installed: run `playwright install --with-deps {name}`")
    with kind.launch() as browser:
        url = request.getfixturevalue("cpu_server").url
        with visiting(browser, url, permissions=[]) as visitor:
            ask_about_mixed_media(visitor, "Answer in a few words.")


@pytest.mark.slow
class TestServingTheCpuDefault:
    @pytest.fixture(scope="class")
    @classmethod
    def cpu(cls):
        with serving("cpu") as server:
            yield server

    def test_live_talk_is_answered_aloud_and_stays_out_of_the_log(self, playwright, cpu, tmp_path):
        microphone = microphone_saying(tmp_path, 2.0, VOICE, 2.0)
        with chromium(playwright, microphone) as browser, visiting(browser, cpu.url) as visitor:
            visitor.press("Live talk")
            visitor.wait_for_sound(PATIENCE_SECONDS)
            expect(visitor.page.locator(".heard")).to_contain_text("capital")
            expect(visitor.answer).to_contain_text("Tokyo", timeout=PATIENCE_SECONDS * 1000)
        assert ask(client_of(cpu), user("Be quixotic."), max_tokens=1).choices
        assert not [word for word in ("capital", "Tokyo", "quixotic") if word in cpu.output()]

    @needs_shared
    def test_a_program_written_for_the_first_release_runs(self, cpu):
        subprocess.run([sys.executable, RELEASED / "clients.py", cpu.url], check=True)

    def test_a_huge_conversation_stalls_nobody_is_counted_and_ends_with_its_client(self, cpu):
        roles = ["user", "assistant"] * 500
        messages = [{"role": role, "content": "word " * 400} for role in roles[:999]]
        process = psutil.Process(cpu.process.pid)

        def under_way():
            seen = scrape(cpu)
            return seen["answers_running"] + seen["answers_waiting"]

        eventually(lambda: not under_way())
        cancelled = scrape(cpu)["answers_total:cancelled"]
        idle_percent = process.cpu_percent(1)  # Gradio's queue polls, and takes 5 to 15
        with unread_request(cpu, messages=messages):
            eventually(lambda: under_way() == 1)
            assert httpx.get(f"{cpu.url}health").status_code == 200
            assert ask(client_of(cpu), user("Hi"), max_tokens=1, timeout=60).choices
        eventually(lambda: not under_way())
        assert scrape(cpu)["answers_total:cancelled"] == cancelled + 1
        eventually(lambda: process.cpu_percent(0.5) < idle_percent + 15)

    def test_sigterm_in_mid_answer_is_told_plainly(self, cpu):
        """Last, because it ends the server."""
        chunks = ask(client_of(cpu), user("Count from 1 to 100."), stream=True, **STREAMED)
        cpu.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="The server is shutting down"):
            list(chunks)
        assert cpu.process.wait(60) == 0
        assert "Traceback" not in cpu.output()


@pytest.fixture(scope="module")
def omni(tiny_folder):
    with serving(tiny_folder / "omni.yaml") as server:
        yield server


@pytest.mark.slow
def test_the_omni_engine_gives_text_and_sound_for_the_same_message(browser, omni):
    with visiting(browser, omni.url) as visitor:
        expect(visitor.page.locator("#models")).to_contain_text("noise")
        ask_about_mixed_media(visitor, "What is in these?")
