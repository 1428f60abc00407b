"""Refusals, limits, failures, and clients that leave."""

import asyncio
import codecs
import json
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from openai.types import ErrorObject

from omni_demo.conversation import Notice, Text
from omni_demo.errors import BusyError, EngineError, InputError, TooLongError
from omni_demo.web import transport
from omni_demo.web.openai import endpoint, messages, schema
from tests.web.openai.calling import (
    SPOKEN,
    STREAMED,
    ask,
    b64,
    client_of,
    png,
    unread_request,
    url_part,
    user,
)
from tests.web.scripted import ScriptedEngine, endless, tone
from tests.web.servers import ask_message, eventually, in_thread

TOOL = {"type": "function", "function": {"name": "weather"}}
PICTURE = url_part("image_url", png())


def post(server, body):
    return httpx.post(f"{server.url}v1/chat/completions", content=body, timeout=60)


def refusal(response):
    return response.status_code, ErrorObject.model_validate(response.json()["error"])


@pytest.mark.parametrize(
    ("options", "param", "words"),
    [
        ({"n": 2}, "n", "not supported"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice", "cannot force"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice", "cannot force"),
        ({"function_call": TOOL["function"]}, "function_call", "cannot force"),
        ({"top_p": 1.5}, "top_p", "1"),
        ({"response_format": {"type": "json_object"}}, "response_format", "not supported"),
        ({"logprobs": True}, "logprobs", "not supported"),
        ({**SPOKEN, "audio": {"format": "mp3"}, "stream": True}, "audio.format", "pcm16"),
        ({**SPOKEN, "stop": "."}, "stop", "cannot cut speech"),
        ({"audio": {"format": "midi"}}, "audio.format", "'wav'"),
        ({"temperature": 3}, "temperature", "2"),
        ({"max_tokens": 0}, "max_tokens", "greater than 0"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "bard", "content": "Rain"}]}, "messages[0].role", "'user'"),
        ({"messages": [user({"type": "image_url"})]}, "messages[0].content[0]", "needs a value"),
        ({"messages": [{**user(PICTURE), "role": "system"}]}, "messages[0].content[0]", "user's"),
        ({"messages": [user(url_part("image_url", b""))]}, "messages[0].content[0]", "empty"),
        ({"messages": [user(url_part("video_url", b"Hi"))]}, "messages[0].content[0]", "known"),
        ({"messages": [user(" ")]}, "messages[0]", "empty"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, "messages", "empty"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "messages[0]", "user's turn"),
        ({"messages": [user("x" * 100_001), user("Hi")]}, "messages[0].content", "100,000"),
        (
            {"messages": [user(*[url_part("image_url", b"")] * 33)]},
            "messages[0].content",
            "limit is 32",
        ),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused_with_its_cause(server, options, param, words):
    status, error = refusal(post(server, json.dumps({"messages": [user("Hi")], **options})))
    assert (status, error.type, error.param) == (400, "invalid_request_error", param)
    assert words in error.message
    assert not server.engine.asked


@pytest.mark.parametrize("body", [b"", b"{'messages': []}", b"[]", b"\xff", b"[" * 100_000])
def test_a_body_that_is_no_json_object_gets_an_error_object(server, body):
    status, error = refusal(post(server, body))
    assert (status, error.message[:9]) == (400, "The body:")


def test_a_body_saved_with_a_byte_order_mark_is_read(server):
    assert post(
        server, codecs.BOM_UTF8 + json.dumps({"messages": [user("Hi")]}).encode()
    ).is_success


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "v1/embeddings", 404), ("GET", "v1", 404), ("GET", "v1/chat/completions", 405)],
)
def test_an_unknown_route_gets_an_error_object(server, method, path, status):
    got, error = refusal(httpx.request(method, server.url + path, timeout=60))
    assert got == status
    assert "POST /v1/chat/completions" in error.message


def test_no_url_is_fetched_and_no_path_is_opened(client, engine, tmp_path):
    path = tmp_path / "card.png"
    path.write_bytes(png())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for source in (f"http://127.0.0.1:{listener.getsockname()[1]}/a", path.as_uri(), str(path)):
            for part in (
                *({"type": k, k: {"url": source}} for k in ("image_url", "audio_url", "video_url")),
                {"type": "input_audio", "input_audio": {"data": source, "format": "wav"}},
                {"type": "file", "file": {"file_data": source}},
            ):
                with pytest.raises(openai.BadRequestError, match="fetches no URL"):
                    ask(client, user(part))
        assert select.select([listener], [], [], 0) == ([], [], [])
    assert not engine.asked


def test_a_large_body_is_refused_whether_or_not_it_gives_its_length(server, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_BODY_BYTES", 10_000)
    body = json.dumps({"messages": [user(b64(bytes(10_000)))]}).encode()
    for content in (body, iter([body[:8000], body[8000:]])):
        status, error = refusal(post(server, content))
        assert status == 413
        assert "10,000 bytes" in error.message


def test_a_conversation_is_bounded_in_values_in_text_and_in_decoded_media(server, monkeypatch):
    monkeypatch.setattr(messages, "MAX_DECODED_BYTES", 50_000)
    for body in (
        {"messages": [user("Hi")], "metadata": [0] * 2_000_001},
        {"messages": [user("x" * 100_000)] * 21},
        {"messages": [user(*"Hi" * 5001)]},
        {"messages": [user(PICTURE)] * 3},
    ):
        assert refusal(post(server, json.dumps(body)))[0] == 413


def test_a_conversation_is_bounded_in_messages(server):
    assert post(server, json.dumps({"messages": [user("Hi")] * 1000})).is_success
    status, error = refusal(post(server, json.dumps({"messages": [user("Hi")] * 1001})))
    assert (status, error.param) == (413, "messages")
    assert "past the limit of 1,000 messages" in error.message


@pytest.mark.parametrize("stream", [False, True])
def test_a_context_overflow_has_openais_code(client, engine, stream):
    engine.script = lambda: [TooLongError("It does not fit.")]
    with pytest.raises(openai.BadRequestError, match="It does not fit") as caught:
        ask(client, stream=stream)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


@pytest.mark.parametrize(
    ("key", "offer", "choice"),
    [("tools", TOOL, "tool_choice"), ("functions", TOOL["function"], "function_call")],
)
@pytest.mark.parametrize("freedom", [None, "auto", "none"])
def test_an_offer_of_tools_gets_a_plain_answer_and_a_notice(client, key, offer, choice, freedom):
    message = ask(client, **{key: [offer], choice: freedom}).choices[0].message
    assert (message.content, message.notices) == ("A short answer.", [schema.NO_TOOLS])


def test_a_conversation_in_which_another_model_called_tools_goes_on(client, engine):
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "a", **TOOL}]}
    result = {"role": "tool", "tool_call_id": "a", "content": "Rain"}
    message = ask(client, user("Weather?"), call, result).choices[0].message
    (turn,) = engine.asked[0][0].turns
    assert "".join(turn.parts) == "Weather?\n(A tool returned: Rain)"
    assert message.notices == [schema.PAST_CALLS]


@pytest.mark.slow
def test_uploads_that_stall_are_bounded_in_number_and_in_time(monkeypatch):
    monkeypatch.setattr(endpoint, "ARRIVING_AT_ONCE", 1)
    monkeypatch.setattr(transport, "STALL_SECONDS", 3)
    with in_thread() as server, client_of(server) as client:
        eventually(lambda: server.site.engines.status.state == "ready")
        with unread_request(server, missing_bytes=1) as stalled:
            with pytest.raises(openai.RateLimitError, match="Too many people"):
                ask(client)
            assert stalled.recv(12) == b"HTTP/1.1 408"
        assert ask(client).choices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("failure", "status"),
    [(InputError("No."), 400), (BusyError("No."), 429), (EngineError("No."), 503)],
)
def test_an_engines_refusal_sets_the_status(client, engine, stream, failure, status):
    engine.script = lambda: [0.01, failure]
    with pytest.raises(openai.APIStatusError) as caught:
        ask(client, stream=stream)
    assert (caught.value.status_code, caught.value.body["message"]) == (status, "No.")


def test_a_failure_in_mid_stream_is_an_error_event_that_quotes_nothing(client, engine, caplog):
    engine.script = lambda: [Notice("Left out."), Text("So far"), RuntimeError("a private prompt")]
    deltas = []
    with pytest.raises(openai.APIError, match=r"went wrong on the server \(RuntimeError\)"):
        for chunk in ask(client, stream=True):
            deltas.append(chunk.choices[0].delta)
    assert "".join(delta.content or "" for delta in deltas) == "So far"
    assert deltas[-1].notices == ["Left out."]
    with pytest.raises(openai.InternalServerError):
        ask(client)
    assert "RuntimeError" in caplog.text and "private" not in caplog.text


def test_a_loading_engine_and_a_dead_one_answer_503():
    engine, loaded = ScriptedEngine(), threading.Event()
    with in_thread(load=lambda progress: loaded.wait(60) and engine) as server:
        client = client_of(server)
        for call in (client.models.list, lambda: ask(client)):
            with pytest.raises(openai.InternalServerError, match=r"503.*still loading"):
                call()
        loaded.set()
        eventually(lambda: server.site.engines.status.state == "ready")
        assert ask(client).choices
        engine.failure = RuntimeError()
        with pytest.raises(openai.InternalServerError, match=r"503.*has stopped"):
            ask(client)


def test_a_server_that_is_stopped_says_so_to_every_client(monkeypatch, caplog):
    async def slow_to_stop(conversation, settings):
        server.engine.running += 1
        try:
            yield Text("So far")
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(0.3)

    with ThreadPoolExecutor() as threads, in_thread() as server:
        monkeypatch.setattr(server.engine, "answer", slow_to_stop)
        client = client_of(server)
        calls = [
            threads.submit(ask, client),
            threads.submit(lambda: list(ask(client, stream=True))),
        ]
        gradio = httpx.Client(base_url=f"{server.url}gradio_api", timeout=60)
        gradio.post("queue/join", json=ask_message(server, "Hello?", session="a"))
        results = gradio.send(gradio.build_request("GET", "queue/data?session_hash=a"), stream=True)
        eventually(lambda: server.engine.running == 3)
    for call in calls:
        with pytest.raises(openai.APIError, match="The server is shutting down"):
            call.result()
    assert b"The server is shutting down" in results.read()
    assert "Error" not in caplog.text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("script", [endless, lambda: [3600.0]])
def test_hanging_up_cancels_the_answer(server, engine, stream, script):
    engine.script = script
    with unread_request(server, stream=stream):
        eventually(lambda: engine.running == 1)
    eventually(lambda: engine.running == 0)


def test_a_reader_that_stalls_does_not_hold_the_engine(server, engine):
    engine.script = lambda: [tone(10)] * 15  # far more than the sockets hold
    with unread_request(server, stream=True, **STREAMED):
        eventually(lambda: engine.asked and engine.running == 0)


def test_a_reader_that_stays_stalled_is_dropped(server, engine, monkeypatch):
    monkeypatch.setattr(transport, "UNREAD_SECONDS", 0.5)
    engine.script = lambda: [*[tone(10)] * 15, 3600.0]
    with unread_request(server, stream=True, **STREAMED):
        eventually(lambda: engine.asked and engine.running == 0)


@pytest.mark.slow
def test_a_reader_of_two_kilobytes_a_second_gets_its_whole_answer(server, engine, monkeypatch):
    haste = 400
    monkeypatch.setattr(transport, "UNREAD_SECONDS", transport.UNREAD_SECONDS / haste)
    engine.script = lambda: [tone(1)] * 110  # more than the sockets hold
    body = {"messages": [user("Hi")], "stream": True, **STREAMED}
    with httpx.stream("POST", f"{server.url}v1/chat/completions", json=body, timeout=60) as stream:
        for text in stream.iter_lines():
            time.sleep(len(text) / 2000 / haste)
            if text == "data: [DONE]":
                break
    assert text == "data: [DONE]"


def test_the_official_client_gets_in_with_the_key_alone():
    with in_thread(api_key="sesame") as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        assert ask(client_of(server, "sesame")).choices
        with pytest.raises(openai.AuthenticationError):
            ask(client_of(server, "barley"))
