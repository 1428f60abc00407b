"""A ZeroGPU Space, with the real `spaces` package forking its workers, and no GPU."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest
import soundfile
import yaml
from gradio_client import Client, handle_file
from huggingface_hub import SpaceCard
from playwright.sync_api import expect, sync_playwright
from uv import find_uv_bin
from websockets.exceptions import InvalidStatus

from tests.engines.hub import Hub, files_of
from tests.spaces.zero_gpu import needs_cuda_build, running_scheduler
from tests.test_install import output_of, supported_pythons
from tests.web.browser import PHOTO, VIDEO, VOICE, chromium, visiting
from tests.web.openai.realtime.talking import talking
from tests.web.servers import as_process, eventually

pytestmark = [
    pytest.mark.slow,
    needs_cuda_build,
    pytest.mark.filterwarnings("ignore:Use 'content="),  # the hub client's own
]


def test_the_engine(tiny_folder):
    tests = Path(__file__).with_name("engine_on_zero_gpu.py")
    variables = {"TINY_PROFILE": str(tiny_folder / "omni.yaml"), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "pytest", tests], env=os.environ | variables, check=True)


def as_spaces_installs(space, venv):
    """A new environment, by the Space's front matter and requirements."""
    card, uv = SpaceCard.load(space / "README.md").data, (find_uv_bin(), "--no-config")
    output_of(*uv, "venv", "--python", supported_pythons(f"=={card.python_version}.*")[-1], venv)
    theirs = f"gradio[oauth,mcp]=={card.sdk_version}", "torch<=2.13.0", "spaces"
    output_of(*uv, "pip", "install", "--python", venv, "-r", space / "requirements.txt", *theirs)
    return venv / "bin/python"


@pytest.fixture
def model_hub(tiny_folder, tmp_path):
    with Hub(tmp_path / "unused") as hub:
        hub.push("ada/tiny", files_of(tiny_folder / "omni"))
        threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture(params=["our Python", pytest.param("its own", marks=pytest.mark.release)])
def space(request, hub, deploy, model_hub, tiny_folder, tmp_path, monkeypatch):
    """The files that `deploy` uploaded, started as Spaces starts them."""
    profile = yaml.safe_load((tiny_folder / "omni.yaml").read_text())
    profile |= {"model": "ada/tiny", "device": "cpu", "max_tokens": 12}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(profile))
    run = deploy("ada/omni", "--hardware", "zero-a10g", "--model", tmp_path / "tiny.yaml")
    assert run.returncode == 0, run.stderr
    folder = hub.check_out(tmp_path / "space")
    is_fresh = request.param == "its own"
    python = as_spaces_installs(folder, tmp_path / "venv") if is_fresh else sys.executable
    monkeypatch.undo()  # while it deploys, this process can reach only the hub
    with running_scheduler() as scheduler:
        variables = scheduler.variables(tmp_path) | {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "HF_ENDPOINT": model_hub.address,
            "GRADIO_SERVER_PORT": "0",
            "GRADIO_SSR_MODE": "true",
        }
        with as_process("app.py", python=python, env=variables, cwd=folder) as server:
            server.scheduler = scheduler
            yield server
            assert "Traceback" not in server.output()


def test_a_deployed_space_answers_on_each_visitors_own_quota(space, tmp_path):
    scheduler, calls = space.scheduler, space.scheduler.calls
    assert scheduler.has_started and space.health() == 200  # it loaded before it launched
    as_ada = {"extra_http_headers": {"X-IP-Token": "ada"}}
    with (
        sync_playwright() as playwright,
        chromium(playwright) as browser,
        visiting(browser, space.url, **as_ada) as visitor,
    ):
        expect(visitor.page.locator("#header")).to_contain_text("Tiny random")
        expect(visitor.page.locator("[data-action=live]")).to_have_count(0)
        for number, file in enumerate([PHOTO, VIDEO, VOICE], start=1):
            visitor.attach(file)
            heard = len(visitor.sounds())
            assert len(calls) == number - 1  # nothing runs ahead of the question
            visitor.ask("What is this?", seconds=120)
            expect(visitor.answer).not_to_be_empty()
            visitor.page.wait_for_function(f"sounds.length > {heard + 1}")
        assert [(call.token, call.released) for call in calls] == [("ada", True)] * 3

        scheduler.seconds_left = 5
        visitor.attach(PHOTO)
        visitor.send("And this?")
        expect(visitor.errors).to_contain_text("You have used up your GPU time")
        expect(visitor.box).to_have_value("And this?")
        expect(visitor.chips).to_have_count(1)
        expect(visitor.exchanges).to_have_count(3)

        scheduler.seconds_left = 120
        visitor.press("Settings")
        visitor.page.get_by_label("number input for Longest answer").fill("1000")
        visitor.press("Settings")
        for end in (lambda: visitor.press("Stop"), scheduler.take_back):
            before = visitor.exchanges.count()
            visitor.send("Go on and on.")
            expect(visitor.exchanges).to_have_count(before + 1)
            expect(visitor.answer).not_to_be_empty()
            assert not calls[-1].released  # so the answer is streamed
            end()
            eventually(lambda: calls[-1].released)
            visitor.wait_for_answers(before + 1)
            expect(visitor.answer).not_to_be_empty()
        expect(visitor.page.locator("#messages")).to_contain_text("Interrupted")
        assert [call.failed for call in calls[-2:]] == [False, True]
        expect(visitor.page.locator("#messages")).to_contain_text("60 s of GPU time ran out")

    program = Client(space.url, headers={"X-IP-Token": "bob"}, download_files=tmp_path)
    text, speech, _ = program.predict("What is this?", [handle_file(PHOTO)], api_name="/ask")
    assert text and soundfile.info(speech).duration and calls[-1].token == "bob"
    refusal = httpx.post(f"{space.url}v1/chat/completions", json={})
    assert refusal.status_code == 404 and "ZeroGPU" in refusal.text
    with pytest.raises(InvalidStatus), talking(space):
        pass
