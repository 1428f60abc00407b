"""Other people's clients, changed only in their address, hold a spoken conversation with models."""

import base64
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from starlette.websockets import WebSocket
from uv import find_uv_bin

from omni_demo.conversation import Text
from omni_demo.errors import BusyError
from omni_demo.profiles import load_profile
from omni_demo.web.pcm import pcm16
from tests.shared import SHARED, needs_shared
from tests.web.browser import VOICE
from tests.web.openai.calling import b64, client_of
from tests.web.openai.realtime.talking import checked, message, picture, recorded, silence
from tests.web.scripted import brief, tone
from tests.web.servers import ROOT, eventually, in_thread

PROGRAMS = Path(__file__).parent / "clients"
PACKAGES = {
    "agents": "openai-agents==0.30.*",
    "livekit": "livekit-plugins-openai==1.8.*",
    "pipecat": "pipecat-ai[openai]==1.15.*",
}
RELEASE = pytest.mark.release  # for what needs a large environment, or a further engine
SAMPLES = SHARED / "samples"
RECORDINGS = {
    "peaceful night": SAMPLES / "speech/librispeech-533-1066-0008.flac",
    "no longer": SAMPLES / "speech/librispeech-1089-134691-0000.flac",
}


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """The server's events, whichever client they go to. All are checked when the test ends."""
    texts, send_text = [], WebSocket.send_text

    async def noting(socket, text):
        texts.append(text)
        await send_text(socket, text)

    def of_kind(kind):
        return [event for event in map(checked, texts) if event["type"] == kind]

    monkeypatch.setattr(WebSocket, "send_text", noting)
    yield of_kind
    assert texts
    # LiveKit cancels an answer that the server has just cancelled, and expects this.
    assert {event["error"]["code"] for event in of_kind("error")} <= {"response_cancel_not_active"}


@pytest.fixture(scope="module")
def omni_server(tiny_folder):
    from tests.engines.omni.answers import running

    profile = load_profile(tiny_folder / "omni.yaml")
    with running(profile) as engine, in_thread(profile=profile, load=lambda _: engine) as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


@pytest.fixture(params=["cpu", pytest.param("omni", marks=RELEASE)])
def real_server(request):
    server = request.getfixturevalue(f"{request.param}_server")
    server.makes_sense = request.param == "cpu"  # the tiny checkpoint's answers are noise
    return server


@pytest.fixture
def voice_client(tmp_path, monkeypatch):
    """Runs the program that opens docs/api.md."""
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)[1]
    assert len(program.splitlines()) <= 20
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").symlink_to(ROOT / "assets")

    def run(server, recording="assets/question.mp3"):
        addressed = program.replace("http://127.0.0.1:7860/", server.url)
        exec(addressed.replace("assets/question.mp3", recording), {})

    return run


def test_the_voice_client_in_the_docs_is_answered(voice_client, cpu_server, capsys):
    voice_client(cpu_server)
    assert "Tokyo" in capsys.readouterr().out
    assert soundfile.info("answer.wav").duration > 0.5


def test_the_voice_client_asks_all_of_a_stereo_recording_with_a_pause(voice_client, server, engine):
    speech = np.concatenate([recorded(VOICE), silence(2), recorded(VOICE)])
    soundfile.write("stereo.wav", np.stack([speech, speech], axis=1), 24_000)
    voice_client(server, "stereo.wav")
    ((conversation, _),) = engine.asked
    assert conversation.turns[0].media[0].seconds == pytest.approx(len(speech) / 24_000, abs=0.01)
    assert soundfile.info("answer.wav").duration == pytest.approx(0.2)


def test_the_voice_client_says_why_it_has_no_answer(voice_client, server, engine):
    engine.script = lambda: [BusyError("Full.")]
    with pytest.raises(SystemExit, match="Full"):
        voice_client(server)


@needs_shared
@pytest.mark.slow
def test_the_official_client_talks_shows_a_photo_and_truncates(real_server, sent):
    def until(kind):
        return next(event for event in call if event.type in (kind, "error"))

    def answer_to(path):
        speech = pcm16(np.concatenate([recorded(path), silence(3.5)]))
        call.input_audio_buffer.append(audio=b64(speech))
        return until("response.done").response.output[0]

    with client_of(real_server).realtime.connect(model="gpt-realtime") as call:
        listening = {"turn_detection": {"type": "semantic_vad"}, "transcription": {}}
        call.session.update(session={"type": "realtime", "audio": {"input": listening}})
        first = answer_to(VOICE)
        deltas = sent("response.output_audio.delta")
        played_ms = sum(len(base64.b64decode(event["delta"])) for event in deltas) // 48
        call.conversation.item.truncate(
            item_id=first.id, content_index=0, audio_end_ms=played_ms // 2
        )
        call.conversation.item.retrieve(item_id=first.id)
        kept = until("conversation.item.retrieved").item.content[0].transcript
        answer_to(RECORDINGS["no longer"])
        cat = picture((SAMPLES / "photos/cat.png").read_bytes())
        call.conversation.item.create(item=message("user", cat))
        last = answer_to(ROOT / "assets/what-is-this.mp3")
        transcribed = "conversation.item.input_audio_transcription.completed"
        eventually(lambda: len(sent(transcribed)) == 3, 120)
    whole = first.content[0].transcript
    assert whole.startswith(kept)
    assert len(kept) < len(whole)
    heard = " ".join(event["transcript"] for event in sent(transcribed)).lower()
    assert re.search("capital of japan.*no longer", heard)
    if real_server.makes_sense:
        assert "Tokyo" in whole
        assert 0.25 < len(kept) / len(whole) < 0.75
        assert re.search("cat|kitten|tabby", last.content[0].transcript.lower())


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name == "agents" else RELEASE) for name in PACKAGES],
)
def program(request, tmp_path_factory):
    """A framework's, in an environment of its own."""
    uv, venv = find_uv_bin(), tmp_path_factory.mktemp(request.param)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, PACKAGES[request.param]], check=True)
    return venv / "bin/python", PROGRAMS / f"with_{request.param}.py"


@pytest.fixture
def call_to(program, tmp_path):
    """What clients/caller.py reports."""
    files = [tmp_path / f"{number}.pcm" for number in (1, 2)]
    for file, path in zip(files, RECORDINGS.values(), strict=True):
        file.write_bytes(pcm16(recorded(path)))

    def call(server):
        # With no variables, it has no key and no address for any service of its makers'.
        command = [*program, f"{server.url}v1", *files]
        print(output := subprocess.check_output(command, env={}, text=True, timeout=600))
        report = json.loads(output)
        assert not report["errors"]
        assert all(answer["text"] and answer["seconds"] for answer in report["answers"])
        return report

    return call


@needs_shared
@pytest.mark.slow
def test_a_framework_is_heard_and_answered_twice(real_server, call_to):
    assert re.search(".*".join(RECORDINGS), " ".join(call_to(real_server)["heard"]).lower())


@needs_shared
@pytest.mark.slow
def test_a_frameworks_interruption_cuts_the_history(server, engine, call_to, sent):
    def script():
        conversation, _ = engine.asked[-1]
        if sum(len(turn.media) for turn in conversation.turns) != 1:
            return brief()
        return [Text("word " * 600), replace(tone(200), text_end=3000), 600.0]

    engine.script = script
    call_to(server)
    heard_s = sent("conversation.item.truncated")[-1]["audio_end_ms"] / 1000
    conversation = [asked for asked, settings in engine.asked if settings.task == "answer"][-1]
    assert 0 < len(conversation.turns[-2].text.split()) == pytest.approx(3 * heard_s, abs=1)
