"""The memory plan: at the real sizes, and against what the tiny engine really holds."""

import math
from functools import cache

import pytest
from transformers import Qwen2_5OmniConfig

from omni_demo.engines.choosing import FALLBACK, PREFERRED, offers, pick
from omni_demo.engines.omni.qwen2_5.memory import Qwen25Parts
from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import Gpu
from omni_demo.hosts.memory import GB, fitted_plan, smallest_plan
from omni_demo.hosts.vllm.startup import BLOCK_TOKENS
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import changed
from tests.engines.omni.published import published_config, real_size_config
from tests.shared import needs_shared


@cache
def sized(name, text_only=False):
    profile = changed(load_profile(name), text_only=text_only)
    return profile, Qwen25Parts(Qwen2_5OmniConfig.from_dict(real_size_config(name)), profile)


def card(gigabytes):
    return Gpu("card", round(gigabytes * GB), capability=8.9, driver=580)


def test_weights_and_caches_are_planned_to_the_byte(engine):
    """But for vLLM's spare block, and the spare row of each buffer."""
    plan, with_spare = engine.plan, engine.plan.cache_tokens + BLOCK_TOKENS
    thinker, talker = engine.pipeline.thinker.host, engine.pipeline.talker.host
    for stage, host in (("thinker", thinker), ("talker", talker)):
        assert plan.parts[f"{stage} weights"] == sum(one.nbytes for one in host.model.parameters())
        caches = host._engine.model_executor.driver_worker.model_runner.kv_caches
        per_token = sum(cache.nbytes for cache in caches) / with_spare
        assert plan.parts[f"{stage} KV cache"] == per_token * plan.cache_tokens
    buffers = thinker.model.hidden_by_slot, talker.model.row_by_slot
    assert [len(buffer) for buffer in buffers] == [with_spare + 1] * 2
    rows = 2 * plan.cache_tokens + plan.answers_at_once * engine.abilities.context_tokens
    assert plan.parts["hidden states"] == rows * buffers[0][0].nbytes


@needs_shared
@pytest.mark.parametrize("name", ["qwen2.5-omni-7b", "qwen2.5-omni-7b-awq"])
@pytest.mark.slow
def test_the_sizes_used_here_are_the_published_ones(name):
    profile, parts = sized(name)
    published = Qwen25Parts(Qwen2_5OmniConfig.from_dict(published_config(name)), profile)
    assert parts(4096, 2) == published(4096, 2)


@pytest.mark.parametrize("text_only", [False, True])
@pytest.mark.parametrize("name", PREFERRED)
@pytest.mark.slow
def test_a_profile_states_the_size_of_its_smallest_plan(name, text_only):
    profile, parts = sized(name, text_only)
    tenths = math.ceil(10 * smallest_plan(profile, parts).total_bytes / GB)
    assert profile.least_gigabytes == tenths / 10


@pytest.mark.parametrize(
    ("gigabytes", "name", "answers", "cache_tokens"),
    [
        (17, "qwen2.5-omni-3b", 1, 32_768),
        (20, "qwen2.5-omni-7b-awq", 1, 32_768),
        (24, "qwen2.5-omni-7b-fp8", 1, 32_768),
        (48, "qwen2.5-omni-7b", 16, 98_304),
        (80, "qwen2.5-omni-7b", 16, 131_072),
    ],
)
def test_each_card_gets_the_best_profile_and_a_plan_that_fits(
    gigabytes, name, answers, cache_tokens
):
    gpu = card(gigabytes)
    assert pick(offers(gpu), gpu)[0] == name
    plan = fitted_plan(*sized(name), gpu)
    assert (plan.answers_at_once, plan.cache_tokens) == (answers, cache_tokens)
    assert plan.total_bytes <= gpu.free_bytes


def test_the_7bs_parts_have_their_known_sizes():
    parts = smallest_plan(*sized("qwen2.5-omni-7b")).parts
    assert parts["thinker KV cache"] == 32_768 * 28 * 2 * 4 * 128 * 2
    assert parts["talker KV cache"] == 32_768 * 24 * 2 * 4 * 128 * 2
    # The published files hold 22.4 GB, of which code2wav, in float32, is 1.8 GB.
    assert (parts["thinker weights"] + parts["talker weights"]) / GB == pytest.approx(20.6, abs=0.1)


@pytest.mark.slow
def test_text_only_plans_nothing_that_speaks():
    parts = smallest_plan(*sized("qwen2.5-omni-7b", text_only=True)).parts
    assert "thinker weights" in parts
    assert not [part for part in parts if part.startswith(("talker", "code2wav", "hidden"))]


def test_a_checkpoint_too_large_for_the_card_says_what_it_needs():
    with pytest.raises(EngineError, match=r"needs 29\.5 GB, and the card has 24\.0 GB free"):
        fitted_plan(*sized("qwen2.5-omni-7b"), card(24))
    assert pick(offers(card(12)), card(12))[0] == FALLBACK


def test_caches_sized_by_hand_are_taken_at_their_word():
    profile, parts = sized("qwen2.5-omni-7b")
    plan = fitted_plan(changed(profile, thinker={"cache_tokens": 65_536}), parts, card(30))
    assert (plan.answers_at_once, plan.cache_tokens) == (16, 65_536)
