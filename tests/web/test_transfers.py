"""Uploads, downloads and saves that are slow, or whose link dies."""

import threading
import time

import pytest
from playwright.sync_api import expect

from omni_demo.web import downloads, transport
from tests.web.browser import PHOTO, VIDEO, hurried, visiting
from tests.web.line import connected
from tests.web.relay import relayed
from tests.web.scripted import EndlessRead, endless
from tests.web.servers import eventually, unread_post
from tests.web.test_link import SOONER_THAN_A_PING_SECONDS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("route", ["attachments", "conversation"])
def test_an_upload_that_stops_coming_is_given_up_and_the_chat_goes_on(server, monkeypatch, route):
    monkeypatch.setattr(transport, "STALL_SECONDS", 1)
    with connected(server) as line, line.unread_upload(bytes(99), route, missing_bytes=1) as dead:
        assert dead.recv(12) == b"HTTP/1.1 400"
        assert not any(line.chat.folder.path.iterdir())
        monkeypatch.undo()
        assert line.upload(PHOTO.read_bytes()).status_code == 204


@pytest.mark.parametrize("route", ["upload", "queue/join"])
def test_a_gradio_request_that_stops_coming_is_given_up(server, monkeypatch, route):
    monkeypatch.setattr(transport, "STALL_SECONDS", 0.5)
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    with unread_post(server, f"gradio_api/{route}", b"--b\r\n", form, missing_bytes=1) as dead:
        assert dead.recv(12) == b"HTTP/1.1 400"


def test_a_page_that_has_reconnected_does_not_wait_for_its_dead_upload(server):
    with connected(server) as line, line.unread_upload(bytes(99), missing_bytes=1) as dead:
        eventually(lambda: line.chat.uploads.busy)
        with connected(server, line.key) as again:
            assert again.upload(PHOTO.read_bytes()).status_code == 204
        assert dead.recv(12) == b"HTTP/1.1 400"


def test_an_upload_that_outlives_its_socket_still_arrives(server):
    photo = PHOTO.read_bytes()
    with connected(server) as line, line.unread_upload(photo, missing_bytes=1) as slow:
        eventually(lambda: line.chat.uploads.busy)
        with connected(server, line.key):
            slow.sendall(photo[-1:])
            assert slow.recv(12) == b"HTTP/1.1 204"


def test_the_page_gives_up_a_dead_upload_and_can_attach_and_send(browser, server, monkeypatch):
    with relayed(server) as far, hurried(browser, far.url) as visitor:
        monkeypatch.setattr(server.site.reader, "read_all", read := EndlessRead())
        visitor.choose("Attach files", PHOTO)
        eventually(lambda: read.running)
        far.relay.forget()
        monkeypatch.undo()
        visitor.lose_patience()
        expect(visitor.errors).to_contain_text("sign.jpg could not be uploaded", timeout=60_000)
        far.relay.reset_forgotten()
        visitor.ask("What is this?", PHOTO)
        eventually(lambda: not read.running)


def test_the_pages_own_download_excuses_late_receipts_until_it_has_come(browser, server, engine):
    engine.script = endless
    with relayed(server) as far, visiting(browser, far.url) as visitor:
        visitor.attach(VIDEO)
        expect(visitor.page.locator("#draft video[src^=blob]")).to_be_visible()
        held = []
        visitor.page.route("**/video.mp4", lambda route: held.append(route))
        visitor.send("Go on")
        eventually(lambda: visitor.page.wait_for_timeout(20) or held)
        visitor.wait_for_sound()
        far.relay.down = False  # as when the clip fills the link
        time.sleep(3)
        assert engine.running == 1
        far.relay.resume()
        held[0].continue_()
        expect(visitor.page.locator(".question video[src^=blob]")).to_be_visible()
        far.relay.down = False
        eventually(lambda: engine.running == 0, SOONER_THAN_A_PING_SECONDS)


@pytest.fixture
def disk_ready(monkeypatch):
    ready, write = threading.Event(), downloads.write_chat
    monkeypatch.setattr(downloads, "write_chat", lambda *chat: ready.wait(60) and write(*chat))
    yield ready
    ready.set()


def test_stop_does_not_wait_for_a_slow_save(server, engine, disk_ready):
    engine.script = endless
    with connected(server) as line:
        line.send("ask", text="Go on")
        line.wait_for("reply")
        line.send("save")
        line.send("save")
        assert line.wait_for("error")["text"] == downloads.STILL_SAVING
        line.send("stop")
        line.wait_for("busy", busy=False)
        disk_ready.set()
        assert b"Go on" in line.get(line.wait_for("download")["url"]).content


def test_a_save_that_loses_its_connection_says_so(server, disk_ready):
    with connected(server) as line:
        line.send("save")
        line.ask("Hello")
    with connected(server, line.key) as again:
        assert again.wait_for("error")["text"] == downloads.NOT_SAVED
