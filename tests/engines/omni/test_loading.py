"""Other precisions, the real size, and checkpoints or profiles that are wrong."""

import subprocess
import sys
import weakref
from unittest.mock import patch

import pytest
import torch
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniForConditionalGeneration

from omni_demo.conversation import Speech
from omni_demo.engines.choosing import PREFERRED
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni.qwen2_5.vllm_model import (
    PICTURE_SHAPES,
    OmniDemoTalker,
    OmniDemoThinker,
    talker_config,
)
from omni_demo.engines.omni.vllm_model import thinker_options
from omni_demo.errors import EngineError, InputError
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.vllm.startup import current_platform, engine_arguments
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import (
    MAX_TOKENS,
    answer,
    assert_matches,
    assert_same_choices,
    changed,
    reference_for,
    running,
    unload,
)
from tests.engines.omni.inputs import asking, clip, picture
from tests.engines.omni.published import write_published
from tests.shared import needs_shared
from tests.tiny.awq import pack_thinker
from tests.tiny.omni import write_omni

PLAN = Plan({}, cache_tokens=32_768, answers_at_once=1)


@pytest.mark.slow
async def test_a_raised_temperature_samples_only_from_the_likeliest_tokens(engine, reference):
    question, thinker = asking(picture()), engine.pipeline.thinker
    greedy = reference.think(question, MAX_TOKENS).reply.tokens
    for top_k, is_greedy in [(1, True), (20, False)]:
        with patch.object(thinker, "_stage", thinker._stage.model_copy(update={"top_k": top_k})):
            got = await answer(engine, question, temperature=2, speak=False)
        assert (list(got.trace("thinker").tokens) == greedy) == is_greedy


@pytest.mark.parametrize("name", PREFERRED)
def test_the_built_in_profiles_sample_and_compute_as_the_publishers_do(name):
    profile = load_profile(name)
    assert (profile.temperature, profile.code2wav.dtype) == (0, "float32")


@pytest.mark.slow
async def test_a_compiled_talker_beside_an_uncompiled_thinker_matches_the_reference(
    profile, reference, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    question, compiled = asking(picture(), clip(sound_seed=1)), {"vllm": {"enforce_eager": False}}
    with running(profile, thinker=compiled, talker=compiled) as engine:
        assert not engine.pipeline.talker.host.model.model.do_not_compile
        assert engine.pipeline.thinker.host.model.language_model.model.do_not_compile
        assert_matches(await answer(engine, question), reference, question)


@pytest.mark.slow
async def test_a_talker_shaped_like_the_3bs_matches_the_reference(tmp_path, profile):
    """Its M-RoPE gives the width no section."""
    write_omni(
        tmp_path, talker={"rope_scaling": {"mrope_section": [16, 16, 0], "rope_type": "default"}}
    )
    question = asking(picture(), clip(sound_seed=1))
    with running(profile, model=str(tmp_path / "omni")) as engine:
        got = await answer(engine, question)
    assert_matches(got, reference_for(changed(profile, model=str(tmp_path / "omni"))), question)


@pytest.mark.slow
async def test_text_only_loads_no_talker_and_writes_the_same(tmp_path, profile, reference):
    def without_speech(weights):
        for name in [name for name in weights if not name.startswith("thinker.")]:
            del weights[name]

    write_omni(tmp_path, without_speech)
    question = asking(picture(), clip(sound_seed=1))
    with running(profile, model=str(tmp_path / "omni"), text_only=True) as engine:
        got = await answer(engine, question, speak=True)
        assert (engine.abilities.voices, got.all(Speech)) == ((), [])
        assert not engine.pipeline.thinker.host.model.hidden_by_slot.numel()
    assert_same_choices(got.trace("thinker"), reference.think(question, MAX_TOKENS).reply)


@pytest.mark.slow
async def test_memory_outside_the_plan_is_bounded_and_closing_frees_the_weights(profile):
    with running(profile) as engine:
        await answer(engine, asking(picture()))
        pipeline = engine.pipeline
        shapes = pipeline.thinker.host.model.visual._rope_by_thw_cache
        assert 0 < len(shapes) <= shapes.maxsize == PICTURE_SHAPES
        held = [
            weakref.ref(pipeline.thinker.host.model.hidden_by_slot),
            weakref.ref(next(pipeline.thinker.host.model.parameters())),
            weakref.ref(next(pipeline.talker.host.model.parameters())),
            weakref.ref(pipeline.code2wav.model),
        ]
    assert [part() is None for part in held] == [True] * 4


@pytest.mark.parametrize(
    ("dtype", "options", "backend"),
    [
        ("bfloat16", {}, "FLASH_ATTN"),
        ("bfloat16", {"attention_backend": "TRITON_ATTN"}, "TRITON_ATTN"),
        ("bfloat16", {"attention_config": {"backend": "TRITON_ATTN"}}, None),
        ("float32", {}, None),
    ],
)
def test_attention_on_a_gpu_needs_no_nvcc(
    profile, tiny_folder, monkeypatch, dtype, options, backend
):
    monkeypatch.setattr(current_platform, "is_cuda", lambda: True)
    folder, profile = tiny_folder / "omni", changed(profile, dtype=dtype, thinker={"vllm": options})
    config = Qwen2_5OmniConfig.from_pretrained(folder).get_text_config()
    arguments = engine_arguments(folder, profile, profile.thinker, PLAN, config, {})
    assert arguments.attention_backend == backend


@pytest.mark.slow
def test_the_engines_and_their_stages_import_no_vllm():
    script = """
import sys
sys.modules["vllm"] = None  # importing it now raises
import omni_demo.engines.granite.engine, omni_demo.engines.omni.engine
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_a_missing_weight_is_named(tmp_path, profile):
    write_omni(
        tmp_path, lambda weights: weights.pop("talker.model.layers.1.self_attn.k_proj.weight")
    )
    with (
        pytest.raises(EngineError, match=r"layers\.1\.self_attn\.k_proj\.weight"),
        running(profile, model=str(tmp_path / "omni")),
    ):
        pass


def test_a_folder_that_is_no_checkpoint_is_named(profile, tmp_path):
    with pytest.raises(EngineError, match=r"no config\.json"):
        load_engine(changed(profile, model=str(tmp_path)))


def test_the_7b_is_refused_before_its_download_where_no_gpu_fits(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(EngineError, match="no NVIDIA GPU"):
        load_engine(load_profile("qwen2.5-omni-7b"))


@pytest.mark.parametrize("option", ["enforce_eagre", "block_size"])
def test_a_vllm_option_that_cannot_be_set_is_named(profile, tiny_folder, tmp_path, option):
    config = Qwen2_5OmniConfig.from_pretrained(tiny_folder / "omni").get_text_config()
    stage = changed(profile, thinker={"vllm": {option: 1}}).thinker
    with pytest.raises(InputError, match=option):
        engine_arguments(tmp_path, profile, stage, PLAN, config, {})


@needs_shared
@pytest.mark.parametrize("name", ["qwen2.5-omni-7b", "qwen2.5-omni-7b-awq", "qwen2.5-omni-3b"])
@pytest.mark.parametrize(
    ("stage", "model_class"), [("thinker", OmniDemoThinker), ("talker", OmniDemoTalker)]
)
@pytest.mark.slow
def test_every_weight_at_real_size_has_a_place_of_its_shape(
    tmp_path, monkeypatch, name, stage, model_class
):
    from vllm import ModelRegistry, distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT

    unload()
    monkeypatch.setenv("LD_PRELOAD", "")  # vLLM's CPU backend sets it
    published = write_published(name, tmp_path)
    profile, config = load_profile(name), Qwen2_5OmniConfig.from_pretrained(published)
    packing = getattr(config, "quantization_config", None)
    with torch.device("meta"):
        weights = Qwen2_5OmniForConditionalGeneration(config).state_dict()
    if packing:
        pack_thinker(weights)
    own = {name: weight for name, weight in weights.items() if name.startswith(stage)}
    ModelRegistry.register_model(model_class.__name__, model_class)
    options = {"hf_overrides": talker_config}
    if stage == "thinker":
        options = thinker_options(model_class, profile, packing)
    options["enforce_eager"] = True
    decoder = config.talker_config if stage == "talker" else config.get_text_config()
    arguments = engine_arguments(
        published, profile, getattr(profile, stage), PLAN, decoder, options
    )
    vllm_config = arguments.create_engine_config()
    try:
        with set_current_vllm_config(vllm_config):
            distributed.init_distributed_environment(1, 0, f"file://{tmp_path}/store", 0, "gloo")
            distributed.ensure_model_parallel_initialized(1, 1)
            with torch.device("meta"):
                model = model_class(vllm_config=vllm_config)
    finally:
        distributed.cleanup_dist_env_and_memory()
        _ROPE_DICT.clear()  # a later engine would be handed these meta tensors

    assert model.load_weights(weights.items()) >= dict(model.named_parameters()).keys()
    assert sum(map(torch.numel, model.parameters())) == sum(map(torch.numel, own.values()))

    name = f"{stage}.model.layers.3.self_attn.q_proj.bias"
    with pytest.raises((AssertionError, RuntimeError)):
        model.load_weights((weights | {name: weights[name][:-1]}).items())
    with pytest.raises(ValueError, match="unused"):
        model.load_weights((weights | {f"{stage}.unused.weight": weights[name]}).items())
