"""The endpoint, through the real gradio_client."""

import shutil
from concurrent.futures import CancelledError

import httpx
import pytest
import soundfile
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError, AuthenticationError

from omni_demo.conversation import Notice, Text
from omni_demo.media import Limits
from omni_demo.web import ask, gradio_files
from tests.web.browser import PHOTO, VIDEO, VOICE
from tests.web.line import connected
from tests.web.scripted import PROFILE, SPEECH_RATE, brief, endless
from tests.web.servers import ROOT, ask_message, eventually, in_thread

AUTH, KEY = ("ada", "pass:wörd"), "sk-secret"


@pytest.fixture(scope="module")
def shared_server():
    """One with no chats, whose files are all the endpoint's."""
    with in_thread() as server:
        yield server


@pytest.fixture
def connect(tmp_path):
    def connect(server, **options):
        options = {"download_files": tmp_path, "httpx_kwargs": {"timeout": 60}, **options}
        return Client(server.url, verbose=False, analytics_enabled=False, **options)

    return connect


@pytest.fixture
def client(connect, server):
    return connect(server)


def kept(server):
    return list(server.site.files.path.iterdir())


def join(server, *data):
    call = ask_message(server, *data)
    return httpx.post(f"{server.url}gradio_api/queue/join", json=call, timeout=30)


def test_text_and_files_get_text_a_wav_and_notices_and_nothing_stays(client, server, tmp_path):
    server.engine.script = lambda: [Notice("A notice."), *brief()]
    odd = shutil.copy(PHOTO, tmp_path / "фото 1")
    files = [handle_file(path) for path in (odd, VIDEO, VOICE)]
    text, wav, notices = client.predict("What are these?", files, voice="Bo", api_name="/ask")
    assert (text, notices[-1]) == ("A short answer.", "A notice.")
    assert (soundfile.info(wav).samplerate, soundfile.info(wav).duration) == (SPEECH_RATE, 0.2)
    conversation, settings = server.engine.asked[-1]
    (turn,) = conversation.turns
    assert [media.name for media in turn.media] == ["фото 1", VIDEO.name, VOICE.name]
    assert turn.media[0].digest == server.site.reader.read(PHOTO).digest
    assert (turn.text, settings.voice) == ("What are these?", "Bo")
    eventually(lambda: not kept(server))
    assert client.predict("Hello", speak=False, max_tokens=5)[:2] == ("A short answer.", None)
    assert server.engine.asked[-1][1].max_tokens == 5


def test_an_answer_that_was_cut_at_its_length_says_so_here_and_in_the_page(client, server):
    assert client.predict("Count")[2] == []
    server.engine.finish = "length"
    (notice,) = client.predict("Count")[2]
    assert "length limit" in notice
    with connected(server) as line:
        line.send("ask", text="Count")
        line.wait_to_see("length limit")
    server.site.visits.pop(line.key).folder.delete()


def test_ask_is_the_only_endpoint(client):
    api = client.view_api(all_endpoints=True, print_info=False, return_format="dict")
    assert (list(api["named_endpoints"]), api["unnamed_endpoints"]) == (["/ask"], {})
    assert "question, files, voice, speak, max_tokens" in str(client)


def test_no_server_path_or_url_can_be_named_as_a_file(client, server):
    private = shutil.copy(PHOTO, server.site.files.path.parent / "private.jpg")
    for file in ({"path": str(private)}, handle_file(f"{server.url}page/icon.svg")):
        with pytest.raises(AppError, match="opens no path and fetches no URL"):
            client.predict("Hello", [file])
    assert server.engine.asked == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "The message is empty"),
        ({"question": "Hi", "files": [str(PHOTO)]}, "files.0: "),
        ({"question": "Hi", "max_tokens": "many"}, "max_tokens: "),
        ({"files": [handle_file(ROOT / "tests/web/conversation-1.zip")]}, "conversation-1.zip: "),
    ],
)
def test_bad_input_is_refused_with_its_cause(client, server, arguments, message):
    with pytest.raises(AppError, match=message):
        client.predict(**arguments)
    eventually(lambda: not kept(server))


def test_a_crash_is_told_without_its_message(client, engine, caplog):
    engine.script = lambda: [RuntimeError("my secret".upper())]
    with pytest.raises(AppError, match="RuntimeError") as raised:
        client.predict("Hello")
    assert "MY SECRET" not in caplog.text + str(raised.value)


@pytest.mark.slow
def test_the_limits_hold(connect):
    limits = Limits(file_bytes=PHOTO.stat().st_size, files_per_turn=1, characters_per_turn=5)
    with in_thread(profile=PROFILE.model_copy(update={"limits": limits})) as server:
        client = connect(server)
        assert client.predict("Hello", [handle_file(PHOTO)])[0] == "A short answer."
        with pytest.raises(AppError, match="the limit is 5"):
            client.predict("Too long")
        with pytest.raises(AppError, match="the limit is 1"):
            client.predict("Hello", [handle_file(PHOTO)] * 2)
        assert client.config["max_file_size"] == limits.file_bytes  # the client checks it first
        for cause, request in [
            ("larger than the limit", {"files": {"files": bytes(limits.file_bytes + 200_000)}}),
            ("exceeded maximum", {"files": {"files": bytes(limits.file_bytes + 1)}}),
            ("Too many fields", {"files": {"files": b"1"}, "data": {"a": "1"}}),
            ("Too many files", {"files": [("files", b"1"), ("files", b"2")]}),
            ("not a multipart form", {"content": b"1"}),
        ]:
            assert cause in httpx.post(f"{server.url}gradio_api/upload", **request).text
        assert "larger than the limit" in join(server, "x" * 2_000_000).text
        server.site.disk.limit_bytes = 100
        with pytest.raises(AppError, match="files together are at the limit"):
            client.predict("Hello")
        eventually(lambda: not kept(server))


def test_speech_is_given_once_and_what_nobody_collects_expires(connect, server, monkeypatch):
    client = connect(server, download_files=False)
    url = f"{server.url}gradio_api/file={client.predict('Hello')[1]['path']}"
    assert httpx.get(url).status_code == 404
    assert httpx.get(url, cookies=client.cookies).status_code == 200
    eventually(lambda: not kept(server))
    assert httpx.get(url, cookies=client.cookies).status_code == 404
    monkeypatch.setattr(gradio_files, "KEEP_SECONDS", 0.5)
    assert client.predict("Hello")[1]
    httpx.post(f"{server.url}gradio_api/upload", files={"files": b"1"}).raise_for_status()
    eventually(lambda: not kept(server))


def test_cancelling_frees_that_answer_and_no_other(client, engine):
    engine.script = endless
    first, second = client.submit("One"), client.submit("Two")
    eventually(lambda: engine.running == 2)
    first.cancel()
    with pytest.raises((CancelledError, AppError)):
        first.result(30)
    eventually(lambda: engine.running == 1)
    engine.script = lambda: [Text("Three")]
    assert client.predict("Three")[0] == "Three"
    assert (engine.running, second.done()) == (1, False)
    second.cancel()
    eventually(lambda: engine.running == 0)


def test_a_client_that_leaves_frees_its_answer(server, engine):
    engine.script = endless
    join(server, "Go on")
    with httpx.stream("GET", f"{server.url}gradio_api/queue/data?session_hash=mine"):
        eventually(lambda: engine.running)
    eventually(lambda: not engine.running, 9)  # sooner than the next heartbeat


def test_calls_past_the_bound_are_refused(client, engine, monkeypatch):
    monkeypatch.setattr(ask, "MAX_CALLS", 0)
    with pytest.raises(AppError, match="Too many calls"):
        client.predict("Hello")
    assert engine.asked == []


@pytest.mark.parametrize("locks", [{"api_key": KEY}, {"auth": AUTH, "api_key": KEY}])
@pytest.mark.slow
def test_the_sign_in_and_the_key_each_admit_a_client(connect, locks):
    ways = {"auth": {"auth": AUTH}, "api_key": {"headers": {"Authorization": f"Bearer {KEY}"}}}
    with in_thread(**locks) as server:
        for lock in locks:
            _, wav, _ = connect(server, **ways[lock]).predict("Hello", [handle_file(PHOTO)])
            assert soundfile.info(wav).duration == 0.2
        with pytest.raises(ValueError, match=r"credentials|API key"):
            connect(server, headers={"Authorization": "Bearer wrong"})
        if "auth" in locks:
            with pytest.raises(AuthenticationError):
                connect(server, auth=(AUTH[0], "wrong"))


def test_a_text_file_is_taken(client, server, tmp_path):
    (tmp_path / "notes.txt").write_text("Deposit: £1340", "utf-16")
    client.predict("How much?", [handle_file(tmp_path / "notes.txt")], api_name="/ask")
    assert server.engine.asked[-1][0].turns[0].media[0].text == "Deposit: £1340"
