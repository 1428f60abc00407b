"""Bad events, bounds, and who gets in."""

import asyncio
import json
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest
from websockets.exceptions import ConnectionClosedError, ConnectionClosedOK, InvalidStatus

from omni_demo.errors import BusyError
from omni_demo.web.openai.realtime import inbox, input_buffer, items, route
from omni_demo.web.openai.realtime.outbox import MAX_UNSENT_BYTES, Outbox
from tests.web.browser import VOICE, new_tab
from tests.web.openai.calling import b64
from tests.web.openai.realtime.talking import (
    address_of,
    checked,
    message,
    picture,
    silence,
    talking,
    words_of,
)
from tests.web.scripted import brief, endless
from tests.web.servers import eventually, in_thread

KEY = "sesame"
CREATE, TRUNCATE = "conversation.item.create", "conversation.item.truncate"


def of_input(**fields):
    return {"session": {"audio": {"input": fields}}}


def item(*content, role="user", **fields):
    return {"item": message(role, *content, **fields)}


BAD_EVENTS = [
    ("response.audio.delta", {}, "type"),
    ("session.update", {}, "session"),
    ("session.update", {"session": {"type": "transcription"}}, "session.type"),
    ("session.update", {"session": {"max_output_tokens": 0}}, "session.max_output_tokens"),
    ("session.update", {"session": {"instructions": "x" * 100_001}}, "session.instructions"),
    ("session.update", {"session": {"voice": "ash"}}, "session.voice"),
    ("session.update", {"session": {"tool_choice": "required"}}, "session.tool_choice"),
    (
        "session.update",
        {"session": {"instructions": "Lost.", "audio": {"output": {"voice": "nobody"}}}},
        "session.audio.output.voice",
    ),
    (
        "session.update",
        of_input(format={"type": "audio/pcm", "rate": 16000}),
        "session.audio.input.format.rate",
    ),
    (
        "session.update",
        of_input(turn_detection={"type": "psychic"}),
        "session.audio.input.turn_detection",
    ),
    ("input_audio_buffer.append", {"audio": "not base64 é"}, "audio"),
    ("input_audio_buffer.append", {"audio": 5}, "audio"),
    ("input_audio_buffer.commit", {}, None),
    (CREATE, {"item": {"type": "function_call_output", "output": ""}}, "item.type"),
    (CREATE, {"item": {"role": "user"}}, "item.content"),
    (CREATE, item("Again", id="a"), "item.id"),
    (CREATE, item("Hi") | {"previous_item_id": "none"}, "previous_item_id"),
    (CREATE, item({"type": "input_text"}), "item.content[0]"),
    (CREATE, item({"type": "input_audio", "audio": "AAAA"}), "item.content[0].audio"),
    (CREATE, item(picture(b"no picture")), "item.content[0]"),
    (CREATE, item(picture(VOICE.read_bytes())), "item.content[0]"),
    (CREATE, item(picture(b"any"), role="assistant"), "item.content[0]"),
    (CREATE, item({"type": "input_image", "image_url": "photo.png"}), "item.content[0]"),
    ("conversation.item.retrieve", {"item_id": "none"}, "item_id"),
    ("conversation.item.delete", {"item_id": "none"}, "item_id"),
    (TRUNCATE, {"item_id": "a", "content_index": 0, "audio_end_ms": 1}, "item_id"),
    (TRUNCATE, {"item_id": "a", "content_index": 0, "audio_end_ms": -1}, "audio_end_ms"),
    ("response.create", {"response": {"metadata": {"a": 1}}}, "response.metadata.a"),
    ("response.create", {"response": {"output_modalities": []}}, "response.output_modalities"),
    ("response.cancel", {"response_id": "none"}, None),
]


def test_a_bad_event_gets_an_error_and_changes_nothing(talk, engine):
    talk.add(message("user", "Hello?", id="a"))
    for kind, fields, param in BAD_EVENTS:
        error = talk.refusal(kind, **fields)
        assert (error["type"], error["param"]) == ("invalid_request_error", param), error
    for text in ("", "[]", "{", b"\0", '{"type": "\\ud800"}', "[" * 9999, "[" + "1," * 300_000):
        talk.socket.send(text)
        assert talk.until("error")["error"]["type"] == "invalid_request_error"
    assert talk.update()["session"] == talk.session
    assert words_of(talk.respond()) == "A short answer."
    assert [turn.text for turn in engine.asked[0][0].turns] == ["Hello?"]


@pytest.mark.parametrize(
    ("failure", "kind"),
    [(BusyError("Full."), "rate_limit_error"), (KeyError("private"), "server_error")],
)
def test_a_response_fails_alone_and_its_question_spoils_no_other(talk, engine, failure, kind):
    engine.script = lambda: [failure]
    response = talk.ask("Doomed")["response"]
    assert (response["status"], response["status_details"]["error"]["type"]) == ("failed", kind)
    assert "private" not in json.dumps(response)
    engine.script = brief
    assert words_of(talk.ask("Again")) == "A short answer."
    assert engine.asked[-1][0].turns[-1].text == "Again"


def test_a_server_with_no_voice_answers_in_text(server, engine, monkeypatch):
    monkeypatch.setattr(engine, "abilities", replace(engine.abilities, voices=()))
    with talking(server) as talk:
        error = talk.refusal("session.update", session={"output_modalities": ["audio"]})
        assert error["param"] == "session.output_modalities"
        talk.update(audio={"output": {"voice": "alloy"}})
        assert (words_of(talk.ask("Hello?")), talk.sound()) == ("A short answer.", b"")


def test_leaving_cancels_the_answer(server, engine):
    engine.script = endless
    with talking(server) as talk:
        talk.send("response.create")
        talk.until("response.output_audio.delta")
    eventually(lambda: not engine.running)


def test_an_event_past_the_largest_size_closes_the_socket_and_frees_the_engine(
    server, engine, caplog
):
    engine.script = endless
    with talking(server, max_queue=None) as talk:
        talk.send("response.create")
        talk.until("response.output_audio.delta")
        with pytest.raises(ConnectionClosedError):
            talk.socket.send(" " * (2**24 + 1))
            talk.until("error")
    eventually(lambda: not engine.running)
    assert "Exception" not in caplog.text


def test_the_oldest_items_make_way_and_the_client_is_told(talk, monkeypatch):
    monkeypatch.setattr(items, "MAX_MEDIA_BYTES", 150_000)
    second = {"type": "input_audio", "audio": b64(bytes(48_000))}
    talk.add(message("system", "Stay."))
    for name in "abc":
        talk.add(message("user", second, id=name))
    deleted = talk.until("conversation.item.deleted")
    assert (deleted["item_id"], len(deleted["notices"])) == ("a", 1)
    assert talk.refusal(CREATE, **item(second, second, second))["code"] == "request_too_large"
    monkeypatch.setattr(items, "MAX_MESSAGES", 3)
    talk.respond()
    assert [event["item_id"] for event in talk.all("conversation.item.deleted")] == ["a", "b"]


def test_the_buffer_is_bounded_and_keeps_what_it_held(server, engine, monkeypatch):
    monkeypatch.setattr(input_buffer, "MAX_SECONDS", 2)
    with talking(server) as talk:
        talk.listen_by(None)
        talk.say(silence(1.5))
        error = talk.refusal("input_audio_buffer.append", audio=b64(bytes(48_000)))
        assert error["code"] == "input_audio_buffer_full"
        talk.send("input_audio_buffer.commit")
        talk.respond()
    assert engine.asked[0][0].turns[0].media[0].seconds == pytest.approx(1.5, abs=0.05)


async def test_a_client_that_reads_nothing_is_not_listened_to():
    outbox = Outbox()
    await outbox.has_room()
    outbox.send("long", text="x" * MAX_UNSENT_BYTES)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(outbox.has_room(), 0.01)


async def test_events_are_read_ahead_only_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING_BYTES", 2500)
    socket, waiting = AsyncMock(), inbox.Inbox()
    socket.receive.return_value = {"type": "websocket.receive", "text": "x" * 1000}
    collecting = asyncio.create_task(waiting.collect(socket))
    for taken in range(3):
        await asyncio.sleep(0)
        assert socket.receive.await_count == 3 + taken
        await waiting.take()
    collecting.cancel()


def refused(server, **options):
    with pytest.raises(InvalidStatus) as refusal, talking(server, **options):
        pass
    return refusal.value.response.status_code


def test_sessions_are_counted_and_an_idle_one_ends(server, monkeypatch):
    with talking(server) as talk:
        monkeypatch.setattr(route, "MAX_SESSIONS", 1)
        assert refused(server) == 429
        monkeypatch.setattr(route, "IDLE_SECONDS", 0.01)
        talk.update()
        assert talk.until("error")["error"]["code"] == "session_expired"
        with pytest.raises(ConnectionClosedOK):
            talk.socket.recv(30)


def test_a_dead_engine_opens_no_session_and_an_open_server_none_for_another_site(server, engine):
    assert refused(server, origin="https://other.example") == 403
    engine.failure = RuntimeError()
    assert refused(server) == 503


@pytest.fixture(scope="module")
def locked():
    with in_thread(api_key=KEY, open_page=True) as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


def offering(key):
    return {"subprotocols": ["realtime", f"openai-insecure-api-key.{key}"]}


def test_the_key_comes_in_a_header_or_a_subprotocol(locked):
    origin = {"origin": "https://other.example"}
    for options in ({}, origin, offering("wrong"), offering("wrong") | origin):
        assert refused(locked, **options) == 403
    for options in ({"additional_headers": {"Authorization": f"Bearer {KEY}"}}, offering(KEY)):
        with talking(locked, **options, **origin) as talk:
            assert words_of(talk.ask("Hello?")) == "A short answer."


@pytest.mark.slow
def test_another_sites_page_gets_in_with_the_key(browser, locked, server):
    first_event = """([url, protocols]) => new Promise((resolve) => {
      const socket = new WebSocket(url, protocols);
      socket.onmessage = (message) => resolve(message.data);
      socket.onerror = () => resolve(null);
    })"""
    with new_tab(browser, bypass_csp=True) as tab:
        tab.goto(f"{server.url}health")  # another port is another origin

        def opened_with(key):
            return tab.evaluate(first_event, [address_of(locked), offering(key)["subprotocols"]])

        assert checked(opened_with(KEY))["type"] == "session.created"
        assert opened_with("wrong") is None


def test_a_shutdown_is_told_plainly(locked):
    """Last, because it ends the server."""
    locked.engine.script = endless
    with talking(locked, **offering(KEY), max_queue=None) as talk:
        talk.send("response.create")
        talk.until("response.output_audio.delta")
        locked.demo.close()
        assert talk.until("error")["error"]["message"] == "The server is shutting down."
    assert not locked.engine.running
