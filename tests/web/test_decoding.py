"""A long decode ends when its client leaves, and holds up nothing that needs no decoding."""

import json
import os
import signal
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from omni_demo.web.decoding import DECODES_AT_ONCE
from tests.web.browser import PHOTO
from tests.web.line import connected
from tests.web.openai.calling import ask, client_of, png, unread_request, url_part, user
from tests.web.scripted import EndlessRead
from tests.web.servers import as_process, eventually
from tests.web.test_saved import VERSION_1


@pytest.fixture
def decodes(server, monkeypatch):
    monkeypatch.setattr(server.site.reader, "read", read := EndlessRead())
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
    call = {"session_hash": "mine", "data": ["Hi", [{"path": path}]]}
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
        real, endless = server.site.reader.read, EndlessRead()
        reads = iter([real])  # the upload's. After it, the cache has lost everything
        monkeypatch.setattr(
            server.site.reader, "read", lambda *file, **stop: next(reads, endless)(*file, **stop)
        )
        line.upload(PHOTO.read_bytes())
        eventually(lambda: endless.running)
        line.send("detach", id=line.chat.draft[0].id)
        eventually(lambda: not endless.running)
        line.send("ask", text="Second")
        eventually(lambda: endless.running)
        line.send("stop")
        eventually(lambda: not endless.running)


def test_questions_in_text_alone_wait_for_no_decode(server, decodes):
    with ExitStack() as stack:
        for _ in range(DECODES_AT_ONCE):
            stack.enter_context(attaching(server))
        eventually(lambda: len(decodes) == DECODES_AT_ONCE)
        assert ask(client_of(server), timeout=30).choices
        stack.enter_context(connected(server)).ask("Hello")


@pytest.mark.parametrize(
    ("how", "number"), [("works", signal.SIGINT), ("works", signal.SIGTERM), ("dies", None)]
)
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
