"""A fine-tune's base and profile are found from its small files, with no torch."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from omni_demo.engines.choosing import profile_for
from omni_demo.engines.omni.sources import Source, find_base
from omni_demo.errors import EngineError, InputError
from omni_demo.profiles import BUILT_IN, load_profile
from tests.engines.hub import local_hub
from tests.nvidia import pretend_gpu

SEVEN, THREE = "Qwen/Qwen2.5-Omni-7B", "Qwen/Qwen2.5-Omni-3B"
H100, A10G = "NVIDIA H100, 81000, 9.0, 580.65.06", "NVIDIA A10G, 22500, 8.6, 580.65.06"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path / "hf") as hub:
        yield hub


def adapter(folder, width=3584, record=None):
    folder.mkdir(parents=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": record}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = {"model.layers.0.self_attn.q_proj.lora_A.weight": np.zeros((1, width))}
    save_file(tensors, folder / "adapter_model.safetensors")
    return str(folder)


@pytest.mark.parametrize(
    ("record", "width", "base", "why"),
    [
        (THREE, 1, THREE, "records it"),
        ("/root/.cache/modelscope/hub/models/Qwen/Qwen2___5-Omni-3B", 1, THREE, "records /root"),
        ("/hf/hub/models--Qwen--Qwen2.5-Omni-3B/snapshots/0a1b", 1, THREE, "records /hf"),
        ("D:\\models\\qwen2.5-omni-7b\\", 1, SEVEN, "records D:"),
        ("/data/base", 2048, THREE, "same shapes, and the recorded /data/base cannot be reached"),
        ("their/private", 3584, SEVEN, "their/private cannot be reached"),
        (None, 3584, SEVEN, "same shapes"),
    ],
)
def test_the_base_is_the_record_or_else_of_the_same_shapes(tmp_path, record, width, base, why):
    found, reason = find_base(Source(adapter(tmp_path / "mine", width, record)))
    assert found == base and why in reason


@pytest.mark.parametrize(
    ("card", "width", "name"),
    [
        (H100, 3584, "qwen2.5-omni-7b"),
        (A10G, 3584, "qwen2.5-omni-7b-fp8"),  # where the base itself would be AWQ
        (H100, 2048, "qwen2.5-omni-3b"),
    ],
)
def test_a_fine_tune_gets_its_bases_profile_and_licence_under_its_own_name(
    tmp_path, monkeypatch, hub, card, width, name
):
    pytest.importorskip("vllm")
    pretend_gpu(card, tmp_path, monkeypatch)
    folder, wanted = adapter(tmp_path / "pirate/checkpoint-20", width), load_profile(name)
    profile, remarks = profile_for(folder)
    title = f"pirate/checkpoint-20, based on {wanted.title}"
    assert profile == wanted.model_copy(update={"model": folder, "title": title})
    assert wanted.licence in " ".join(remarks)
    assert not hub.requests


@pytest.mark.parametrize(
    ("packing", "title"), [(None, "Qwen2.5-Omni-7B"), ({"quant_method": "awq"}, "Omni-7B-AWQ")]
)
def test_a_thinker_is_known_by_its_configuration(tmp_path, monkeypatch, packing, title):
    pretend_gpu(H100, tmp_path, monkeypatch)
    config = {"text_config": {"hidden_size": 3584}, "quantization_config": packing}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(EngineError, match=r"no model\.safetensors"):  # or the base would be served
        profile_for(str(tmp_path))
    (tmp_path / "model.safetensors").touch()
    assert profile_for(str(tmp_path))[0].title.endswith(title)


def test_a_published_name_gets_its_own_profile(tmp_path, monkeypatch):
    pretend_gpu(H100, tmp_path, monkeypatch)
    assert profile_for(THREE)[0] == load_profile("qwen2.5-omni-3b")


def test_the_named_base_comes_before_the_record_and_a_profiles_own(tmp_path):
    folder = adapter(tmp_path / "mine", record=f"{SEVEN}-AWQ")
    with pytest.raises(EngineError, match=r"cannot be merged into the AWQ weights.*--base"):
        profile_for(folder)
    assert profile_for(folder, base=SEVEN)[0].base == SEVEN
    assert profile_for(folder, base="qwen2.5-omni-7b-fp8")[0].quantization == "fp8"

    path, text = tmp_path / "mine.yaml", BUILT_IN["qwen2.5-omni-7b"].read_text()
    path.write_text(text.replace(SEVEN, f"me/mine\nrevision: v1\nbase: {THREE}"))
    profile, _ = profile_for(str(path))
    assert (profile.model_at_revision, profile.base) == ("me/mine@v1", THREE)
    assert "non-commercial" in profile.licence
    assert profile_for(str(path), base=SEVEN)[0].base == SEVEN
    path.write_text(text.replace(SEVEN, "mine\nrevision: v1"))
    with pytest.raises(InputError, match="revision: only for a `model` on the hub"):
        load_profile(path)


def test_with_no_base_to_be_found_the_refusal_asks_for_one(tmp_path):
    with pytest.raises(EngineError, match=r"/gone, leads to none.*--base"):
        profile_for(adapter(tmp_path / "mine", 7, "/gone"))


def test_of_several_runs_none_is_guessed(tmp_path):
    for run in ("v0", "v1"):
        adapter(tmp_path / run / "checkpoint-1")
    with pytest.raises(EngineError, match=r"several runs \(v0/, v1/\)"):
        profile_for(str(tmp_path))


@pytest.mark.parametrize(
    ("model", "base", "words"),
    [
        ("profiles/mine.yaml", None, "neither a profile"),
        ("profiles/mine.YML", None, "neither a profile"),
        ("./output/lora", None, "neither a profile"),
        ("mine", "profiles/base.yaml", "neither a profile"),
        ("mine/adapter_model.safetensors", None, "give the folder"),
        ("mine", "cpu", "a base must be an Omni model"),
        ("cpu", SEVEN, "not the cascade engine"),
        (None, SEVEN, "with --model"),
    ],
)
def test_a_wrong_name_is_refused_and_never_sent_to_the_hub(
    tmp_path, monkeypatch, hub, model, base, words
):
    monkeypatch.chdir(tmp_path)
    adapter(tmp_path / "mine")
    with pytest.raises(InputError, match=words):
        profile_for(model, base=base)
    assert not hub.requests
