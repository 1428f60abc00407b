import errno
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Answer, Text
from omni_demo.media import Limits
from omni_demo.web import site
from omni_demo.web.folders import ServerFolder
from omni_demo.web.host import NOT_LOADED, EngineHost
from omni_demo.web.ui import exchanges
from tests.web.browser import PHOTO, VOICE, visiting
from tests.web.line import connected, give_up_on
from tests.web.relay import relayed
from tests.web.scripted import PROFILE, brief, endless
from tests.web.servers import ROOT, eventually, in_thread, scripted_process

pytestmark = pytest.mark.slow


@contextmanager
def handling_hang_ups(handler):
    """A new process inherits this, as from `nohup`."""
    before = signal.signal(signal.SIGHUP, handler)
    yield
    signal.signal(signal.SIGHUP, before)


def files_of(line):
    return [path for path in line.visit.folder.path.rglob("*") if path.is_file()]


def test_an_answer_that_crashes_fails_alone_and_its_prompt_stays_out_of_the_log(
    server, engine, caplog
):
    engine.script = lambda: [Text("Half"), MemoryError("while reading 'my secret'".upper())]
    with connected(server) as line:
        line.ask("Hello")
        (exchange,) = line.exchanges
        assert (exchange.answer.text, exchange.interrupted) == ("Half", True)
        assert "MemoryError" in exchange.error
        assert "MemoryError" in caplog.text
        assert "MY SECRET" not in caplog.text + exchange.error
        engine.script = brief
        line.ask("Again")
        assert line.exchanges[-1].answer.text == "A short answer."


def test_a_full_disk_says_what_to_do_and_keeps_the_text(server, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Answer, "save_speech", full)
    with connected(server) as line:
        line.ask("Hello")
        (exchange,) = line.exchanges
    assert "disk is full" in exchange.error
    assert (exchange.answer.text, exchange.interrupted) == ("A short answer.", False)


@pytest.mark.parametrize(
    ("event", "data"),
    [("ask", {"text": 1}), ("edit", {"number": "one"}), ("stop", {"unheard": 1}), ("preset", {})],
)
def test_a_malformed_event_gets_an_error_and_the_chat_goes_on(server, event, data):
    with connected(server) as line:
        line.send(event, **data)
        assert "cannot be used" in line.wait_for("error")["text"]
        line.ask("Hello")
        eventually(lambda: line.speech)


def test_input_past_a_limit_is_refused_by_name_and_leaves_nothing_on_disk():
    size = PHOTO.stat().st_size
    limits = Limits(file_bytes=size * 2, files_per_turn=1, characters_per_turn=5)
    with (
        in_thread(profile=PROFILE.model_copy(update={"limits": limits})) as server,
        connected(server) as line,
    ):
        for content in (bytes(size * 3), iter([bytes(size)] * 3)):  # with a length, and without
            assert "big.mov is larger than the limit" in line.upload(content, "big.mov").text
        assert "odd.mov" in line.upload(b"unreadable", "odd.mov").text
        assert files_of(line) == []
        assert line.upload(PHOTO.read_bytes()).status_code == 204
        assert "the limit is 1" in line.upload(PHOTO.read_bytes()).text
        line.send("ask", text="Too long")
        assert line.wait_for("hand_back")["text"] == "Too long"
        assert "the limit is 5" in line.wait_for("error")["text"]
        assert len(line.visit.draft) == 1
        for _ in range(6):
            line.ask("Hello")
            refusal = line.upload(PHOTO.read_bytes()).text
        assert "this chat's files are past the limit" in refusal


@pytest.mark.parametrize(("bound", "value"), [("MAX_EXCHANGES", 1), ("MAX_CHARACTERS", 20)])
def test_a_conversation_is_bounded(server, monkeypatch, bound, value):
    monkeypatch.setattr(exchanges, bound, value)
    with connected(server) as line:
        line.ask("First")
        line.send("ask", text="Second")
        assert f"is full: the limit is {value} " in line.wait_for("error")["text"]
        assert len(line.exchanges) == 1


def test_the_decoded_media_of_a_conversation_are_bounded(server, monkeypatch):
    with connected(server) as line:
        line.upload(PHOTO.read_bytes())
        monkeypatch.setattr(exchanges, "MAX_DECODED_BYTES", line.visit.draft[0].decoded_bytes)
        line.ask("First")
        assert "GB of decoded media" in line.upload(PHOTO.read_bytes()).json()["detail"]


@pytest.mark.parametrize("script", [brief, endless])
def test_a_new_chat_deletes_the_uploads_and_answers_of_the_old(server, engine, script):
    engine.script = script
    with connected(server) as line:
        line.upload(PHOTO.read_bytes())
        line.send("ask", text="Hello")
        line.wait_to_see('class="answer" dir="auto"><p>')
        assert files_of(line)
        line.do("clear")
        eventually(lambda: not any(line.visit.folder.path.iterdir()), 5)


def test_a_chat_expires_from_disk_once_its_page_has_gone(monkeypatch):
    monkeypatch.setattr(site, "KEEP_SECONDS", 0.2)
    with in_thread() as server, connected(server) as staying:
        staying.ask("Hello")
        with connected(server) as leaving:
            leaving.upload(PHOTO.read_bytes())
            leaving.ask("Hello")
            folder = leaving.visit.folder.path
        eventually(lambda: not folder.exists())
        assert list(server.site.visits) == [staying.key]
        assert files_of(staying)


def test_a_page_that_wakes_to_an_expired_chat_refills_its_box_or_else_says_so(browser, monkeypatch):
    def sleep_for_an_hour():
        far.relay.stall()
        give_up_on(server, *server.site.visits.values())
        eventually(lambda: not server.site.visits)
        far.relay.forget()
        far.relay.resume()
        far.relay.reset_forgotten()

    monkeypatch.setattr(site, "KEEP_SECONDS", 0.2)
    with in_thread() as server, relayed(server) as far, visiting(browser, far.url) as visitor:
        visitor.attach(PHOTO)
        visitor.tab.reload()  # after which the page no longer holds the photo
        expect(visitor.chips).to_have_count(1)
        visitor.attach(VOICE)
        expect(visitor.page.locator("#uploads .chip")).to_have_count(0)
        sleep_for_an_hour()
        expect(visitor.errors).to_contain_text("Attach the missing ones again", timeout=60_000)
        expect(visitor.chips).to_have_text([re.compile(VOICE.name)])
        visitor.ask("Hello")
        assert [media.name for media in server.engine.asked[-1][0].turns[0].media] == [VOICE.name]


def test_health_answers_head_as_it_answers_get(server):
    eventually(lambda: httpx.get(f"{server.url}health").status_code == 200)
    response = httpx.head(f"{server.url}health")
    assert (response.status_code, response.content) == (200, b"")


def test_a_crowd_displaces_closed_chats_and_never_open_ones(monkeypatch):
    monkeypatch.setattr(site, "MAX_CHATS", 1)
    with in_thread() as server:
        with connected(server):
            assert "Too many people" in httpx.post(f"{server.url}visit").json()["detail"]
        with connected(server) as line:
            assert list(server.site.visits) == [line.key]


def test_when_the_engine_dies_everybody_is_told_and_the_process_fails(browser):
    with (
        scripted_process("dies") as server,
        visiting(browser, server.url) as onlooker,
        connected(server) as asker,
    ):
        asker.send("ask", text="Hello")
        assert "stopped" in asker.wait_for("error")["text"]
        assert httpx.get(f"{server.url}health").status_code == 503
        assert server.process.wait(30) == 1
        expect(onlooker.page.locator("#status")).to_contain_text("The model has stopped")
        assert "engine closed" in server.output()


def test_a_failed_load_is_told_with_its_cause_in_the_log_alone_and_the_process_fails():
    with scripted_process("fails-to-load") as server, connected(server) as line:
        assert line.wait_for("status", state="failed")["text"] == NOT_LOADED
        assert httpx.get(f"{server.url}v1/models").json()["error"]["message"] == NOT_LOADED
        assert server.health() == httpx.head(f"{server.url}health").status_code == 503
        assert server.process.wait(30) == 1
        assert "/home/ada/model is damaged" in server.output()
        assert "Traceback" not in server.output()


@pytest.mark.parametrize(
    ("how", "number"),
    [("works", signal.SIGHUP), ("works", signal.SIGTERM), ("never-loads", signal.SIGINT)],
)
def test_a_signal_ends_the_process_cleanly_but_no_hang_up_under_nohup(how, number, tmp_path):
    nohup = number != signal.SIGHUP
    with (
        handling_hang_ups(signal.SIG_IGN if nohup else signal.SIG_DFL),
        scripted_process(how, env={**os.environ, "TMPDIR": str(tmp_path)}) as server,
        connected(server) as line,
    ):
        line.upload(PHOTO.read_bytes())
        line.send("ask", text="Hello")
        line.wait_to_see("Hello")
        if nohup:
            server.process.send_signal(signal.SIGHUP)
            time.sleep(0.5)
        assert line.upload(PHOTO.read_bytes()).is_success
        assert list(tmp_path.glob("omni-*"))
        server.process.send_signal(number)
        assert server.process.wait(30) == 0
        assert server.output().splitlines()[1:] == (["engine closed"] if how == "works" else [])
        assert not list(tmp_path.glob("omni-*"))


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        ("Loading /home/ada/my models/one", "Loading …"),
        ("Loading ../one", "Loading …"),
        (r"Converting C:\Users\Ada L\one for this CPU", "Converting …"),
        ("No answer from http://gpu.internal:8000/v1.", "No answer from …"),
        ("Downloading owner/model-0.5B", "Downloading owner/model-0.5B"),
    ],
)
def test_the_steps_of_loading_show_visitors_no_path(step, shown):
    engines = EngineHost(load=None)
    engines._report(step, None)
    assert engines.status.text == shown


def test_the_next_start_removes_a_killed_servers_files_and_no_live_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (mine := tmp_path / "omni-demo" / "files").mkdir(parents=True)
    code = "from omni_demo.web.folders import *; f = ServerFolder(); print(f.path); input()"
    command, pipes = [sys.executable, "-uc", code], {"stdin": PIPE, "stdout": PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as other:
        theirs = Path(other.stdout.readline().strip())
        ServerFolder().delete()
        assert theirs.is_dir()
        other.kill()
    assert theirs.is_dir()
    folder = ServerFolder()
    assert set(tmp_path.iterdir()) == {folder.path, mine.parent}
    folder.delete()
    assert list(tmp_path.iterdir()) == [mine.parent]


def test_a_temp_disk_with_no_room_at_the_start_gives_one_line(tmp_path):
    command = 'ulimit -f 0; exec "$0" app.py --model=cpu --port=0'
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    run = subprocess.run(
        ["sh", "-c", command, sys.executable], cwd=ROOT, env=env, capture_output=True, text=True
    )
    (line,) = run.stderr.splitlines()
    assert (run.returncode, list(tmp_path.iterdir())) == (1, [])
    assert f"temporary files in {tmp_path}" in line and "set TMPDIR" in line


def test_a_port_in_use_is_named_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "app.py", "--model=cpu", f"--port={port}"]
        run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 2
    assert str(port) in line and "--port" in line


def test_only_a_demo_imports_gradio_and_it_imports_no_torch_or_vllm():
    code = (
        "import sys, omni_demo, omni_demo.cli; omni_demo.mount; assert 'gradio' not in sys.modules;"
        "import app, gradio; assert isinstance(app.demo, gradio.Blocks);"
        "from omni_demo import turns; turns.TurnTaker(turns.BySpeech(), 16000, None, 0);"
        "assert not {'torch', 'vllm'} & sys.modules.keys()"
    )
    env = {**os.environ, "OMNI_MODEL": "cpu"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, check=True)


@pytest.mark.parametrize("edit", [None, "Reworded"])
def test_a_retry_stopped_before_its_first_word_keeps_the_old_answers(server, engine, edit):
    with connected(server) as line:
        line.ask("First")
        line.ask("Second")
        before = list(line.exchanges)
        engine.script = lambda: [600.0]
        line.send("edit", number=before[0].number, text=edit or "First")
        eventually(lambda: engine.running)
        line.send("stop")
        if edit:
            line.wait_for("hand_back", text=edit)
        eventually(lambda: not line.visit.chat.busy)
        assert line.exchanges == before


def test_a_question_that_waits_as_the_engine_dies_is_handed_back():
    with in_thread() as server, connected(server) as line:
        server.engine.script = lambda: [600.0]
        line.send("ask", text="Keep this")
        eventually(lambda: server.engine.running)
        server.engine.failure = RuntimeError()
        assert line.wait_for("hand_back")["text"] == "Keep this"
