"""Two replicas on a real local Ray."""

import asyncio
import json
import os
import signal
from contextlib import AsyncExitStack, aclosing

import grpc
import numpy as np
import psutil
import pytest
import ray

from omni_demo.conversation import Conversation, Settings, Turn
from omni_demo.errors import EngineError, InputError
from tests.engines.cluster import reporter
from tests.engines.cluster.reporter import Chat, photo

LOST = "The model that was answering has stopped. Try again."


async def begin(stack, chat):
    """An answer that goes on until it is closed, and its report."""
    events = await stack.enter_async_context(aclosing(chat.events("go on")))
    report = json.loads((await anext(events)).text)
    await anext(events)
    return events, report


async def on_each_replica(cluster):
    """A chat on each replica, by its pid. Waits until both replicas are ready."""
    async with asyncio.timeout(300):
        while True:
            chats = [Chat(cluster), Chat(cluster)]
            found = {(await chat.ask(os.urandom(8).hex()))["pid"]: chat for chat in chats}
            if len(found) == 2:
                return found
            await asyncio.sleep(0.5)


async def others_once_fewer_than(count, chat):
    """Waits for answers on the chat's replica to end, and says how many are left."""
    async with asyncio.timeout(60):
        while True:
            if (others := (await chat.ask("Who is left?"))["others"]) < count:
                return others
            await asyncio.sleep(0.1)


def test_the_replicas_progress_and_abilities_come_through(cluster, steps):
    assert ("Loading the reporter", 0.5) in steps
    assert cluster.abilities == reporter.Reporter.abilities
    assert cluster.failure is None


async def test_settings_go_in_and_events_come_out_unchanged(cluster):
    picture = photo(0)
    asked = Conversation((Turn.question("Hello", [picture]),))
    text, speech, done = [event async for event in cluster.answer(asked, Settings(voice="Bo"))]
    assert speech.speed == 0.5 and done.timings.playback_wait_s > 0
    assert json.loads(text.text)["voice"] == "Bo"
    assert np.array_equal(speech.samples, reporter.SOUND)
    assert done.given.turns[0].media[0] is picture  # it did not travel back


async def test_media_arrives_as_content_and_is_stored_once(cluster, monkeypatch):
    stored, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda media: stored.append(media.name) or put(media))
    chat = Chat(cluster)
    await cluster.prepare(Conversation((Turn.question("", [photo(1)]),)))
    assert photo(1).digest in (await chat.ask("What is this?", photo(1)))["prepared"]
    report = await chat.ask("And under another name?", photo(1, "copy.jpg"))
    await chat.ask("Are you sure?")
    assert report["names"] == stored == ["photo.jpg", "copy.jpg"]


async def test_a_conversation_stays_on_its_replica_while_the_other_is_idle(cluster):
    for pid, chat in (await on_each_replica(cluster)).items():
        async with AsyncExitStack() as stack:
            await begin(stack, chat)
            assert [(await chat.ask(f"Turn {n}"))["pid"] for n in range(3)] == [pid] * 3
            assert (await Chat(cluster).ask("A newcomer"))["pid"] != pid


async def test_answers_cancelled_at_any_moment_leave_nothing_running(cluster):
    async def read(chat):
        async with aclosing(chat.events("go on")) as events:
            async for _ in events:
                pass

    chats = await on_each_replica(cluster)
    for chat in chats.values():
        async with AsyncExitStack() as stack:
            await begin(stack, chat)
            assert (await chat.ask("Who else is here?"))["others"] == 1
        for wait_ms in range(0, 40, 2):
            reading = asyncio.create_task(read(chat))
            await asyncio.sleep(wait_ms / 1000)
            reading.cancel()
            with pytest.raises(asyncio.CancelledError):
                await reading
    async with asyncio.timeout(60):
        for pid, chat in chats.items():
            while (report := await chat.ask("And now?"))["others"]:
                assert report["pid"] == pid


async def test_a_cancel_that_ray_loses_still_ends_that_answer_and_no_other(cluster, monkeypatch):
    chat, _ = (await on_each_replica(cluster)).values()
    async with AsyncExitStack() as stack:
        await begin(stack, chat)
        unwanted, _ = await begin(stack, chat)
        await begin(stack, chat)
        with monkeypatch.context() as patch:
            patch.setattr("ray.serve.handle.DeploymentResponseGenerator.cancel", lambda _: None)
            await unwanted.aclose()
        assert await others_once_fewer_than(3, chat) == 2
    assert await others_once_fewer_than(1, chat) == 0


@pytest.mark.parametrize(
    ("question", "kind", "message"),
    [
        ("", InputError, "The message is empty: type a question, or attach a file."),
        ("be busy", EngineError, "Too busy."),
        ("trip", EngineError, "Something went wrong on a replica (KeyError). Try again."),
    ],
)
async def test_an_error_keeps_its_kind_and_message(cluster, question, kind, message):
    with pytest.raises(kind) as raised:
        await Chat(cluster).ask(question)
    assert str(raised.value) == message


def test_ray_has_no_dashboard_or_proxy_and_its_open_ports_want_the_token(cluster):
    processes = [p for p in psutil.Process().children(True) if p.status() != psutil.STATUS_ZOMBIE]
    commands = " ".join(word for process in processes for word in process.cmdline())
    assert "gcs_server" in commands
    assert "dashboard.py" not in commands  # it is also what reports usage
    assert "ProxyActor" not in commands
    for process in processes:
        for port in process.net_connections():
            if port.status == psutil.CONN_LISTEN and not port.laddr.ip.endswith("127.0.0.1"):
                assert "ServeReplica" in process.cmdline()[0]
                with grpc.insecure_channel(f"127.0.0.1:{port.laddr.port}") as channel:
                    call = channel.unary_unary("/ray.serve.ASGIService/HandleRequest")
                    with pytest.raises(grpc.RpcError) as refusal:
                        call(b"", timeout=60)
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.slow
@pytest.mark.parametrize("end", ["killed", "its engine dies"])
async def test_a_lost_replica_fails_only_its_own_answers_and_is_replaced(cluster, end):
    (doomed_pid, doomed), (other_pid, other) = (await on_each_replica(cluster)).items()
    async with AsyncExitStack() as stack:
        lost, _ = await begin(stack, doomed)
        await begin(stack, other)
        if end == "killed":
            os.kill(doomed_pid, signal.SIGKILL)
        else:
            with pytest.raises(EngineError, match=LOST):
                await doomed.ask("die")
        with pytest.raises(EngineError, match=LOST):
            await anext(lost)
        report = await doomed.ask("The next turn")
        assert (report["pid"], report["others"]) == (other_pid, 1)
        assert cluster.failure is None

    pids = set(await on_each_replica(cluster))
    assert other_pid in pids
    assert doomed_pid not in pids
    assert (await doomed.ask("It keeps its new home"))["pid"] == other_pid
