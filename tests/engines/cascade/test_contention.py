"""Nobody stalls the others, and a full context stalls nobody. Nothing here is timed."""

import asyncio
import math
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Turn, Working
from omni_demo.engines.cascade.decoder import KVCache, PrefixCache
from omni_demo.engines.cascade.layout import READ_AT_ONCE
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

    def read_unless_long(self, rows):
        is_long = len(rows) == READ_AT_ONCE and self.length  # the first is the system message
        return for_ever() if is_long else original(self, rows)

    monkeypatch.setattr(pipeline.transcriber, "_decode", for_ever)
    monkeypatch.setattr(pipeline.vision_model.vision, "see", for_ever)
    monkeypatch.setattr(KVCache, "read", read_unless_long)
    monkeypatch.setattr(worker, "PATIENCE_S", math.inf)  # however slow this machine is
    return entered


async def answers_a_short_question(engine, others, entered):
    try:
        await asyncio.to_thread(entered.wait, 120)
        asking = ask(engine, chat("What is the capital of France? One word."), max_tokens=1)
        answer = await asyncio.wait_for(asking, 120)
        return bool(answer.text) and not any(other.done() for other in others)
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
    model, tokens = pipeline.vision_model.decoder, list(range(100, 124))
    reading, interruptions = threading.Event(), []

    def logits():
        kv = KVCache(model, len(tokens) + 1)
        reading.set()
        kv.read(model.embeddings[tokens])
        return kv.read(model.embeddings[[7]])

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


async def test_a_full_context_is_seldom_read_again(cpu_engine, pipeline, monkeypatch):
    read_now, writer = [], pipeline.language_model

    def count_only(self, rows):
        read_now.append(len(rows))
        self.length += len(rows)
        return np.eye(1, len(writer.decoder.embeddings), 999)[0]

    monkeypatch.setattr(KVCache, "read", count_only)
    monkeypatch.setattr(writer.decoder, "sizes", replace(writer.decoder.sizes, head_width=1))
    monkeypatch.setattr(writer, "prefixes", PrefixCache(10**9))
    monkeypatch.setattr(pipeline, "context_tokens", 900)  # 100 go on the system message
    conversation, full_turns, read_again = Conversation(), 0, 0
    for number in range(66):
        read_now.clear()
        conversation = conversation.then(Turn.question(f"What is {number} times {number}?"))
        answer = await ask(cpu_engine, conversation, max_tokens=4)
        conversation = conversation.then(Turn.reply("Not as it was written."))
        if "Left out" in answer.notices:
            full_turns += 1
            read_again += sum(read_now) > 100
    assert full_turns > 30 and 0 < read_again <= full_turns / 6
