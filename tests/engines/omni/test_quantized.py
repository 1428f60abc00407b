"""bf16, an AWQ checkpoint and an fp8 thinker, on the kernels that vLLM has for this machine."""

import json

import numpy as np
import pytest
import torch

from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.errors import EngineError, InputError
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import answer, changed, running
from tests.engines.omni.inputs import asking, clip, picture
from tests.tiny.awq import CONFIG, round_to_awq, write_awq
from tests.tiny.omni import write_omni

pytestmark = pytest.mark.slow

QUESTION = asking(picture(), clip(sound_seed=1))


def running_awq(folder, **changes):
    return running(load_profile(folder / "omni-awq.yaml"), **changes)


async def first_rows(engine):
    got = await answer(engine, QUESTION, 1)
    assert got.samples.std() > 0.01
    stages = engine.pipeline.thinker, engine.pipeline.talker
    rounded = {
        name
        for stage in stages
        for name, weight in stage.host.model.named_parameters()
        if weight.dtype in (torch.int32, torch.float8_e4m3fn)
    }
    return got.trace("thinker").rows[: got.done.prompt_tokens], rounded


def distance(rows, wanted):
    return np.linalg.norm(rows - wanted) / np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def sampling_bf16(profile):
    # With no top-k or top-p, ids past the codebook would come up unless they were suppressed.
    talker = {"temperature": 2, "top_k": 8448, "top_p": 1}
    return changed(profile, dtype="bfloat16", temperature=0.9, talker=talker)


@pytest.fixture(scope="module")
async def unrounded(load_shared, sampling_bf16):
    rows, rounded = await first_rows(load_shared(sampling_bf16))
    assert not rounded
    return rows


async def test_bf16_with_sampling_gives_varied_answers_and_valid_codes(load_shared, sampling_bf16):
    answers = [await answer(load_shared(sampling_bf16), QUESTION, 40) for _ in range(2)]
    assert answers[0].text != answers[1].text
    for got in answers:
        assert 8000 < max(got.trace("talker").tokens) < 8194
        assert np.isfinite(got.samples).all()
        assert got.samples.std() > 0.01


async def test_awq_gives_what_its_weights_stand_for(tmp_path, profile, unrounded):
    write_awq(tmp_path)
    write_omni(tmp_path, round_to_awq)
    # The published configuration beside plain weights: their names decide.
    config = tmp_path / "omni/config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"quantization_config": CONFIG}))

    with running_awq(tmp_path) as engine:
        rows, packed = await first_rows(engine)
    with running(profile, model=str(tmp_path / "omni"), dtype="bfloat16") as engine:
        wanted, none = await first_rows(engine)
    assert packed and not none
    assert all(name.startswith("language_model.model.layers.") for name in packed)
    assert distance(rows, wanted) < 0.03 < 0.1 < distance(rows, unrounded)


async def test_fp8_rounds_the_thinkers_language_model_alone(profile, unrounded):
    with running(profile, dtype="bfloat16", quantization="fp8") as engine:
        rows, rounded = await first_rows(engine)
    assert len(rounded) == 2 * 4  # layers, and linear maps in each
    assert all(name.startswith("language_model.model.layers.") for name in rounded)
    assert 0 < distance(rows, unrounded) < 0.15 < distance(rows[1:], unrounded[:-1])


def test_a_missing_packed_weight_is_named(tmp_path):
    write_awq(tmp_path, lambda weights: weights.pop("thinker.model.layers.1.mlp.up_proj.qzeros"))
    with (
        pytest.raises(EngineError, match=r"layers\.1\.mlp\.up_proj\.qzeros"),
        running_awq(tmp_path),
    ):
        pass


def test_a_packed_talker_is_refused_by_name(tmp_path):
    name = "talker.model.layers.0.mlp.up_proj.qweight"
    write_awq(tmp_path, lambda weights: weights.update({name: torch.zeros(1)}))
    with pytest.raises(EngineError, match=name):
        open_checkpoint(load_profile(tmp_path / "omni-awq.yaml"))


def test_fp8_on_top_of_awq_is_refused(tmp_path):
    write_awq(tmp_path)
    with (
        pytest.raises(InputError, match="already quantized"),
        running_awq(tmp_path, quantization="fp8"),
    ):
        pass
