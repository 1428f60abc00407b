"""A long decode ends when its client leaves, and holds up nothing that is smaller."""

import json
import os
import signal
import time
from contextlib import ExitStack, contextmanager

import httpx
import openai
import pytest

from omni_demo.media import recordings
from omni_demo.media.cancelling import stop_if_cancelled
from tests.media.make import wav
from tests.web.browser import PHOTO
from tests.web.line import connected
from tests.web.openai.calling import ask, client_of, png, unread_request, url_part, user
from tests.web.scripted import EndlessRead
from tests.web.servers import as_process, ask_message, eventually
from tests.web.test_saved import VERSION_1


@pytest.fixture
def decodes(server, monkeypatch):
    monkeypatch.setattr(server.site.reader, "read_all", read := EndlessRead())
    yield read.running
    for cancelled in list(read.running):
        cancelled.set()


@contextmanager
def attaching(server):
    with connected(server) as line, line.unread_upload(PHOTO.read_bytes()):
        yield


@contextmanager
def opening(server):
    with connected(server) as line, line.unread_upload(VERSION_1.read_bytes(), "conversation"):
        yield


def calling_the_api(server):
    return unread_request(server, messages=[user(url_part("image_url", png()))])


@contextmanager
def calling_gradio(server):
    url = f"{server.url}gradio_api"
    (path,) = httpx.post(f"{url}/upload", files={"files": png()}, timeout=30).json()
    call = ask_message(server, "Hi", [{"path": path}])
    httpx.post(f"{url}/queue/join", content=json.dumps(call), timeout=30).raise_for_status()
    with httpx.stream("GET", f"{url}/queue/data?session_hash=mine", timeout=30):
        yield


@contextmanager
def running_a_preset(server):
    name = next(name for name, preset in server.site.presets.items() if preset.files)
    with connected(server) as line:
        line.send("preset", name=name)
        yield


CLIENTS = [attaching, opening, calling_the_api, calling_gradio]


@pytest.mark.parametrize("client", [*CLIENTS, running_a_preset])
def test_a_decode_is_cancelled_when_its_client_leaves(server, decodes, client):
    with client(server):
        eventually(lambda: decodes)
    eventually(lambda: not decodes)


def test_removing_an_attachment_or_stopping_cancels_its_second_decode(server, monkeypatch):
    with connected(server) as line:
        line.upload(PHOTO.read_bytes())
        line.ask("First")
        real, endless = server.site.reader.read_all, EndlessRead()
        reads = iter([real])  # the upload's. After it, the cache has lost everything
        monkeypatch.setattr(
            server.site.reader, "read_all", lambda *a, **k: next(reads, endless)(*a, **k)
        )
        line.upload(PHOTO.read_bytes())
        eventually(lambda: endless.running)
        line.send("detach", id=line.visit.draft[0].id)
        eventually(lambda: not endless.running)
        line.send("ask", text="Second")
        eventually(lambda: endless.running)
        line.send("stop")
        eventually(lambda: not endless.running)


def test_text_and_small_files_wait_for_no_large_decode(server, monkeypatch):
    started = []

    def endless(file, **_):
        started.append(file)
        while True:
            stop_if_cancelled()
            time.sleep(0.01)

    monkeypatch.setattr(recordings, "decode_recording", endless)
    monkeypatch.setattr(recordings, "SOUND_BYTES_PER_SECOND", 200_000_000)
    with ExitStack() as stack:
        for number in range(6):
            line = stack.enter_context(connected(server))
            stack.enter_context(line.unread_upload(wav(level=0.1 * number)))
        eventually(lambda: started)
        assert ask(client_of(server), timeout=30).choices
        assert stack.enter_context(connected(server)).upload(PHOTO.read_bytes()).is_success
        assert len(started) == 1


@pytest.fixture
def decoded(server, monkeypatch):
    """The recordings that get decoded, where a message has room for two of `wav`'s."""
    calls, decode = [], recordings.decode_recording
    monkeypatch.setattr(server.site.reader, "_message_bytes", 500_000)
    monkeypatch.setattr(
        recordings, "decode_recording", lambda *a, **k: calls.append(a) or decode(*a, **k)
    )
    return calls


def test_the_api_refuses_a_message_that_is_too_large_before_it_decodes_any_of_it(server, decoded):
    parts = [url_part("audio_url", wav(level=level)) for level in (0.11, 0.12, 0.13)]
    with pytest.raises(openai.BadRequestError, match="separate messages") as refusal:
        ask(client_of(server), user(*parts))
    assert (refusal.value.param, decoded) == ("messages[0].content[2]", [])


def test_the_page_refuses_the_attachment_that_is_too_much_before_it_decodes_it(server, decoded):
    with connected(server) as line:
        *taken, refused = (line.upload(wav(level=level)) for level in (0.21, 0.22, 0.23))
        assert all(reply.is_success for reply in taken)
        assert "separate messages" in refused.json()["detail"]
        assert len(decoded) == len(line.visit.draft) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("how", "number"), [("works", signal.SIGTERM), ("dies", None)])
def test_the_process_exits_without_waiting_for_decodes(how, number, tmp_path):
    command = ("-m", "tests.web.scripted", how, "decodes-for-ever")
    with (
        as_process(*command, env={**os.environ, "TMPDIR": str(tmp_path)}) as server,
        ExitStack() as stack,
    ):
        eventually(lambda: server.health() == 200)
        for client in CLIENTS:
            stack.enter_context(client(server))
        eventually(lambda: server.output().count("decoding") == len(CLIENTS))
        if number:
            server.process.send_signal(number)
        else:
            stack.enter_context(connected(server)).send("ask", text="Hello")
        assert server.process.wait(60) == (0 if number else 1)
        assert "Traceback" not in server.output(), server.output()
        assert not list(tmp_path.glob("omni-*"))
