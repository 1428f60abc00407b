"""What goes wrong for one answer stays with it, unless a step of vLLM fails."""

import asyncio
from contextlib import aclosing

import numpy as np
import pytest

from omni_demo.conversation import Settings, Speech, Text
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.errors import BusyError, EngineError
from omni_demo.hosts.protocol import Prompt
from tests.engines.granite.answers import QUESTION, VOICEMAIL, ask, batches, chat, emptied, unheard
from tests.engines.omni.answers import first, until

ENDLESS = Settings(max_tokens=4000)


def fail(*args, **more):
    raise MemoryError("no room")


async def test_closing_an_answer_as_it_speaks_frees_its_request(engine):
    with batches(engine) as steps:
        async with aclosing(engine.answer(chat("Go on."), ENDLESS)) as events:
            await first(events, Speech)
        await emptied(engine)
    assert len(steps) < ENDLESS.max_tokens / 2


@pytest.mark.parametrize("start", [ask, lambda engine, conversation: engine.prepare(conversation)])
async def test_cancelling_the_first_pass_frees_all_its_passages(engine, start):
    requests = engine.decoder.host.scheduler.requests
    with batches(engine, together=99) as steps:  # so they end only by being cancelled
        task = asyncio.create_task(start(engine, chat("", unheard(VOICEMAIL, 70))))
        await until(lambda: len(requests) == 3)
        task.cancel()
        await emptied(engine)
    assert not steps


async def test_a_reader_who_stalls_holds_nothing(engine):
    async with aclosing(engine.answer(chat("Go on."), Settings(max_tokens=20))) as events:
        await first(events, Text)
        await emptied(engine)
        assert [event async for event in events][-1].reply_tokens == 20


async def test_a_request_that_vllm_refuses_fails_alone(engine, monkeypatch):
    async with aclosing(
        engine.answer(chat("Go on."), Settings(max_tokens=200, speak=False))
    ) as other:
        await first(other, Text)
        monkeypatch.setattr(engine.prompter, "writing", lambda messages: Prompt(np.array([10**6])))
        with pytest.raises(Exception, match="out of vocabulary"):
            await ask(engine, chat("Hello."))
        assert [event async for event in other][-1].reply_tokens == 200
    assert engine.failure is None


@pytest.mark.parametrize("part", ["features", "voice"])
async def test_a_failure_outside_vllm_ends_that_answer_alone(engine, monkeypatch, part):
    broken = {"features": (engine.prompter, "listening"), "voice": (engine.voices["Linda"], "say")}
    monkeypatch.setattr(*broken[part], fail)
    with pytest.raises(MemoryError):
        await ask(engine, chat("", unheard(QUESTION)), speak=True)
    await emptied(engine)
    assert (await ask(engine, chat("Hello."))).text


async def test_a_full_queue_says_so_at_once(engine, monkeypatch):
    monkeypatch.setattr(engine.admission, "queue", AdmissionQueue(running=1, waiting=1))
    async with aclosing(engine.answer(chat("Go on."), ENDLESS)) as running:
        await first(running, Text)
        waiting = asyncio.create_task(ask(engine, chat("Next.")))
        await until(lambda: engine.admission.queue.admitted == 2)
        with pytest.raises(BusyError):
            await ask(engine, chat("One too many."))
    assert (await waiting).text


@pytest.mark.slow
async def test_a_failed_step_is_told_to_all_who_run_wait_or_come_later(engine, monkeypatch):
    monkeypatch.setattr(engine.admission, "queue", AdmissionQueue(running=2, waiting=2))
    monkeypatch.setattr(engine.decoder.host.model, "embed_multimodal", fail)
    conversations = [chat("Go on."), chat("", unheard(QUESTION)), chat("Waiting.")]
    outcomes = await asyncio.gather(
        *(ask(engine, one, max_tokens=ENDLESS.max_tokens) for one in conversations),
        return_exceptions=True,
    )
    assert [type(outcome) for outcome in outcomes] == 3 * [EngineError]
    assert isinstance(engine.failure, MemoryError)
    with pytest.raises(EngineError, match=r"stopped \(MemoryError\)"):
        await ask(engine, chat("Hello."))
