import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import Qwen2_5OmniToken2WavModel
from transformers.models.qwen2_5_omni.configuration_qwen2_5_omni import Qwen2_5OmniToken2WavConfig

from omni_demo.engines.omni.qwen2_5.code2wav import Code2Wav
from omni_demo.measure.random_omni.token2wav import random_voice
from tests.engines.omni.code2wav.speech import EXACT, build, error, some_codes, speak
from tests.shared import SHARED, needs_shared

FREQUENCIES = "code2wav_dit_model.rotary_embed.inv_freq"
OUTPUT = "code2wav_dit_model.proj_out.weight"


@needs_shared
def test_every_weight_of_the_7b_has_a_place_and_a_stream_holds_14_megabytes():
    config = json.loads((SHARED / "qwen2.5-omni-7b/config.json").read_bytes())["token2wav_config"]
    with torch.device("meta"):
        token2wav = Qwen2_5OmniToken2WavModel(Qwen2_5OmniToken2WavConfig(**config))
    weights = token2wav.state_dict()
    assert sum(weight.numel() for weight in weights.values()) == pytest.approx(449e6, rel=0.01)

    for stored in [{}, {FREQUENCIES: torch.empty(32, device="meta")}]:
        code2wav = Code2Wav(config, weights | stored, device="meta", dtype=torch.bfloat16)
        assert code2wav.codebook_size == 8194
    stream = code2wav.open(code2wav.voice(**random_voice(0)), seed=0)
    assert stream.progress.past.nbytes == 14_155_776


def test_any_missing_weight_is_named(token2wav):
    weights = token2wav.state_dict()
    for missing in list(weights)[::7]:
        with pytest.raises(ValueError, match=f"lacks the code2wav weight {missing}"):
            build(token2wav, {name: weights[name] for name in weights if name != missing})


def test_an_unused_weight_is_named(token2wav):
    with pytest.raises(ValueError, match=r"no place for 1 .* such as extra\.bias"):
        build(token2wav, token2wav.state_dict() | {"extra.bias": torch.zeros(1)})


def test_a_weight_of_the_wrong_shape_is_named(token2wav):
    with pytest.raises(ValueError, match=rf"{OUTPUT} has shape \(80, 3\)"):
        build(token2wav, token2wav.state_dict() | {OUTPUT: torch.zeros(80, 3)})


def test_stored_rotary_frequencies_are_used(token2wav, code2wav):
    codes, stock = some_codes(20), token2wav.code2wav_dit_model.rotary_embed.inv_freq
    same, other = (
        speak(build(token2wav, token2wav.state_dict() | {FREQUENCIES: stored}), codes)
        for stored in [stock, stock / 2]
    )
    assert error(same, speak(code2wav, codes)) < EXACT
    assert error(other, same) > 100 * EXACT


def test_a_checkpoint_and_voice_stored_in_bfloat16_load(token2wav, speaker):
    rounded = {name: weight.bfloat16() for name, weight in token2wav.state_dict().items()}
    widened = {name: weight.float() for name, weight in rounded.items()}
    code2wav, codes = build(token2wav, rounded), some_codes(5)
    assert torch.equal(speak(code2wav, codes), speak(build(token2wav, widened), codes))
    voice = code2wav.voice(speaker["cond"].bfloat16(), speaker["ref_mel"].bfloat16())
    assert error(voice.embedding, code2wav.voice(**speaker).embedding) < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "heun"}, "one of rk4, midpoint, euler"),
        ({"steps": 0}, "at least one step"),
        ({"max_batch": 0}, "at least 1"),
    ],
)
def test_a_bad_setting_is_refused(token2wav, options, message):
    with pytest.raises(ValueError, match=message):
        build(token2wav, **options)


def test_a_model_with_another_block_size_is_refused(token2wav):
    config = token2wav.config.to_dict()
    config["dit_config"]["block_size"] = 32
    with pytest.raises(ValueError, match="block_size of 24"):
        Code2Wav(config, token2wav.state_dict(), device="cpu", dtype=torch.float32)


def test_a_voice_of_the_wrong_shape_is_refused(code2wav, speaker):
    with pytest.raises(ValueError, match=r"not \(1, 192\) and \(1, 80, 400\)"):
        code2wav.voice(speaker["cond"], speaker["ref_mel"].mT)


@pytest.mark.slow
def test_the_package_imports_nothing_but_torch_and_the_standard_library():
    script = """
import sys, torch
before = set(sys.modules)
import omni_demo.engines.omni.qwen2_5.code2wav
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    root = Path(__file__).resolve().parents[4]
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert set(imported.split()) - {"torch"} == {"omni_demo"}
