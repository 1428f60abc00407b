"""Uploads, downloads and saves that are slow, or whose link dies."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from omni_demo.web import transport
from omni_demo.web.ui import routes
from tests.web.browser import PHOTO
from tests.web.line import connected
from tests.web.scripted import endless
from tests.web.servers import eventually, unread_post

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("route", ["attachments", "conversation"])
def test_an_upload_that_stops_coming_is_given_up_and_the_chat_goes_on(server, monkeypatch, route):
    monkeypatch.setattr(transport, "STALL_SECONDS", 1)
    with connected(server) as line, line.unread_upload(bytes(99), route, missing_bytes=1) as dead:
        assert dead.recv(12) == b"HTTP/1.1 408"
        assert not any(line.visit.folder.path.iterdir())
        monkeypatch.undo()
        assert line.upload(PHOTO.read_bytes()).status_code == 204


@pytest.mark.parametrize("route", ["upload", "queue/join"])
def test_a_gradio_request_that_stops_coming_is_given_up(server, monkeypatch, route):
    monkeypatch.setattr(transport, "STALL_SECONDS", 0.5)
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    with unread_post(server, f"gradio_api/{route}", b"--b\r\n", form, missing_bytes=1) as dead:
        assert dead.recv(12) == b"HTTP/1.1 408"


def test_a_page_that_has_reconnected_does_not_wait_for_its_dead_upload(server):
    with connected(server) as line, line.unread_upload(bytes(99), missing_bytes=1) as dead:
        eventually(lambda: line.visit.uploads.busy)
        with connected(server, line.key) as again:
            assert again.upload(PHOTO.read_bytes()).status_code == 204
        assert dead.recv(12) == b"HTTP/1.1 400"


def test_an_upload_that_outlives_its_socket_still_arrives(server):
    photo = PHOTO.read_bytes()
    with connected(server) as line, line.unread_upload(photo, missing_bytes=1) as slow:
        eventually(lambda: line.visit.uploads.busy)
        with connected(server, line.key):
            slow.sendall(photo[-1:])
            assert slow.recv(12) == b"HTTP/1.1 204"


def test_stop_does_not_wait_for_a_slow_save(server, engine, monkeypatch):
    begun, ready, write = threading.Event(), threading.Event(), routes.write_chat

    def write_slowly(*chat):
        begun.set()
        ready.wait(60)
        write(*chat)

    monkeypatch.setattr(routes, "write_chat", write_slowly)
    engine.script = endless
    with connected(server) as line, ThreadPoolExecutor() as thread:
        line.send("ask", text="Go on")
        line.wait_to_see("and on")
        saving = thread.submit(line.get, "conversation.zip")
        begun.wait(60)
        line.do("stop")
        assert not saving.done()
        ready.set()
        assert b"Go on" in saving.result().content
