"""Whatever the server does, the visitor gets a plain message and the front lives on."""

import asyncio
import socket
import ssl
import subprocess
import threading

import pytest

from omni_demo.conversation import Settings, Text
from omni_demo.engines.loading import load_engine
from omni_demo.errors import BusyError, EngineError, InputError
from tests.engines.remote.servers import (
    HELLO,
    delta,
    events_of,
    front,
    other_server,
    profile_for,
    refusal,
    stream,
    text_of,
)
from tests.web.scripted import ScriptedEngine
from tests.web.servers import eventually, in_thread


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ([InputError("Too blurred.")], InputError, "refused this: Too blurred."),
        ([BusyError("Full.")], BusyError, "busy: Full."),
        ([Text("So"), InputError("Too long.")], InputError, "Too long."),
        ([Text("So"), EngineError("Out of memory.")], EngineError, "failed: Out of memory."),
    ],
)
async def test_our_servers_failure_reaches_the_visitor_and_the_next_answer_works(
    ours, script, kind, words
):
    with front(ours.url) as engine:
        ours.engine.script = lambda: script
        with pytest.raises(kind, match=words):
            await events_of(engine)
        ours.engine.reset()
        assert text_of(await events_of(engine)) == "A short answer."
        assert engine.failure is None


@pytest.mark.parametrize("script", [[3600.0], [Text("So"), 3600.0]])
async def test_a_silent_server_times_out_and_its_answer_is_cancelled(ours, script):
    ours.engine.script = lambda: script
    with (
        front(ours.url, silence_seconds=1) as engine,
        pytest.raises(EngineError, match="did not answer in time"),
    ):
        await events_of(engine)
    eventually(lambda: ours.engine.running == 0)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (stream(delta(content="So"), "[DONE]"), "broke before the answer was finished"),
        (stream(delta(content="So")), "broke before the answer was finished"),
        (stream(delta("abort")), "ended the answer early"),
        (stream(delta(content="UklGRg==") | {"modality": "audio"}), "cannot be read as WAV"),
        (stream("{not json"), "does not answer as OpenAI's API does"),
        (stream(delta(audio={"data": "AA=="})), "does not answer as OpenAI's API does"),
        ((200, "text/html", "<h1>Welcome</h1>"), "does not answer as OpenAI's API does"),
        ((404, "text/html", "<h1>Nothing</h1>"), "Check the profile's url. It said: 404"),
        ((502, "text/html", "<h1>Oops</h1>"), "cannot answer now: 502 Bad Gateway"),
        (refusal(500, "Line one\n" * 1000), r"^[^\n]{100,500}$"),
    ],
)
async def test_a_response_that_is_no_answer_becomes_a_plain_message(other, response, words):
    other.respond = lambda request: response
    with front(other.url) as engine, pytest.raises(EngineError, match=words):
        await events_of(engine)


async def test_a_stream_that_is_cut_keeps_the_text_that_came(other):
    other.respond, other.missing_bytes = lambda request: stream(delta(content="So")), 100
    with front(other.url) as engine:
        events = engine.answer(HELLO, Settings())
        assert await anext(events) == Text("So")
        with pytest.raises(EngineError, match="broke before the answer was finished"):
            await anext(events)


async def test_a_model_that_the_server_lacks_is_named_with_the_choice(other):
    with (
        front(other.url, model="org/other") as engine,
        pytest.raises(EngineError, match=r"no org/other.*one of: org/model"),
    ):
        await events_of(engine)


async def test_a_server_that_is_off_does_not_stop_the_front_from_starting():
    steps = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        profile = profile_for(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        engine = load_engine(profile, lambda step, share: steps.append(step))
        with pytest.raises(EngineError, match="cannot be reached"):
            await events_of(engine)
    engine.close()
    assert "cannot be reached" in steps[-1]


async def test_a_server_that_is_still_loading_says_so_and_brings_its_voices_later():
    loaded = threading.Event()
    with (
        in_thread(load=lambda progress: loaded.wait(60) and ScriptedEngine()) as server,
        front(server.url) as engine,
    ):
        with pytest.raises(EngineError, match="still loading"):
            await events_of(engine)
        assert engine.abilities.voices == ()
        loaded.set()
        eventually(lambda: server.site.engines.status.state == "ready")
        assert (await events_of(engine))[-1].timings.first_sound_s is not None
        assert engine.abilities.voices == ("Ada", "Bo")


async def test_the_key_comes_from_the_variable_that_the_profile_names(monkeypatch):
    monkeypatch.setenv("RIGHT", "sesame\n")
    monkeypatch.setenv("WRONG", "barley")
    monkeypatch.delenv("UNSET", raising=False)
    with in_thread(api_key="sesame") as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        with front(server.url, api_key_variable="RIGHT") as engine:
            assert text_of(await events_of(engine)) == "A short answer."
        with (
            front(server.url, api_key_variable="WRONG") as engine,
            pytest.raises(EngineError, match="refused this app's key"),
        ):
            await events_of(engine)
        with pytest.raises(InputError, match="api_key_variable: no environment variable"):
            front(server.url, api_key_variable="UNSET")


async def test_an_untrusted_certificate_is_named_and_the_advice_works(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=far -keyout key.pem -out cert.pem "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    await asyncio.to_thread(subprocess.check_call, command.split(), cwd=tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with other_server(tls) as server:
        with front(server.url) as engine, pytest.raises(EngineError, match="SSL_CERT_FILE"):
            await events_of(engine)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        with front(server.url) as engine:
            assert text_of(await events_of(engine)) == "Hi."
