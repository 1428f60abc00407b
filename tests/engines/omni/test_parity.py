"""Both hosts against a plain loop over transformers' modules, on the tiny checkpoint."""

import asyncio
import inspect
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from omni_demo.conversation import Turn
from omni_demo.measure import omni_inputs, omni_reference, omni_weights
from tests.engines.omni.answers import (
    MAX_TOKENS,
    answer,
    assert_matches,
    assert_same_choices,
    computed,
    scheduled,
    starting_together,
)
from tests.engines.omni.inputs import asking, clip, picture, sound

KINDS = {"sound": sound(), "silent": clip(3), "sounding": clip(4, sound_seed=5)}
CASES = {
    "text": asking(),
    "picture": asking(picture()),
    **{name: asking(media) for name, media in KINDS.items()},
    **{"+".join(order): asking(*map(KINDS.get, order)) for order in permutations(KINDS)},
    "everything twice": asking(*[picture(), *KINDS.values()] * 2),
    "frames far apart": asking(clip(6, seconds=31, frames=7, sound_seed=7)),
    "one frame": asking(clip(8, seconds=0.2, frames=1, sound_seed=9)),
    "sound alone": asking(sound(10), text=""),
}


QUICK_CASES = ("text", "picture", "sound+silent+sounding", "frames far apart", "one frame")


@pytest.mark.parametrize(
    "case",
    [case if case in QUICK_CASES else pytest.param(case, marks=pytest.mark.slow) for case in CASES],
)
async def test_tokens_and_codes_equal_the_reference(hosted, reference, case):
    got = await answer(hosted, CASES[case])
    assert_matches(got, reference, CASES[case])
    assert len(got.trace("thinker").tokens) == MAX_TOKENS
    assert len(got.trace("talker").tokens) == 24 + 4 * MAX_TOKENS


async def test_the_torch_host_equals_the_reference_on_every_kind_of_media(torch_engine, reference):
    question = asking(picture(), *KINDS.values())
    assert_matches(await answer(torch_engine, question), reference, question)


@pytest.mark.slow
async def test_the_hosts_agree_on_a_real_video_with_sound(engine, torch_engine, profile):
    from omni_demo.media import Reader
    from omni_demo.presets import ASSETS

    video = Reader(profile.media, profile.limits).read(ASSETS / "rocket.mp4")
    assert video.soundtrack
    on_vllm, on_torch = [await answer(one, asking(video), 16) for one in (engine, torch_engine)]
    for stage in ("thinker", "talker"):
        assert on_torch.trace(stage).tokens == on_vllm.trace(stage).tokens
    np.testing.assert_allclose(on_torch.samples, on_vllm.samples, atol=1e-4)


@pytest.mark.parametrize("module", [omni_reference, omni_inputs, omni_weights])
def test_the_reference_imports_nothing_of_the_engine_or_its_hosts(module):
    assert not re.findall(r"omni_demo\.(?:engines|hosts)", inspect.getsource(module))


def reused(got, read, talked):
    """How many positions the thinker and the talker took from their caches."""
    prompt, codes = got.done.prompt_tokens, len(got.trace("talker").tokens)
    return prompt + MAX_TOKENS - sum(read), prompt + 1 + codes - sum(talked)


async def test_a_second_turn_matches_and_reads_only_what_is_new(hosted, reference):
    first = asking(clip(20, sound_seed=21), picture(22))
    before = await answer(hosted, first)
    second = first.then(Turn.reply(before.text)).then(Turn.question("And this?", [sound(23)]))
    with computed(hosted.pipeline.thinker) as read, computed(hosted.pipeline.talker) as talked:
        got = await answer(hosted, second, voice="Ethan")
    assert_matches(got, reference, second, voice="Ethan")
    assert min(reused(got, read, talked)) > before.done.prompt_tokens - 64


async def test_a_prepared_conversation_is_cached_in_both_stages(hosted, reference):
    video = clip(24, sound_seed=25)
    await hosted.prepare(asking(video, text=""))
    with computed(hosted.pipeline.thinker) as read, computed(hosted.pipeline.talker) as talked:
        got = await answer(hosted, asking(video))
    assert_matches(got, reference, asking(video))
    assert min(reused(got, read, talked)) > got.done.prompt_tokens - 100


async def test_rows_come_whole_from_a_prefix_that_a_text_only_answer_cached(hosted, reference):
    question = asking(clip(26, sound_seed=27))
    await answer(hosted, question, speak=False)
    with computed(hosted.pipeline.thinker) as steps:
        got = await answer(hosted, question)
    assert got.done.prompt_tokens + MAX_TOKENS - sum(steps) > 300
    thought = reference.think(question, MAX_TOKENS)
    rows = got.trace("thinker").rows
    np.testing.assert_allclose(
        rows, np.vstack([thought.prompt_rows, thought.reply_rows]), atol=1e-4
    )
    assert_matches(got, reference, question)


@pytest.mark.parametrize("other", [clip(30, sound_seed=32), clip(30), clip(30, 9, sound_seed=31)])
async def test_same_frames_with_other_sound_miss_the_cache(hosted, reference, other):
    first = await answer(hosted, asking(clip(30, sound_seed=31)))
    got = await answer(hosted, asking(other))
    assert_matches(got, reference, asking(other))
    assert got.trace("talker").tokens != first.trace("talker").tokens


async def test_one_prompt_in_two_voices_matches_each(hosted, reference):
    codes = set()
    for voice in hosted.abilities.voices:
        got = await answer(hosted, CASES["picture"], voice=voice)
        assert_matches(got, reference, CASES["picture"], voice=voice)
        codes.add(got.trace("talker").tokens)
    assert len(codes) == 2


@pytest.mark.parametrize("past_a_block", [-2, -1, 0])
async def test_the_talkers_cache_ends_before_the_voice(engine, reference, past_a_block):
    """Wherever in a block the voice's row falls, the second voice does not get the first's."""
    from omni_demo.hosts.vllm.startup import BLOCK_TOKENS

    short = (await answer(engine, asking(text="?"), 1, speak=False)).done.prompt_tokens
    question = asking(text="?" * (1 + (past_a_block - short) % BLOCK_TOKENS))
    await answer(engine, question)
    got = await answer(engine, question, voice="Ethan")
    assert (got.done.prompt_tokens - past_a_block) % BLOCK_TOKENS == 0
    assert_matches(got, reference, question, voice="Ethan")


async def test_four_at_once_are_batched_and_each_matches(engine, reference):
    questions = [
        asking(media) for media in (picture(40), sound(41), clip(42), clip(43, sound_seed=44))
    ]
    with (
        scheduled(engine.pipeline.thinker) as read,
        scheduled(engine.pipeline.talker) as talked,
        starting_together(engine.pipeline.thinker.host, 4),
    ):
        answers = await asyncio.gather(*(answer(engine, question, 16) for question in questions))
    assert max(map(len, read)) == max(map(len, talked)) == 4
    for got, question in zip(answers, questions, strict=True):
        assert_matches(got, reference, question, 16)


async def test_the_persona_opens_the_first_user_turn(hosted, reference):
    got = await answer(hosted, asking(text="Hello."), persona="Talk like a pirate.")
    assert_matches(got, reference, asking(text="Talk like a pirate.\n\nHello."))


async def test_a_soundtrack_that_is_not_to_be_heard_is_left_out(hosted, reference):
    got = await answer(hosted, asking(clip(4, sound_seed=5)), hear_videos=False)
    assert_matches(got, reference, asking(clip(4)))


async def test_the_streamed_waveform_is_near_the_whole_utterance_solve(hosted, reference):
    got = await answer(hosted, CASES["text"], 20)
    codes = list(got.trace("talker").tokens)

    def error(voice):
        whole = reference.sound(codes, voice).numpy()
        return np.linalg.norm(got.samples - whole) / np.linalg.norm(whole)

    assert error("Chelsie") < 0.05 < error("Ethan")


@pytest.mark.parametrize(
    "wrong", [asking(clip(4, sound_seed=6)), asking(clip(4, 4.6, 10, sound_seed=5))]
)
async def test_control_other_media_fails_the_thinker_parity(hosted, reference, wrong):
    got = await answer(hosted, CASES["sounding"])
    with pytest.raises(AssertionError):
        assert_same_choices(got.trace("thinker"), reference.think(wrong, MAX_TOKENS).reply)


async def test_control_wrong_positions_fail_the_thinker_parity(hosted, reference, monkeypatch):
    right = omni_inputs.positions
    monkeypatch.setattr(omni_inputs, "positions", lambda *given: right(*given)[[0, 2, 1]])
    got = await answer(hosted, CASES["sounding"])
    with pytest.raises(AssertionError):
        assert_same_choices(
            got.trace("thinker"), reference.think(CASES["sounding"], MAX_TOKENS).reply
        )


@pytest.mark.parametrize("fault", ["positions off by one", "rows a step late", "other voice"])
async def test_control_a_wrong_input_fails_the_talker_parity(hosted, reference, fault):
    got = await answer(hosted, CASES["sounding"])
    thought = reference.think(CASES["sounding"], MAX_TOKENS)
    if fault == "positions off by one":
        positions = thought.positions.clone()
        positions[:, -1] += 1
        thought = replace(thought, positions=positions)
    elif fault == "rows a step late":
        thought = replace(thought, reply_rows=thought.reply_rows.roll(1, 0))
    wrong = reference.talk(thought, "Ethan" if fault == "other voice" else "Chelsie")
    with pytest.raises(AssertionError):
        assert_same_choices(got.trace("talker"), wrong)
