"""Each bound passes a right engine and catches a fault. With -s, the figures are printed.

The engine is real vLLM in bfloat16 on the tiny AWQ checkpoint, sampling as the real profiles do.
It is loaded once, by a whole check. Faults go in on the reference's side, which comes to the same.
"""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest
import torch
from transformers import Qwen2_5OmniForConditionalGeneration

from omni_demo.conversation import Trace
from omni_demo.errors import EngineError
from omni_demo.measure import omni_reference
from omni_demo.measure.check import parity
from omni_demo.measure.check.parity import BOUNDS, granite_parity, omni_parity, probe
from omni_demo.measure.check.steps import run_check
from omni_demo.measure.granite_reference import GraniteReference
from omni_demo.measure.omni_weights import StoredLinear
from omni_demo.media import Reader
from omni_demo.presets import SHIPPED_GALLERIES, PresetSettings, load_galleries
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import changed, reference_for
from tests.engines.omni.inputs import asking, picture
from tests.measure.check.fp8 import linear_in_fp8
from tests.tiny.awq import round_to_awq, write_awq
from tests.tiny.granite import write_granite
from tests.tiny.omni import write_omni

pytestmark = pytest.mark.slow

VOICE = "Chelsie"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("vllm")
    folder = tmp_path_factory.mktemp("awq")
    write_awq(folder)
    return folder


@pytest.fixture(scope="module")
def profile(folder):
    sampling = {"temperature": 0.7, "talker": {"temperature": 0.9}}
    return changed(load_profile(folder / "omni-awq.yaml"), **sampling)


@pytest.fixture(scope="module")
def reference(profile):
    return reference_for(profile, frugal=True)


@pytest.fixture(scope="module")
def check(profile):
    """Its rows by name, and the answer whose parity it judged."""
    presets = [each for one in load_galleries(SHIPPED_GALLERIES)[0] for each in one.presets]
    # A tiny model never stops by itself, and its noise is no more right for being longer.
    [sign] = [preset for preset in presets if preset.name == "sign"]
    brief = sign.model_copy(update={"settings": PresetSettings(max_tokens=8), "follow_ups": ()})
    with patch.object(parity, "omni_parity", wraps=omni_parity) as judge:
        rows = run_check(profile, [brief], lambda step, share: None)
    assert judge.called, rows
    return {row.name: row for row in rows}, judge.call_args.args[1]


@pytest.fixture(scope="module")
def reply(check):
    return check[1]


def failed(findings):
    findings = list(findings)
    print("", *(f"{row.name}: {row.detail}" for row in findings), sep="\n")
    return {row.name.removeprefix("parity ") for row in findings if row.status == "fail"}


def trace_of(reply, stage):
    return next(trace for trace in reply.traces if trace.stage == stage)


def with_trace(reply, stage, **changes):
    others = [trace for trace in reply.traces if trace.stage != stage]
    return replace(reply, traces=[*others, replace(trace_of(reply, stage), **changes)])


def thinker_layers(reference):
    layers = reference.model.thinker.model.layers.modules()
    return [layer for layer in layers if isinstance(layer, StoredLinear)]


@pytest.fixture
def off_by_one(monkeypatch):
    """Every position after the prompt."""
    right = omni_reference.continued

    def wrong(positions, steps):
        return torch.cat([positions, right(positions, steps)[:, -steps:] + 1], dim=1)

    monkeypatch.setattr(omni_reference, "continued", wrong)


@pytest.fixture
def fp8(reference, profile, monkeypatch):
    for layer in thinker_layers(reference):
        rounded = partial(linear_in_fp8, weight=layer.read(), bias=layer.bias)
        monkeypatch.setattr(layer, "forward", rounded)
    return changed(profile, quantization="fp8")


def test_a_sampling_engine_on_awq_weights_passes_parity_and_fails_all_else(check):
    rows, _ = check
    parts = ["thinker", "prompt rows", "reply rows", "media rows", "talker", "code2wav"]
    assert failed(rows.values()) == {"preset sign", "round trip"}
    assert [name for name in rows if rows[name].status == "pass"] == [f"parity {p}" for p in parts]
    assert "thinker KV cache" in rows["memory"].detail


def test_control_bfloat16_misses_the_float32_bound(reference, reply, profile):
    rows = omni_parity(reference, reply, changed(profile, dtype="float32"), VOICE)
    assert failed(rows) == {"thinker", "prompt rows", "reply rows", "media rows", "talker"}


def test_control_positions_off_by_one_fail(reference, reply, profile, off_by_one):
    assert failed(omni_parity(reference, reply, profile, VOICE)) >= {"reply rows", "talker"}


def test_control_mixed_up_patches_fail_the_media_rows(reference, reply, profile, monkeypatch):
    merger = reference.model.thinker.visual.merger
    monkeypatch.setattr(merger, "forward", lambda x, right=merger.forward: right(x).roll(1, 1))
    assert "media rows" in failed(omni_parity(reference, reply, profile, VOICE))


def test_control_one_token_far_off_fails_though_the_mean_passes(reference, reply, profile):
    first, *rest = trace_of(reply, "thinker").logprobs
    wrong = with_trace(reply, "thinker", logprobs=(first - 1.5, *rest))
    [row] = omni_parity(reference, wrong, profile, None)
    assert (row.status, row.value < BOUNDS["bfloat16"]) == ("fail", True)


def test_control_another_voice_fails_code2wav(reference, reply, profile):
    assert failed(omni_parity(reference, reply, profile, "Ethan")) == {"code2wav"}


def test_an_fp8_thinker_meets_its_own_bound(reference, reply, fp8):
    assert not failed(omni_parity(reference, reply, fp8, VOICE))


def test_control_beside_an_fp8_thinker_positions_off_by_one_still_fail(
    reference, reply, fp8, off_by_one
):
    assert "talker" in failed(omni_parity(reference, reply, fp8, VOICE))


def test_control_swapped_projections_miss_even_the_fp8_bound(reference, reply, fp8, monkeypatch):
    for layer in reference.model.thinker.model.layers:
        gate, up = layer.mlp.gate_proj.forward, layer.mlp.up_proj.forward
        monkeypatch.setattr(layer.mlp.gate_proj, "forward", up)
        monkeypatch.setattr(layer.mlp.up_proj, "forward", gate)
    rows = omni_parity(reference, reply, fp8, VOICE)
    assert failed(rows) >= {"prompt rows", "reply rows"}


def test_a_text_only_profile_compares_the_thinker_and_loads_no_more(folder, reply, profile):
    profile = changed(profile, text_only=True)
    reference = reference_for(profile, frugal=True)
    rows = omni_parity(reference, with_trace(reply, "thinker", rows=None), profile, None)
    assert [(row.name, row.status) for row in rows] == [("parity thinker", "pass")]
    assert [name for name, _ in reference.model.named_children()] == ["thinker"]


def test_a_log_probability_that_is_not_a_number_fails(reference, reply, profile):
    logprobs = (float("nan"), *trace_of(reply, "thinker").logprobs[1:])
    [row] = omni_parity(reference, with_trace(reply, "thinker", logprobs=logprobs), profile, None)
    assert (row.status, row.value) == ("fail", None)


def test_an_empty_trace_or_another_prompt_is_no_agreement(reference, reply, profile):
    with pytest.raises(EngineError, match="nothing to compare"):
        list(omni_parity(reference, with_trace(reply, "thinker", tokens=()), profile, None))
    other = replace(reply, done=replace(reply.done, given=asking()))
    with pytest.raises(EngineError, match="The prompt has"):
        list(omni_parity(reference, other, profile, None))


def test_the_frugal_reference_holds_no_linear_layer_of_the_decoders(reference):
    held = [name for name, _ in reference.model.named_parameters()]
    assert not [name for name in held if name.endswith(("_proj.weight", "head.weight"))]


def test_unpacked_awq_weights_equal_what_transformers_loads_from_plain_ones(folder, profile):
    write_omni(folder, round_to_awq)
    stock = Qwen2_5OmniForConditionalGeneration.from_pretrained(folder / "omni", dtype="float32")
    ours = reference_for(changed(profile, dtype="float32")).model
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(dict(ours.named_buffers()), dict(stock.named_buffers()))


def test_forcing_the_greedy_choices_gives_their_log_probabilities(folder, profile):
    reference = reference_for(changed(profile, dtype="float32"))
    thought = reference.think(asking(picture()), 6)
    codes = reference.talk(thought, VOICE)
    forced = reference.think_forced(asking(picture()), thought.reply.tokens)
    assert forced.reply.logprobs == pytest.approx(thought.reply.logprobs, abs=1e-4)
    said = reference.talk_forced(forced, VOICE, codes.tokens)
    assert said.logprobs == pytest.approx(codes.logprobs, abs=1e-4)


def test_control_a_swapped_adapter_fails_both_of_granites_passes(tmp_path, reply):
    """tests/test_check.py has the real engine. Here transformers plays it, right and wrong."""
    write_granite(tmp_path)
    profile = changed(load_profile(tmp_path / "granite.yaml"), dtype="bfloat16")
    reference = GraniteReference(profile)
    given, _ = probe(profile, Reader(profile.media, profile.limits))
    traces = [Trace(stage, tuple(range(66, 96)), ()) for stage in ("listen", "write")]

    def failures(swap_adapter):
        scores = reference.score(given, traces, swap_adapter=swap_adapter)
        scored = [
            replace(trace, logprobs=score.logprobs)
            for trace, score in zip(traces, scores, strict=True)
        ]
        answer = replace(reply, traces=scored, done=replace(reply.done, given=given))
        return failed(granite_parity(reference, answer, profile))

    assert failures(swap_adapter=False) == set()
    assert failures(swap_adapter=True) == {"listen", "write"}
