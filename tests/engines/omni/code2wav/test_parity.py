"""Our waveform against transformers' over the whole utterance, with controls that must miss."""

from dataclasses import replace

import pytest
import torch

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen2_5.code2wav import noise
from omni_demo.engines.omni.qwen2_5.code2wav import stream as stream_module
from omni_demo.engines.omni.qwen2_5.code2wav.dit import DiT
from omni_demo.engines.omni.qwen2_5.code2wav.solver import Solver
from omni_demo.measure.code2wav import reference_mel, reference_waveform
from omni_demo.measure.random_omni.token2wav import BIGVGAN, DIT, random_token2wav
from tests.engines.omni.code2wav.speech import (
    BFLOAT16,
    CHUNKED_VOCODER,
    EXACT,
    STREAMED,
    build,
    chunks_of,
    error,
    opened,
    some_codes,
    speak,
)

CODES = some_codes(244)  # enough for every size of chunk, and a last one that is part padding
REAL_VOCODER_LAYOUT = {"upsample_initial_channel": 64}


@pytest.fixture(scope="module")
def reference(token2wav, speaker):
    return reference_waveform(token2wav, CODES, **speaker, seed=0)


def test_the_reference_is_what_transformers_makes_of_the_same_noise(
    token2wav, speaker, monkeypatch
):
    codes = some_codes(30)
    reference = reference_waveform(token2wav, codes, **speaker, seed=0)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise(0, 60)[None])
    stock = token2wav(torch.tensor([codes]), speaker["cond"], speaker["ref_mel"])
    assert error(reference, stock) < EXACT
    assert stock.std() > 0.03


@pytest.mark.parametrize(
    ("solver", "steps"), [("euler", 1), ("euler", 9), ("midpoint", 4), ("rk4", 9)]
)
def test_one_window_over_the_whole_utterance_gives_the_reference_mel(
    token2wav, speaker, solver, steps
):
    weights = LayerWeights(token2wav.state_dict(), torch.device("cpu"), "code2wav")
    config = token2wav.config.dit_config.to_dict()
    dit = DiT(config, weights, "code2wav_dit_model", Solver(solver, steps), torch.float32)
    codes = some_codes(48)
    mel, _ = dit.solve(
        torch.tensor([codes]),
        noise(0, 96)[None],
        torch.tensor([[0, 96]]),
        dit.embed_voice(**speaker)[None],
        torch.zeros(1, *dit.past_shape),
    )
    assert (
        error(mel[0], reference_mel(token2wav, codes, *speaker.values(), 0, solver, steps)) < EXACT
    )


@pytest.mark.parametrize("count", [1, 11, 12, 13, 23, 24])
def test_speech_that_fits_the_first_window_is_exact(token2wav, code2wav, speaker, count):
    codes = some_codes(count)
    assert (
        error(speak(code2wav, codes), reference_waveform(token2wav, codes, **speaker, seed=0))
        < EXACT
    )


def test_the_real_depth_and_uneven_widths_are_exact_too(speaker):
    deep = {"num_hidden_layers": 22, "look_backward_layers": [0, 20], "look_ahead_layers": [10]}
    uneven = {"num_attention_heads": 3, "enc_res2net_scale": 4}
    token2wav = random_token2wav(DIT | deep | uneven, REAL_VOCODER_LAYOUT)
    codes, solver = some_codes(20), {"solver": "euler", "steps": 2}
    reference = reference_waveform(token2wav, codes, **speaker, seed=0, **solver)
    assert error(speak(build(token2wav, **solver), codes), reference) < EXACT


@pytest.mark.parametrize("plan", [stream_module.CHUNK_BLOCKS, (1,), (2,), (1, 3, 5)])
def test_streamed_speech_is_close_whatever_the_chunking(code2wav, reference, monkeypatch, plan):
    monkeypatch.setattr(stream_module, "CHUNK_BLOCKS", plan)
    assert error(speak(code2wav, CODES), reference) < STREAMED


def test_control_forgetting_the_past_misses_the_bound(code2wav, reference):
    stream, chunks = opened(code2wav, CODES), []
    for chunk in chunks_of(code2wav, stream):
        chunks.append(chunk)
        stream.progress = replace(stream.progress, past=torch.zeros_like(stream.progress.past))
    assert error(torch.cat(chunks), reference) > STREAMED


@pytest.mark.parametrize(
    "change",
    [{"voice": 1}, {"seed": 1}, {"codes": CODES[1:] + CODES[:1]}],
    ids=["voice", "seed", "codes"],
)
def test_control_another_input_misses_the_bound(code2wav, reference, change):
    assert error(speak(code2wav, **{"codes": CODES} | change), reference) > 4 * STREAMED


@pytest.mark.parametrize(
    ("bigvgan", "bound"),
    [(BIGVGAN, EXACT), pytest.param(REAL_VOCODER_LAYOUT, CHUNKED_VOCODER, marks=pytest.mark.slow)],
    ids=["tiny", "real"],
)
def test_with_no_layer_that_looks_ahead_streaming_loses_nothing(
    speaker, monkeypatch, bigvgan, bound
):
    """So the cached past and the vocoder's seams are exact, and all error is the look-ahead's."""
    token2wav = random_token2wav(DIT | {"look_ahead_layers": []}, bigvgan)
    code2wav = build(token2wav, steps=2)
    reference = reference_waveform(token2wav, CODES, **speaker, seed=0, steps=2)
    assert error(speak(code2wav, CODES), reference) < bound

    monkeypatch.setattr(stream_module, "VOCODER_CONTEXT_FRAMES", 0)  # the control
    assert error(speak(code2wav, CODES), reference) > 10 * bound


def test_a_seam_starts_on_the_sound_that_the_chunk_before_it_would_have_made(token2wav, speaker):
    code2wav = build(token2wav, solver="euler")
    first, second, *_ = chunks_of(code2wav, opened(code2wav, CODES[:60]))
    provisional = reference_waveform(token2wav, CODES[:24], **speaker, seed=0, solver="euler")
    carried_on = provisional[len(first) :]
    assert abs(second[0] - carried_on[0]) < 1e-5
    assert error(second[240:480], carried_on[240:480]) > 1e-3  # by then it has gone its own way


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_bfloat16_stays_close_to_float32(token2wav, solver):
    half = speak(build(token2wav, dtype=torch.bfloat16, solver=solver), CODES)
    assert half.dtype == torch.float32
    assert EXACT < error(half, speak(build(token2wav, solver=solver), CODES)) < BFLOAT16
