import asyncio
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from pathlib import Path

import pytest

import omni_demo
from omni_demo.library import Model
from tests.web.scripted import PROFILE, ScriptedEngine, endless
from tests.web.servers import eventually

ROOT = Path(__file__).parents[1]
PHOTO = ROOT / "assets/lighthouse.jpg"


@pytest.fixture
def engine():
    return ScriptedEngine()


@pytest.fixture
def model(engine):
    with Model(PROFILE, engine) as model:
        yield model


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, omni_demo.Text))


def last_asked(engine):
    return [turn.text for turn in engine.asked[-1][0].turns]


@pytest.mark.slow
def test_the_documented_example_answers_in_text_and_speech():
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    run = subprocess.run([sys.executable, "-c", example], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    answer, seconds, follow_up = re.fullmatch(
        r"(.+)\n(\S+) s of speech\n(.+)", run.stdout, re.S
    ).groups()
    assert "lighthouse" in answer.lower()
    assert float(seconds) > 1
    assert follow_up.strip()


def test_the_package_exports_its_interface_and_nothing_else():
    assert all(getattr(omni_demo, name).__name__ == name for name in omni_demo.__all__)
    assert not hasattr(omni_demo, "Conversation")


def test_a_follow_up_carries_the_turns_the_files_and_the_settings(model, engine):
    chat = model.chat(voice="Bo", max_tokens=9)
    assert text_of(chat.ask("What is this?", str(PHOTO))) == "A short answer."
    assert isinstance(list(chat.ask("Why?"))[-1], omni_demo.Done)
    conversation, settings = engine.asked[-1]
    assert [turn.text for turn in conversation.turns] == [
        "What is this?",
        "A short answer.",
        "Why?",
    ]
    assert conversation.turns[0].media[0].name == PHOTO.name
    assert (settings.voice, settings.max_tokens) == ("Bo", 9)


def test_a_files_notices_come_as_events(model, tmp_path):
    cut = tmp_path / "cut.jpg"
    cut.write_bytes(PHOTO.read_bytes()[:-9000])
    notice = next(model.chat().ask("What is this?", cut))
    assert isinstance(notice, omni_demo.Notice)
    assert notice.text.startswith("cut.jpg: ")


def test_closing_the_generator_stops_the_answer_and_keeps_its_text(model, engine):
    chat, brief, engine.script = model.chat(), engine.script, endless
    with closing(chat.ask("Go on")) as events:
        next(events)
    engine.script = brief
    list(chat.ask("Enough"))
    _, reply, _ = last_asked(engine)
    assert reply.startswith("and on")
    assert engine.running == 0


def test_a_question_that_fails_is_not_kept(model, engine):
    chat = model.chat()
    with pytest.raises(omni_demo.InputError, match=r"missing\.jpg"):
        list(chat.ask("What is this?", "missing.jpg"))
    with pytest.raises(omni_demo.InputError, match="empty"):
        list(chat.ask(""))
    list(chat.ask("Hello"))
    assert last_asked(engine) == ["Hello"]


async def test_async_code_asks_many_at_once_and_a_notebook_may_ask_plainly(model, engine):
    assert text_of(model.chat().ask("Hello")) == "A short answer."
    engine.script = endless
    async with (
        aclosing(model.chat().ask_async("One")) as one,
        aclosing(model.chat().ask_async("Two")) as two,
    ):
        assert text_of([await anext(one), await anext(two)]) == "and on and on "
        assert engine.running == 2
    await asyncio.to_thread(eventually, lambda: engine.running == 0)


def test_closing_the_model_ends_its_answers_with_a_message(model, engine):
    engine.script = endless
    events = model.chat().ask("Go on")
    next(events)
    model.close()
    with pytest.raises(omni_demo.EngineError, match="closed during"):
        list(events)
    with pytest.raises(omni_demo.EngineError, match="has been closed"):
        list(model.chat().ask("Hello"))


def test_a_question_asked_while_the_model_closes_is_refused(model, engine, monkeypatch):
    ending, may_end = threading.Event(), threading.Event()

    async def slow_to_end(conversation, settings):
        try:
            yield omni_demo.Text("Hi")
            await asyncio.Event().wait()
        finally:
            ending.set()
            await asyncio.to_thread(may_end.wait, 30)

    monkeypatch.setattr(engine, "answer", slow_to_end)
    events = model.chat().ask("Go on")
    next(events)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(model.close)
        assert ending.wait(30)
        with pytest.raises(omni_demo.EngineError, match="has been closed"):
            next(model.chat().ask("Hello"))
        may_end.set()


@pytest.mark.parametrize(("written", "advised"), [(9, True), (4, False)])
def test_a_longer_limit_is_advised_only_where_it_would_help(written, advised):
    done = omni_demo.Done(
        timings=None, given=None, prompt_tokens=1, reply_tokens=written, finish="length"
    )
    notice = done.cut_notice(9, "Raise it.")
    assert f"{written} tokens" in notice and notice.endswith("Raise it.") == advised
