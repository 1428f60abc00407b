"""The CPU default through the Engine protocol, on its real weights."""

import asyncio
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from omni_demo.conversation import Done, Notice, Settings, Speech, Text, Trace, Turn, Working
from omni_demo.engines.cascade.decoder import KVCache
from omni_demo.engines.speech.hearing import NOTHING_ASKED
from omni_demo.errors import EngineError, InputError
from omni_demo.media import SAMPLE_RATE, Clip, Picture, Sound
from tests.engines.cascade.asking import ASSETS, ask, chat, engine_with, read

STORY = chat("Write a long story about a fox.")
TELLER = "You tell long stories."


@pytest.fixture(scope="module")
def photo():
    return read(ASSETS / "lighthouse.jpg")


@pytest.fixture(scope="module")
def question():
    return read(ASSETS / "question.mp3")


@pytest.fixture
def reads(monkeypatch):
    """How many positions a writer reads at each of its steps during the test."""
    seen, original = [], KVCache.read

    def counted(self, rows):
        seen.append(len(rows))
        return original(self, rows)

    monkeypatch.setattr(KVCache, "read", counted)
    return seen


async def test_a_recording_alone_is_the_question(cpu_engine, question):
    answer = await ask(cpu_engine, chat("", question))
    [(name, words)] = answer.heard
    assert name == "question.mp3" and "Japan" in words
    assert "Tokyo" in answer.text


async def test_a_recording_with_typed_text_is_material(cpu_engine):
    voicemail = read(ASSETS / "voicemail.mp3")
    assert "Friday" in (await ask(cpu_engine, chat("On which day is the dinner?", voicemail))).text


async def test_only_the_latest_turns_sounds_are_reported(cpu_engine, question):
    later = chat("", question).then(Turn.reply("Tokyo.")).then(Turn.question("And of France?"))
    answer = await ask(cpu_engine, later)
    assert answer.heard == [] and "Paris" in answer.text


async def test_silence_is_not_answered_with_invented_words(cpu_engine):
    silence = Sound("silence.wav", np.zeros(2 * SAMPLE_RATE, np.float32))
    answer = await ask(cpu_engine, chat("", silence), speak=True)
    assert answer.heard == [("silence.wav", "")]
    assert answer.text == NOTHING_ASKED and answer.of(Speech)
    assert "silence.wav: no words" in answer.notices


async def test_a_soundtrack_is_heard_unless_the_settings_say_not(cpu_engine, photo, question):
    clip = Clip("clip.mp4", (photo.pixels,), (1,), question.seconds, 9, 9, question)
    heard = await ask(cpu_engine, chat("What is this?", clip), max_tokens=1)
    deaf = await ask(cpu_engine, chat("What is this?", clip), max_tokens=1, hear_videos=False)
    assert heard.heard[0][0] == "clip.mp4" and deaf.heard == []
    assert heard.done.prompt_tokens > deaf.done.prompt_tokens


async def test_speech_starts_while_the_answer_is_still_written(cpu_engine):
    answer = await ask(cpu_engine, STORY, speak=True, persona=TELLER, trace=True, max_tokens=16)
    kinds = [type(event) for event in answer.events]
    assert Text in kinds[kinds.index(Speech) :]
    assert kinds[-3:] == [Speech, Trace, Done]
    assert (answer.done.reply_tokens, answer.done.finish) == (16, "length")
    [trace] = answer.of(Trace)
    assert len(trace.tokens) == 16 and all(logprob <= 0 for logprob in trace.logprobs)
    assert {span.stage for span in answer.done.timings.spans} >= {"look", "write", "speak"}


async def test_a_one_word_reply_is_spoken_in_the_voice_of_its_turn(cpu_engine):
    def pitch_hz(answer):
        [speech] = answer.of(Speech)
        power = np.abs(np.fft.rfft(speech.samples, speech.sample_rate)) ** 2  # a bin for each Hz
        return np.searchsorted(np.cumsum(power[:400]), 0.1 * power[:400].sum())

    capital = chat("What is the capital of France? Answer with one word.")
    linda, john = [
        await ask(cpu_engine, capital, speak=True, voice=name, max_tokens=1)
        for name in ("Linda", "john")
    ]
    assert linda.text == john.text == "Paris"
    assert pitch_hz(linda) > pitch_hz(john)


async def test_a_persona_is_known_to_the_model(cpu_engine):
    answer = await ask(cpu_engine, chat("What is your name?"), persona="Your name is Barnaby.")
    assert "Barnaby" in answer.text


@pytest.mark.slow
async def test_temperature_makes_answers_differ(cpu_engine):
    async def texts(temperature):
        options = {"temperature": temperature, "max_tokens": 10, "persona": TELLER}
        return {(await ask(cpu_engine, STORY, **options)).text for _ in range(2)}

    assert len(await texts(2)) == 2
    assert len(await texts(0)) == 1


async def test_a_follow_up_reads_only_its_own_words(cpu_engine, photo, reads):
    first = chat("Describe this picture in detail.", photo)
    reply = (await ask(cpu_engine, first)).text
    reads.clear()
    second = first.then(Turn.reply(reply)).then(Turn.question("Tell me more."))
    answer = await ask(cpu_engine, second, max_tokens=1)
    assert sum(reads) < 20 < answer.done.prompt_tokens - 64 - 32


async def test_a_prepared_photo_is_not_read_again(cpu_engine, photo, reads):
    new = replace(photo, pixels=photo.pixels[1:])
    await cpu_engine.prepare(chat("", new))
    assert max(reads) > 64
    reads.clear()
    answer = await ask(cpu_engine, chat("What is this?", new))
    assert "lighthouse" in answer.text.lower() and max(reads) < 64
    assert answer.done.sizes == {new.digest: (512, 512)}


async def test_a_prepared_receipt_is_not_read_again(cpu_engine, pipeline, reads, monkeypatch):
    receipt = read(ASSETS / "receipt.jpg")
    await cpu_engine.prepare(chat("", receipt))
    monkeypatch.setattr(pipeline.ocr, "_read", None)
    reads.clear()
    answer = await ask(cpu_engine, chat("How much was the croissant?", receipt))
    assert "2.90" in answer.text and max(reads) < 30 < answer.done.prompt_tokens - 100
    assert answer.done.given.turns[0].media == (receipt,)


@pytest.mark.parametrize(
    "files", [pytest.param((), marks=pytest.mark.slow), ("lighthouse.jpg",)], ids=["typed", "photo"]
)
async def test_an_answer_is_the_same_to_the_last_bit_whatever_is_cached(
    cpu_engine, pipeline, files
):
    async def trace(conversation):
        answer = await ask(cpu_engine, conversation, max_tokens=4, trace=True)
        return answer.text, answer.of(Trace)[0].logprobs

    first = chat("Describe a lighthouse.", *(read(ASSETS / name) for name in files))
    later = first.then(Turn.reply((await trace(first))[0])).then(Turn.question("Tell me more."))
    in_its_turn, again = await trace(later), await trace(later)
    pipeline.prefixes.kept.clear()
    assert in_its_turn == again == await trace(later)


async def test_what_is_oldest_goes_first_when_the_context_is_full(
    cpu_engine, pipeline, photo, monkeypatch
):
    monkeypatch.setattr(pipeline, "context_tokens", 90)
    later = chat("Look.", photo).then(Turn.reply("I see.")).then(Turn.question("Tell me more."))
    answer = await ask(cpu_engine, later, max_tokens=4)
    assert "Left out: lighthouse.jpg" in answer.notices
    assert answer.done.given.turns[0].media == ()


async def test_a_transcript_that_cannot_fit_says_how_much_would(
    cpu_engine, pipeline, question, monkeypatch
):
    monkeypatch.setattr(pipeline, "context_tokens", 16)
    each_half_minute = np.pad(question.samples, (0, 30 * SAMPLE_RATE - len(question.samples)))
    long = Sound("talk.wav", np.tile(each_half_minute, 20))
    events = []
    with pytest.raises(InputError, match=r"talk.wav: .* first 0:0[01]:[03]0 of its 0:10:00"):
        async for event in cpu_engine.answer(chat("Sum it up.", long), Settings(max_tokens=1)):
            events.append(event)
    assert events[:2] == [Working("Listening to talk.wav", share) for share in (0, 0.05)]


async def test_a_long_recording_that_was_stopped_is_heard_no_further_than_fits(
    cpu_engine, pipeline, question, monkeypatch
):
    monkeypatch.setattr(pipeline, "context_tokens", 28)
    monkeypatch.setattr(pipeline, "language_model", pipeline.vision_model)  # no system message
    each_half_minute = np.pad(question.samples, (0, 30 * SAMPLE_RATE - len(question.samples)))
    long = Sound("stopped.wav", np.tile(each_half_minute, 21))
    later = chat("", long).then(Turn.reply("")).then(Turn.question("Hi"))
    events = [event async for event in cpu_engine.answer(later, Settings(max_tokens=1))]
    assert 0 < max(event.share for event in events if isinstance(event, Working)) < 0.5
    assert any("stopped.wav" in event.text for event in events if isinstance(event, Notice))


@pytest.mark.parametrize(
    ("conversation", "settings"),
    [(chat(" "), {}), (chat("Hi"), {"voice": "Nobody", "speak": True})],
)
async def test_a_bad_request_is_refused(cpu_engine, conversation, settings):
    with pytest.raises(InputError):
        await ask(cpu_engine, conversation, **settings)


async def test_closing_an_answer_stops_its_work(cpu_engine, reads):
    events = cpu_engine.answer(STORY, Settings(persona=TELLER, speak=False, max_tokens=500))
    await anext(event async for event in events if isinstance(event, Text))
    await events.aclose()
    await asyncio.sleep(0)  # the cancellation reaches the worker
    read_by_then = len(reads)
    while cpu_engine._worker._jobs:  # noqa: ASYNC110 - it is another thread's to empty
        await asyncio.sleep(0.01)
    assert len(reads) <= read_by_then + 2


async def test_cancelling_ends_the_encoding_of_a_picture_midway(cpu_engine, pipeline, monkeypatch):
    see, outcomes = pipeline.vision_model.vision.see, []
    entered, cancelled = threading.Event(), threading.Event()

    def see_once_cancelled(pixels):
        entered.set()
        cancelled.wait(30)
        outcomes.append("begun")
        rows = see(pixels)
        outcomes.append("finished")
        return rows

    monkeypatch.setattr(pipeline.vision_model.vision, "see", see_once_cancelled)
    unseen = Picture("new.png", np.full((9, 9, 3), 77, np.uint8), 9, 9)
    asking = asyncio.create_task(ask(cpu_engine, chat("What is this?", unseen)))
    await asyncio.to_thread(entered.wait)
    asking.cancel()
    await asyncio.sleep(0.1)  # the cancellation reaches the worker
    cancelled.set()
    assert "Paris" in (await ask(cpu_engine, chat("What is the capital of France?"))).text
    assert outcomes == ["begun"]


@pytest.mark.slow
async def test_callers_at_once_get_their_own_answers_and_their_own_failures(
    cpu_engine, pipeline, monkeypatch
):
    def out_of_memory(words):
        raise MemoryError

    monkeypatch.setattr(pipeline.voices["John"], "say", out_of_memory)
    capitals = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}
    failed, *answers = await asyncio.gather(
        ask(cpu_engine, STORY, speak=True, voice="John"),
        *(ask(cpu_engine, chat(f"What is the capital of {c}?"), max_tokens=10) for c in capitals),
        return_exceptions=True,
    )
    assert isinstance(failed, MemoryError) and cpu_engine.failure is None
    assert all(city in a.text for city, a in zip(capitals.values(), answers, strict=True))


@pytest.mark.slow
async def test_close_ends_running_answers_and_leaves_no_thread():
    before = set(threading.enumerate())
    with closing(engine_with()) as engine:
        events = engine.answer(STORY, Settings(persona=TELLER, max_tokens=500))
        await anext(events)
    with pytest.raises(EngineError, match="stopped"):
        [event async for event in events]
    with pytest.raises(EngineError, match="stopped"):
        await ask(engine, STORY)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("typed", ["What is said?", "Transcribe this recording."])
async def test_asked_about_silence_the_model_quotes_nothing(cpu_engine, typed):
    silence = Sound("silence.wav", np.zeros(SAMPLE_RATE, np.float32))
    text = (await ask(cpu_engine, chat(typed, silence))).text.lower()
    assert {"no", "not", "nothing", "silent"} & set(text.strip(".").split()), text
