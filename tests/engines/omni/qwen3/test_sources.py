"""A Qwen3-Omni by its hub name, and as training leaves it."""

import peft
import pytest
from transformers import Qwen3OmniMoeForConditionalGeneration

from omni_demo.engines.choosing import profile_for
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.engines.omni.weights import stored_places
from omni_demo.errors import EngineError
from tests.engines.hub import files_of, local_hub
from tests.tiny.tuned import train, with_adapter

pytestmark = pytest.mark.slow

ATTENTION = "thinker.model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def base(tiny_qwen3_folder):
    return tiny_qwen3_folder / "qwen3"


@pytest.fixture
def model(base):
    return Qwen3OmniMoeForConditionalGeneration.from_pretrained(base)


def served(name, base=None):
    profile, _ = profile_for(str(name), base=base and str(base))
    assert (profile.host, profile.talker.top_k) == ("vllm", 50)  # Qwen3's profile
    return open_checkpoint(profile).download()


def assert_holds(checkpoint, model):
    weights = checkpoint.weights()
    assert weights.keys() == stored_places(model).keys()
    assert weights[ATTENTION].allclose(model.get_parameter(ATTENTION), atol=1e-6)
    expert = weights["thinker.model.layers.1.mlp.experts.3.down_proj.weight"]
    assert expert.equal(model.thinker.model.layers[1].mlp.experts.down_proj[3])
    assert set(checkpoint.speakers) == {"Chelsie", "Ethan", "Aiden"}


def test_by_its_hub_name(base, model, monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path) as hub:
        hub.push("their/qwen3", files_of(base))
        assert_holds(served("their/qwen3"), model)


@pytest.mark.parametrize("part", ["", "thinker"], ids=["whole", "thinker alone"])
def test_saved_by_transformers(base, model, part, tmp_path):
    train(model.thinker.model.layers)
    model.get_submodule(part).save_pretrained(tmp_path)
    assert_holds(served(tmp_path, base), model)


def test_a_lora_of_attention_is_merged(base, model, tmp_path):
    before = model.get_parameter(ATTENTION).clone()
    config = peft.LoraConfig(r=4, target_modules=r"model\.layers\.\d+\.self_attn\.._proj")
    adapted = with_adapter(model.thinker, config)
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    adapted.merge_and_unload()
    assert not model.get_parameter(ATTENTION).allclose(before, atol=1e-3)
    assert_holds(served(tmp_path, base), model)


def test_a_lora_of_the_experts_is_refused_in_one_line(base, model, tmp_path):
    config = peft.LoraConfig(r=4, target_modules=[], target_parameters=["experts.down_proj"])
    with_adapter(model.thinker, config).save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises(EngineError, match=r"^[^\n]*cannot be merged here\.$"):
        served(tmp_path, base)
