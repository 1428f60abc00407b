"""Parity when prefill comes in small chunks, and when the KV caches are too small for everyone."""

import asyncio
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from omni_demo.conversation import Heard, Turn, Working
from omni_demo.engines.omni.context_budget import MARGIN
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Clip, Reader, Sound
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import (
    answer,
    assert_matches,
    changed,
    emptied,
    scheduled,
    starting_together,
    until,
)
from tests.engines.omni.inputs import asking, clip, picture, sound
from tests.shared import SHARED, needs_shared

pytestmark = pytest.mark.slow

STEP_TOKENS = 37  # odd, so that chunks end inside runs of pictures and of sound
CONTEXT = 1024


@pytest.fixture
def engine(load_shared, profile):
    small = {"cache_tokens": CONTEXT, "step_tokens": STEP_TOKENS}
    return load_shared(changed(profile, context_tokens=CONTEXT, thinker=small, talker=small))


async def test_chunked_prefill_keeps_pictures_and_sound_in_their_places(engine, reference):
    question = asking(sound(), clip(4, sound_seed=5), clip(3), picture())
    with scheduled(engine.pipeline.thinker) as steps:
        got = await answer(engine, question)
    assert max(sum(work.end - work.start for work in step) for step in steps) == STEP_TOKENS
    assert_matches(got, reference, question)


async def test_answers_preempted_in_both_stages_still_match(engine, reference):
    questions = [asking(clip(seed, 3, 6, sound_seed=seed)) for seed in range(60, 65)]
    schedulers = engine.pipeline.thinker.host.scheduler, engine.pipeline.talker.host.scheduler
    spies = [
        patch.object(each, "_preempt_request", wraps=each._preempt_request) for each in schedulers
    ]
    with (
        spies[0] as thinker_preempted,
        spies[1] as talker_preempted,
        starting_together(engine.pipeline.thinker.host, 5),
    ):
        answers = await asyncio.gather(*(answer(engine, question, 110) for question in questions))
    for preempted in (thinker_preempted, talker_preempted):
        assert any(call.args[0].num_output_tokens for call in preempted.call_args_list)
    for got, question in zip(answers, questions, strict=True):
        assert_matches(got, reference, question, 110)
    await emptied(engine)


async def test_a_cached_prefix_that_is_evicted_in_mid_answer_is_encoded_again(engine, reference):
    question = asking(clip(66, sound_seed=67), picture(68))
    await engine.prepare(question)
    await emptied(engine)
    host, evicted = engine.pipeline.thinker.host, []
    step = host.step

    def evict_once_writing(prefill):
        if not evicted and any(request.num_output_tokens for request in host.scheduler.running):
            evicted.append(host._engine.reset_prefix_cache(reset_running_requests=True))
            host._engine.reset_encoder_cache()
        return step(prefill)

    with patch.object(host, "step", evict_once_writing):
        got = await answer(engine, question)
    assert evicted == [True]
    assert_matches(got, reference, question)


async def test_a_short_question_passes_a_long_prefill(engine):
    finished = []

    async def ask(name, question):
        await answer(engine, question, 1, speak=False)
        finished.append(name)

    await emptied(engine)
    with starting_together(engine.pipeline.thinker.host, 2) as scheduler:
        long = asyncio.create_task(ask("long", asking(text="?" * 750)))
        await until(lambda: scheduler.requests)
        await asyncio.gather(long, ask("short", asking()))
    assert finished == ["short", "long"]


async def test_the_reply_is_shortened_until_all_its_speech_fits(engine):
    got = await answer(engine, asking(sound(seconds=14)), max_tokens=500)
    written, spoken = got.done.reply_tokens, len(got.trace("talker").tokens)
    assert spoken == 24 + 4 * written
    assert 0 <= CONTEXT - MARGIN - got.done.prompt_tokens - spoken < 4  # no room for one more
    assert f"room for only {written} tokens" in got.told


async def test_the_oldest_media_is_dropped_with_a_notice(engine):
    first = asking(clip(70, 16, 8, sound_seed=1)).then(Turn.reply("Yes."))
    got = await answer(engine, first.then(Turn.question("And?", [sound(seconds=16)])))
    assert "clip.mp4" in got.told
    assert [len(turn.media) for turn in got.done.given.turns] == [0, 0, 1]


async def test_a_message_that_cannot_fit_is_told_how_much_would(engine):
    with pytest.raises(InputError, match=r"photo\.png.*send about \d+%"):
        await answer(engine, asking(*[picture(seed) for seed in range(30)]))


def recording(name, seconds):
    """A real recording, with silence after it."""
    profile = load_profile("cpu")
    samples = Reader(profile.media, profile.limits).read(SHARED / "samples/speech" / name).samples
    return Sound(name, np.pad(samples, (0, seconds * SAMPLE_RATE - len(samples))))


@needs_shared
async def test_a_transcript_stands_in_for_sound_that_cannot_fit(engine):
    long = replace(clip(seconds=70), soundtrack=recording("jfk.flac", 70))
    question = asking(long, sound(seconds=1))
    got = await answer(engine, question)
    (heard,) = got.all(Heard)
    assert "your country can do for you" in heard.text
    assert got.all(Working)[-1].share == 1
    assert "clip.mp4: too long for the model to hear" in got.told
    assert "clip.mp4: the model sees it as a 10 s time-lapse" in got.told

    later = await answer(engine, question.then(Turn.reply("Yes.")).then(Turn.question("Why?")))
    assert not later.all(Heard)
    for given in (got.done.given, later.done.given):
        assert heard.text in given.turns[0].text
    assert [type(media) for media in got.done.given.turns[0].media] == [Clip, Sound]


@needs_shared
async def test_a_transcript_that_cannot_fit_either_is_told_how_much_would(engine):
    with pytest.raises(InputError, match=r"About the first 0:00:\d\d of its 0:01:00 would fit"):
        await answer(engine, asking(recording("librivox-sonnet-1.mp3", 60)), 64)


@needs_shared
async def test_an_earlier_transcript_that_no_longer_fits_is_dropped(engine):
    earlier = asking(recording("librivox-sonnet-1.mp3", 60)).then(Turn.reply("A sonnet."))
    got = await answer(engine, earlier.then(Turn.question("Hello?")), 64)
    assert "Left out: the first 2 messages" in got.told


@needs_shared
async def test_an_earlier_recording_that_is_unheard_shows_progress_and_stops_once_too_long(engine):
    sonnet = recording("librivox-sonnet-1.mp3", 60).samples
    late = Sound(
        "late.wav", np.concatenate([np.zeros(40 * SAMPLE_RATE, np.float32), *[sonnet] * 9])
    )
    earlier = asking(late).then(Turn.reply(""))
    got = await answer(engine, earlier.then(Turn.question("Hello?")), 64)
    assert 0 < got.all(Working)[-1].share < 0.5
    assert "Left out: the first 2 messages" in got.told


async def test_cache_hits_that_come_together_give_a_context_of_hidden_states_at_most(engine):
    question, host = asking(clip(70, 8, 16, sound_seed=70)), engine.pipeline.thinker.host
    alone, sizes, step = await answer(engine, question, 2), [], host.step

    def counted(prefill):
        outputs = step(prefill)
        sizes.append(sum(len(one.hidden) for one in outputs if one.hidden is not None))
        return outputs

    with patch.object(host, "step", counted), starting_together(host, 3):
        answers = await asyncio.gather(*(answer(engine, question, 2) for _ in range(3)))
    assert CONTEXT / 2 < max(sizes) <= CONTEXT + STEP_TOKENS < 3 * alone.done.prompt_tokens
    for got in answers:
        np.testing.assert_allclose(
            got.trace("thinker").rows, alone.trace("thinker").rows, atol=1e-4
        )
