"""Qwen3-Omni on vLLM against transformers, on the tiny checkpoint.

One engine serves all but the last three. Its steps are short, so most prompts are read in chunks.
"""

import asyncio
from contextlib import ExitStack, aclosing
from dataclasses import replace
from functools import cache
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from transformers import Qwen3OmniMoeForConditionalGeneration

from omni_demo.conversation import Settings, Speech, Turn
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.errors import EngineError
from omni_demo.measure import omni_inputs
from omni_demo.measure.check.parity import omni_parity
from omni_demo.measure.qwen3_reference import Generated, Qwen3Reference, generate
from omni_demo.profiles import load_profile
from tests.engines.omni import answers
from tests.engines.omni.answers import (
    LOGPROB_BOUND,
    assert_same_choices,
    changed,
    computed,
    emptied,
    first,
    running,
    scheduled,
    starting_together,
)
from tests.engines.omni.inputs import asking, clip, picture, sound
from tests.engines.omni.qwen3.cases import CASES, MIXED, PERSONA

slow = pytest.mark.slow

TOKENS, FRAMES = 4, 12
STEP_TOKENS = 37  # odd, so that chunks end inside runs of pictures and of sound
CONTEXT = 1024
VOICE = "Chelsie"
QUICK_CASE = "picture+sound+sounding"


@pytest.fixture(scope="module")
def profile(tiny_qwen3_folder):
    small = {"cache_tokens": 2 * CONTEXT, "step_tokens": STEP_TOKENS}
    tiny = load_profile(tiny_qwen3_folder / "qwen3.yaml")
    return changed(tiny, context_tokens=CONTEXT, thinker=small, talker=small)


@pytest.fixture(scope="module")
def reference(profile):
    return Qwen3Reference(open_checkpoint(profile), profile)


@pytest.fixture(scope="module")
def generated(profile, reference):
    model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(profile.model)
    made = cache(lambda *given: generate(model, reference.processor, profile, *given))
    return lambda question, voice=VOICE, system="": made(question, TOKENS, voice, system)


async def answer(engine, question, max_tokens=TOKENS, **settings):
    return await answers.answer(engine, question, max_tokens, **settings)


def assert_equals(got, wanted):
    assert list(got.trace("thinker").tokens) == wanted.tokens
    assert got.trace("talker").rows.tolist() == wanted.frames
    np.testing.assert_allclose(got.samples, wanted.samples, rtol=0, atol=1e-5)


def assert_equals_the_loop(got, reference, thought, voice=VOICE):
    assert_same_choices(got.trace("thinker"), thought.reply)
    said = reference.talk(thought, voice)
    assert_same_choices(got.trace("talker"), said)
    sound = reference.sound(said.frames, voice)
    assert_equals(got, Generated(thought.reply.tokens, said.frames, sound))


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[] if case == QUICK_CASE else slow) for case in CASES]
)
async def test_tokens_frames_and_sound_equal_generates(engine, generated, reference, case):
    got = await answer(engine, CASES[case])
    assert_equals(got, generated(CASES[case]))
    assert got.trace("talker").rows.shape == (FRAMES, 16)
    assert 0.01 < got.samples.std() < np.abs(got.samples).max() < 1
    # A small fault may change no choice, so the numbers are compared too.
    thought = reference.think(CASES[case], TOKENS)
    assert_same_choices(got.trace("thinker"), thought.reply)
    talker, frames = got.trace("talker"), got.trace("talker").rows.tolist()
    assert_same_choices(talker, reference.talk_forced(thought, VOICE, frames))
    rows = np.vstack([thought.prompt_rows, thought.reply_rows])
    np.testing.assert_allclose(got.trace("thinker").rows, rows, atol=5e-4)


@slow
async def test_the_talker_says_a_text_as_if_the_thinker_had_written_it(engine, reference):
    asked, script = answers.to_say(reference, "Été, 42!")
    got = await answer(engine, asking(text="Été, 42!"), task="say", voice=VOICE)
    said = reference.talk(reference.think_forced(asked, script), VOICE)
    assert_same_choices(got.trace("talker"), said)
    assert_equals(got, Generated(script, said.frames, reference.sound(said.frames, VOICE)))
    with pytest.raises(AssertionError):
        another = reference.think_forced(asked, script[::-1])
        assert_same_choices(got.trace("talker"), reference.talk_forced(another, VOICE, said.frames))


@slow
async def test_a_seed_gives_the_same_words_and_sound_beside_other_answers(engine, monkeypatch):
    monkeypatch.setattr(engine.pipeline.talker.predictor, "_is_greedy", False)
    await answers.assert_seed_holds(engine, STEP_TOKENS)


@slow
@pytest.mark.parametrize("case", MIXED)
async def test_silent_and_sounding_videos_together_equal_the_loop(engine, reference, case):
    with scheduled(engine.pipeline.thinker) as steps:
        got = await answer(engine, MIXED[case])
    assert len(steps) > got.done.prompt_tokens / STEP_TOKENS > 5
    assert_equals_the_loop(got, reference, reference.think(MIXED[case], TOKENS))


@slow
async def test_each_of_three_voices_equals_generates(engine, generated, reference):
    assert engine.abilities.voices == ("Chelsie", "Ethan", "Aiden")
    thought, logprobs = reference.think(CASES["sounding"], TOKENS), []
    for voice in engine.abilities.voices:
        got = await answer(engine, CASES["sounding"], voice=voice)
        assert_equals(got, generated(CASES["sounding"], voice))
        assert_same_choices(got.trace("talker"), reference.talk(thought, voice))
        logprobs.append(got.trace("talker").logprobs)
    # The control. A random talker heeds its voice too little to be sure of choosing otherwise.
    for one, other in combinations(logprobs, 2):
        assert np.abs(np.subtract(one, other)).max() > 10 * LOGPROB_BOUND


@slow
async def test_a_persona_is_the_system_prompt_and_the_talkers_cache_knows(engine, generated):
    """The talker skips the system prompt, but its rows of media depend on it."""
    plain = await answer(engine, CASES["sounding"])
    got = await answer(engine, CASES["sounding"], persona=PERSONA)
    assert_equals(got, generated(CASES["sounding"], system=PERSONA))
    assert got.trace("talker").tokens != plain.trace("talker").tokens


@slow
async def test_a_second_turn_and_a_head_start_are_cached_in_both_stages(engine, generated):
    opening = asking(clip(20, 9.3, 18, sound_seed=21))
    before = await answer(engine, opening)
    second, video = opening.then(Turn.reply(before.text)), clip(22, 9.3, 18, sound_seed=23)
    for prepared, question in [
        (None, second.then(Turn.question("And this?", [sound(23, 1.5)]))),
        (asking(video, text=""), asking(video)),
    ]:
        if prepared:
            await engine.prepare(prepared)
        with computed(engine.pipeline.thinker) as read, computed(engine.pipeline.talker) as talked:
            got = await answer(engine, question)
        assert_equals(got, generated(question))
        assert max(sum(read), sum(talked)) < got.done.prompt_tokens / 2


@slow
async def test_same_frames_with_other_sound_miss_the_cache(engine, generated):
    await answer(engine, CASES["sounding"])
    other = asking(clip(4, sound_seed=6))
    got = await answer(engine, other)
    assert_equals(got, generated(other))
    with pytest.raises(AssertionError):
        assert_equals(got, generated(CASES["sounding"]))


@slow
async def test_four_at_once_are_batched_and_each_equals_generates(engine, generated):
    questions = [CASES[name] for name in ("picture", "sound", "silent", "sounding")]
    talker = engine.pipeline.talker
    await emptied(engine)
    with (
        patch.object(talker, "predictor", wraps=talker.predictor) as predictor,
        starting_together(engine.pipeline.thinker.host, 4),
    ):
        together = await asyncio.gather(*(answer(engine, question) for question in questions))
    assert max(len(call.args[1]) for call in predictor.call_args_list) > 1
    for got, question in zip(together, questions, strict=True):
        assert_equals(got, generated(question))


@slow
async def test_an_answer_preempted_in_both_stages_still_equals_generates(engine, generated):
    preempted = []

    def preempting(host, after):
        step = host.step

        def preempt_once(*given):
            written = [request.num_output_tokens for request in host.scheduler.running]
            if host not in preempted and written == [after]:
                assert host._engine.reset_prefix_cache(reset_running_requests=True)
                preempted.append(host)
            return step(*given)

        return patch.object(host, "step", preempt_once)

    pipeline = engine.pipeline
    with preempting(pipeline.thinker.host, 2), preempting(pipeline.talker.host, 6):
        got = await answer(engine, CASES["three turns"])
    assert len(preempted) == 2
    assert_equals(got, generated(CASES["three turns"]))


@slow
async def test_the_first_sound_needs_one_token_and_one_frame_and_a_stop_frees_all(engine):
    scheduler = engine.pipeline.thinker.host.scheduler

    def until_one_token(request_id, tokens):
        return not any(request.num_output_tokens for request in scheduler.requests.values())

    await emptied(engine)
    with patch.object(scheduler, "may_run", until_one_token):
        async with aclosing(engine.answer(asking(), Settings(max_tokens=50))) as events:
            assert 0.05 < (await first(events, Speech)).seconds <= 0.08
            (talking,) = engine.pipeline.talker._talking.values()
            assert (len(talking.job.tokens), len(talking.job.codes)) == (1, 1)
    await emptied(engine)


@slow
@pytest.mark.parametrize("frames", [1, 7])
async def test_speech_that_ends_by_itself_is_given_out_whole(engine, reference, generated, frames):
    whole = generated(CASES["text"]).frames
    with patch.object(engine.pipeline.talker, "_stop_codes", (whole[frames][0],)):
        got = await answer(engine, CASES["text"])
    np.testing.assert_allclose(got.samples, reference.sound(whole[:frames], VOICE), atol=1e-5)
    await emptied(engine)


@slow
async def test_text_that_ends_by_itself_is_spoken_without_its_stop_token(engine, reference):
    thought = reference.think(CASES["one frame"], TOKENS)
    with patch.object(engine._prompter, "stop_tokens", (thought.reply.tokens[2],)):
        got = await answer(engine, CASES["one frame"], 9)
    assert got.done.finish == "stop"
    assert_equals_the_loop(got, reference, reference.think(CASES["one frame"], 2))


@slow
async def test_the_oldest_media_is_dropped_and_sizes_are_in_whole_tokens(engine):
    earlier = asking(sound(70, 70)).then(Turn.reply("Yes."))
    got = await answer(engine, earlier.then(Turn.question("And?", [sound(71, 9), picture()])), 1)
    assert [len(turn.media) for turn in got.done.given.turns] == [0, 0, 2]
    assert list(got.done.sizes.values()) == [(192, 160)]


@slow
@pytest.mark.parametrize("fault", ["whole positions", "no deepstack", "axes swapped"])
async def test_control_a_wrong_thinker_fails_the_parity(engine, reference, fault):
    got, right = await answer(engine, CASES["sounding"]), omni_inputs.positions
    faults = {
        "whole positions": (omni_inputs, "positions", lambda *given: right(*given).floor()),
        "axes swapped": (omni_inputs, "positions", lambda *given: right(*given)[[0, 2, 1]]),
        "no deepstack": (reference.model.thinker.model, "_deepstack_process", lambda x, *_: x),
    }
    with patch.object(*faults[fault]), pytest.raises(AssertionError):
        assert_same_choices(got.trace("thinker"), reference.think(CASES["sounding"], TOKENS).reply)


@slow
@pytest.mark.parametrize("fault", ["another layer", "whole positions", "text a step late"])
async def test_control_a_wrong_input_fails_the_talkers_parity(engine, reference, fault):
    question = CASES["picture+sound+sounding"]
    got = await answer(engine, question)
    with ExitStack() as faults:
        if fault == "another layer":
            config = reference.model.config.talker_config
            faults.enter_context(patch.object(config, "accept_hidden_layer", 3))
        thought = reference.think(question, TOKENS)
    if fault == "whole positions":
        thought = replace(thought, positions=thought.positions.floor())
    elif fault == "text a step late":
        thought = replace(thought, reply_rows=thought.reply_rows.roll(1, 0))
    with pytest.raises(AssertionError):
        assert_same_choices(got.trace("talker"), reference.talk(thought, VOICE))


@slow
async def test_check_passes_every_part_and_fails_a_wrong_code_predictor(engine, profile):
    reference = Qwen3Reference(open_checkpoint(profile), profile, frugal=True)
    got = await answer(engine, MIXED["sound+sounding+picture+silent"])

    def statuses():
        return {row.name: row.status for row in omni_parity(reference, got, profile, VOICE)}

    assert list(statuses().values()) == ["pass"] * 7
    heads = reference.model.talker.code_predictor.lm_head
    heads[0], heads[1] = heads[1], heads[0]
    assert [name for name, is_ in statuses().items() if is_ == "fail"] == ["parity code predictor"]


@slow
def test_the_torch_host_says_in_one_line_that_it_cannot(profile):
    with pytest.raises(EngineError, match=r"^[^\n]*Qwen3-Omni runs only on vLLM[^\n]*$"):
        load_engine(changed(profile, host="torch"))


@slow
def test_weights_and_caches_are_planned_to_the_byte(engine):
    """But for vLLM's spare block, and the spare row of each buffer."""
    plan, thinker, talker = engine.plan, engine.pipeline.thinker, engine.pipeline.talker
    beside_host = [talker._project_text, talker._project_media]
    held = [
        sum(weight.nbytes for module in modules for weight in module.parameters())
        for modules in ([thinker.host.model], [talker.host.model, *beside_host])
    ]
    stored = open_checkpoint(engine._profile).weights("talker.")
    predictor = [name for name in stored if name.startswith("code_predictor.")]
    held[1] += sum(stored[name].nbytes for name in [*predictor, "model.codec_embedding.weight"])
    assert held == [plan.parts["thinker weights"], plan.parts["talker weights"]]

    buffers = [stage.host.model.hidden_by_slot for stage in (thinker, talker)]
    buffers.append(talker.host.model.row_by_slot)
    for name, stage in (("thinker", thinker), ("talker", talker)):
        caches = stage.host._engine.model_executor.driver_worker.model_runner.kv_caches
        per_token = sum(one.nbytes for one in caches) / (len(buffers[0]) - 1)
        assert plan.parts[f"{name} KV cache"] == per_token * plan.cache_tokens
    by_slot = plan.cache_tokens * sum(buffer[0].nbytes for buffer in buffers)
    waiting = plan.answers_at_once * CONTEXT * buffers[-1][0].nbytes
    assert plan.parts["hidden states"] == by_slot + waiting


@slow
async def test_bf16_with_sampling_varies_and_passes_check(profile):
    sampling = {"dtype": "bfloat16", "talker": {"temperature": 0.9}}
    profile = changed(profile, code2wav={"dtype": "bfloat16"}, **sampling)
    with running(profile) as engine:
        got, again = [await answer(engine, CASES["picture+sound+sounding"]) for _ in range(2)]
    assert got.trace("talker").tokens != again.trace("talker").tokens
    reference = Qwen3Reference(open_checkpoint(profile), profile, frugal=True)
    assert [row.status for row in omni_parity(reference, got, profile, VOICE)] == ["pass"] * 7


@slow
async def test_text_only_writes_the_same_with_no_talker(profile, generated):
    with running(profile, text_only=True) as engine:
        got = await answer(engine, CASES["sounding"])
    assert list(got.trace("thinker").tokens) == generated(CASES["sounding"]).tokens
    assert not (got.speech or engine.abilities.voices)


@slow
async def test_a_folder_is_served_with_its_familys_profile_and_a_compiled_talker(
    profile, generated, tmp_path, monkeypatch
):
    """Its prompt is read in one step."""
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    chosen, _ = profile_for(profile.model)
    assert (chosen.host, chosen.talker.top_k) == ("vllm", 50)
    greedy = profile.talker.model_dump(include={"temperature", "codes_per_token", "spare_codes"})
    question = CASES["silent+sound+picture"]
    with running(
        chosen, media=profile.media, context_tokens=CONTEXT, talker=greedy | {"vllm": {}}
    ) as engine:
        assert not engine.pipeline.talker.host.model.model.do_not_compile
        assert_equals(await answer(engine, question, temperature=0), generated(question))
