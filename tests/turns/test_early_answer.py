import asyncio

import pytest

from omni_demo.conversation import Answer, Conversation, Settings, Text, Turn
from omni_demo.early_answer import EarlyAnswer
from omni_demo.errors import BusyError
from tests.web.scripted import ScriptedEngine, endless


def asking(text):
    return Conversation((Turn.question(text),)), Settings()


async def started(script):
    engine, early = ScriptedEngine(), EarlyAnswer()
    engine.script = script
    early.start(engine, *asking("Why?"))
    await asyncio.sleep(0)
    return engine, early


@pytest.mark.parametrize(("question", "times_asked"), [("Why?", 1), ("Why not?", 2)])
async def test_only_the_same_question_takes_the_held_answer(question, times_asked):
    engine, early = await started(lambda: [Text("A"), 0.01, Text("B")])
    answer = await Answer.of(early.answer(engine, *asking(question)))
    assert (answer.text, len(engine.asked), engine.running) == ("AB", times_asked, 0)


async def test_dropping_or_closing_it_frees_the_engine():
    engine, early = await started(endless)
    assert engine.running
    early.drop()
    await asyncio.sleep(0)
    assert not engine.running

    engine, early = await started(endless)
    events = early.answer(engine, *asking("Why?"))
    await anext(events)
    await events.aclose()
    assert (len(engine.asked), engine.running) == (1, 0)


async def test_its_failure_reaches_whoever_takes_it():
    engine, early = await started(lambda: [BusyError("Full.")])
    with pytest.raises(BusyError):
        await Answer.of(early.answer(engine, *asking("Why?")))
