"""Nobody stalls the others, and a full context stalls nobody. Nothing here is timed."""

import asyncio
import math
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Turn, Working
from omni_demo.engines.cascade.onnx_writer import READ_AT_ONCE
from omni_demo.engines.cascade.smolvlm import KVCache, PrefixCache
from omni_demo.engines.small_models import worker
from omni_demo.media import SAMPLE_RATE, Picture, Sound
from tests.engines.cascade.asking import ASSETS, ask, chat, read

SPEECH = read(ASSETS / "dictation.mp3").samples


def talk(seconds, number):
    return Sound(f"{number}.wav", np.roll(np.resize(SPEECH, seconds * SAMPLE_RATE), number))


def slides(number):
    return [Picture("x", np.full((9, 9, 3), (number, n, 1), np.uint8), 9, 9) for n in range(3)]


LONG_WORK = {
    "a long recording": lambda number: chat("Sum it up.", talk(600, number)),
    "many short recordings": lambda number: chat("", *(talk(20, 9 * number + n) for n in (1, 2))),
    "a long text": lambda number: chat(f"{number} " + "word " * 2000),
    "several pictures": lambda number: chat("Compare these.", *slides(number)),
}


@pytest.fixture
def endless(pipeline, monkeypatch):
    """Makes each call of long work last for ever, unless it is interrupted. Set at the first."""
    entered, original = threading.Event(), KVCache.read

    def for_ever(*_):
        entered.set()
        while True:
            time.sleep(0.005)
            worker.wait_if_interrupted()

    def read_unless_long(self, labels, rows):
        return for_ever() if len(labels) == READ_AT_ONCE else original(self, labels, rows)

    monkeypatch.setattr(pipeline.transcriber, "_decode", for_ever)
    monkeypatch.setattr(pipeline.writer.model, "see", for_ever)
    monkeypatch.setattr(KVCache, "read", read_unless_long)
    monkeypatch.setattr(worker, "PATIENCE_S", math.inf)  # however slow this machine is
    return entered


async def answers_a_short_question(engine, others, entered):
    try:
        await asyncio.to_thread(entered.wait, 120)
        asking = ask(engine, chat("What is the capital of France? One word."), max_tokens=1)
        answer = await asyncio.wait_for(asking, 120)
        return answer.text == "Paris" and not any(other.done() for other in others)
    finally:
        for other in others:
            other.cancel()
        await asyncio.wait(others)


@pytest.mark.parametrize("kind", LONG_WORK)
async def test_a_short_question_is_answered_beside_three_of(cpu_engine, endless, kind):
    others = [asyncio.create_task(ask(cpu_engine, LONG_WORK[kind](n))) for n in range(3)]
    assert await answers_a_short_question(cpu_engine, others, endless)


async def test_a_short_question_is_answered_beside_a_head_start(cpu_engine, endless):
    others = [asyncio.create_task(cpu_engine.prepare(chat("", talk(5, 1))))]
    assert await answers_a_short_question(cpu_engine, others, endless)


async def test_a_run_that_is_interrupted_gives_the_same_result(pipeline, monkeypatch):
    monkeypatch.setattr(worker, "PATIENCE_S", math.inf)
    model, tokens = pipeline.writer.model, list(range(100, 124))
    reading, interruptions = threading.Event(), []

    def logits():
        kv = KVCache(model, len(tokens) + 1)
        reading.set()
        kv.read(tokens, model.embeddings[tokens])
        return kv.read([7], model.embeddings[[7]])

    def long():
        yield Working("Reading", 0)
        results = [logits()]
        while not interruptions:
            results.append(logits())
        return results

    def short():
        yield interruptions.append("in mid-step")

    with closing(worker.Worker()) as turns:
        job = asyncio.create_task(turns.run(long(), lambda event: None))
        await asyncio.to_thread(reading.wait)
        await asyncio.sleep(0.03)  # most likely, into the run
        await turns.run(short(), print)
        results = await job
    expected = logits()
    assert all(np.array_equal(result, expected) for result in results)


async def test_a_full_context_is_seldom_read_again_and_is_kept_once(
    cpu_engine, pipeline, monkeypatch
):
    read_now, writer = [], pipeline.writer

    def count_only(self, labels, rows):
        read_now.extend(labels)
        self.labels.extend(labels)
        return np.eye(1, 1000, 999)[0]

    monkeypatch.setattr(KVCache, "read", count_only)
    monkeypatch.setattr(writer, "prefixes", PrefixCache(writer.model, 10**9))
    monkeypatch.setattr(pipeline, "context_tokens", 800)
    conversation, full_turns, read_again = Conversation(), 0, 0
    for number in range(60):
        read_now.clear()
        conversation = conversation.then(Turn.question(f"What is {number} times {number}?"))
        answer = await ask(cpu_engine, conversation, max_tokens=4)
        conversation = conversation.then(Turn.reply("Not as it was written."))
        if "Left out" in answer.notices:
            full_turns += 1
            read_again += len(read_now) > 100
            assert sum(len(key.labels) > 200 for key in writer.prefixes.kept) == 1
    assert full_turns > 30 and 0 < read_again <= full_turns / 6


def test_two_conversations_keep_their_own_prefixes(pipeline):
    prefixes, shared = PrefixCache(pipeline.writer.model, 10**9), list(range(200))

    def keep(prompt):
        with prefixes.resume(prompt, len(prompt)) as kv:
            kv.labels = list(prompt)

    keep(shared + ["a"] * 50)
    keep(shared + ["b"] * 50)
    keep(shared + ["b"] * 30 + ["the question after a head start"] * 60)
    assert [len(key.labels) for key in prefixes.kept] == [250, 290]
