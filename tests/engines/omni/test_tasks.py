"""Saying a given text, transcribing, and seeds, on both hosts."""

import numpy as np
import pytest

from omni_demo.engines.omni import engine as omni
from omni_demo.errors import TooLongError
from omni_demo.media import Reader
from omni_demo.presets import ASSETS
from tests.engines.omni.answers import (
    answer,
    assert_same_choices,
    assert_seed_holds,
    changed,
    computed,
    emptied,
    to_say,
)
from tests.engines.omni.inputs import asking

TEXT = "Été, 42!"  # the tiny thinker writes only small letters, so it could never choose this


async def test_the_talker_says_a_text_as_if_the_thinker_had_written_it(hosted, reference):
    asked, script = to_say(reference, TEXT)
    thought = reference.think_forced(asked, script)
    got = await answer(hosted, asking(text=TEXT), task="say", voice="Ethan")
    assert (got.text, got.done.finish, len(got.samples) > 0) == (TEXT, "stop", True)
    rows = np.vstack([thought.prompt_rows, thought.reply_rows])
    np.testing.assert_allclose(got.trace("thinker").rows, rows, atol=1e-4)
    assert_same_choices(got.trace("talker"), reference.talk(thought, "Ethan"))

    another = reference.think_forced(asked, script[::-1])
    with pytest.raises(AssertionError):
        assert_same_choices(got.trace("talker"), reference.talk(another, "Ethan"))


@pytest.mark.slow
async def test_a_long_text_is_said_whole_in_passages_that_the_thinker_only_reads(
    hosted, reference, monkeypatch
):
    monkeypatch.setattr(omni, "PASSAGE_CHARACTERS", 10)
    with computed(hosted.pipeline.thinker) as steps:
        got = await answer(hosted, asking(text="One, 2. Three?"), task="say", max_tokens=1)
    said = [trace.tokens for trace in got.traces if trace.stage == "thinker"]
    assert list(map(reference.processor.tokenizer.decode, said)) == ["One, 2.", "Three?"]
    assert len(steps) == 2
    await emptied(hosted)


async def test_a_text_that_the_context_cannot_hold_is_refused(engine, profile, monkeypatch):
    monkeypatch.setattr(engine, "_profile", changed(profile, context_tokens=600))
    with pytest.raises(TooLongError, match="shorter texts"):
        await answer(engine, asking(text="word " * 90), task="say")


@pytest.mark.slow
async def test_a_seed_gives_the_same_words_and_sound_beside_other_answers(hosted, profile):
    await assert_seed_holds(hosted, profile.thinker.step_tokens)


async def test_the_least_top_p_leaves_the_likeliest_token(hosted):
    greedy = await answer(hosted, asking(), speak=False)
    assert (await answer(hosted, asking(), speak=False, temperature=2, top_p=0)).text == greedy.text
    wide = await answer(hosted, asking(), speak=False, temperature=2, top_p=1, seed=1)
    assert wide.text != greedy.text


@pytest.mark.slow
async def test_whisper_transcribes_for_the_omni_engine(engine, profile):
    question = Reader(profile.media, profile.limits).read(ASSETS / "question.mp3")
    got = await answer(engine, asking(question, text=""), task="transcribe")
    assert got.text.endswith("?")
    assert 0 <= got.segments[0].start_s < got.segments[-1].end_s <= question.seconds
