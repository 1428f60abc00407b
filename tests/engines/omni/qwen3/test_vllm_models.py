"""vLLM's thinker and talker from the published configuration. Its own kernels do not run."""

import shutil

import pytest
import torch
from torch import nn

from omni_demo.engines.omni.qwen3.vllm_model import load_talker, load_thinker
from omni_demo.errors import EngineError
from tests.engines.omni.qwen3.test_real_size import BF16, PUBLISHED, published
from tests.engines.omni.unstarted import TOKENS, built, zeros
from tests.shared import needs_shared

pytestmark = [pytest.mark.slow, needs_shared]


@pytest.fixture
def folder(tiny_qwen3_folder, tmp_path):
    folder = shutil.copytree(tiny_qwen3_folder / "qwen3", tmp_path / "published")
    shutil.copyfile(PUBLISHED / "config.json", folder / "config.json")
    return folder


def without_experts(decoder):
    """Their kernel is the CPU's here."""
    for layer in decoder.layers:
        layer.mlp = nn.Identity()


@pytest.mark.parametrize(("load", "prefix"), [(load_thinker, "thinker."), (load_talker, "talker.")])
def test_the_published_tensors_fill_every_parameter(folder, load, prefix):
    weights = {prefix + name: like.to("meta") for name, like in sorted(published(prefix).items())}
    with built(load, folder, BF16, "meta") as (model, _):
        assert model.load_weights(weights.items()) >= dict(model.named_parameters()).keys()

        name = f"{prefix}model.layers.19.self_attn.o_proj.weight"  # the controls
        with pytest.raises(AssertionError):
            model.load_weights([(name, weights[name][1:])])
        with pytest.raises(EngineError, match="lacks"):
            model.load_weights([(name, weights[name])])


def test_the_thinker_takes_a_step_with_deepstack_and_never_waits_for_the_device(folder):
    with built(load_thinker, folder, BF16) as (model, cuda):
        without_experts(model.language_model.model)
        ids, positions = zeros(TOKENS, dtype=torch.int64), zeros(3, TOKENS, dtype=torch.int64)
        is_media = torch.arange(TOKENS) < 5
        inputs = model.embed_input_ids(ids, [zeros(5, 4 * 2048)], is_multimodal=is_media)
        hidden = model(None, positions, inputs)
        assert (hidden.shape, hidden.dtype, cuda.waits) == ((TOKENS, 2048), torch.bfloat16, [])

        model.deepstack_input_embeds[0] = torch.zeros(TOKENS, 2048)  # the control
        with pytest.raises(RuntimeError, match="device"):
            model(None, positions, inputs)


def test_the_talker_takes_a_step_and_never_waits_for_the_device(folder):
    with built(load_talker, folder, BF16) as (model, cuda):
        without_experts(model.model)
        ids = zeros(TOKENS, dtype=torch.int64)
        logits = model.compute_logits(model(ids, ids))
        assert (logits.shape, logits.device.type, cuda.waits) == ((TOKENS, 3072), "cuda", [])
