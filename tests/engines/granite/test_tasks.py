"""Transcribing, translating and saying, and seeds."""

import asyncio

import pytest

from tests.engines.granite.answers import QUESTION, ask, chat, heard

pytestmark = pytest.mark.slow


async def test_a_transcription_is_the_first_pass_and_a_translation_is_the_adapters(engine):
    transcript = await ask(engine, chat("", QUESTION), task="transcribe", language="en")
    assert [(QUESTION.name, transcript.text)] == heard(await ask(engine, chat("Hi", QUESTION)))
    assert 0 <= transcript.segments[0].start_s < transcript.segments[-1].end_s <= QUESTION.seconds
    assert "cannot be told" in transcript.told
    translation = await ask(engine, chat("", QUESTION), task="translate")
    asked = await ask(engine, chat("Translate this to English.", QUESTION), max_tokens=500)
    assert asked.text == translation.text != transcript.text


async def test_a_given_text_is_said(engine):
    got = await ask(engine, chat("Good morning to you."), task="say")
    assert got.text == "Good morning to you."
    assert 0.5 < got.speech_seconds < 3


async def test_a_seed_holds_beside_other_answers_and_top_p_narrows_the_choice(engine):
    alone = await ask(engine, chat("Hi"), temperature=2, seed=1)
    choices = [{"seed": 2}, {"seed": 1}, {"top_p": 0}]
    other, again, narrow = await asyncio.gather(
        *(ask(engine, chat("Hi"), temperature=2, **choice) for choice in choices)
    )
    assert again.text == alone.text != other.text
    assert narrow.text == (await ask(engine, chat("Hi"), temperature=0)).text
