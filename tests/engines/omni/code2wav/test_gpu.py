"""Real CUDA graphs and streams."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from omni_demo.measure.code2wav import reference_waveform
from tests.engines.omni.code2wav.speech import (
    BFLOAT16,
    CHUNKED_VOCODER,
    STREAMED,
    build,
    converse,
    error,
    opened,
    some_codes,
    speak,
    speak_alone,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

LENGTHS = [400, 7, 230, 61, 24, 130, 300, 350]


@pytest.fixture(scope="module")
def on_gpu(token2wav):
    code2wav = build(token2wav, device="cuda", dtype=torch.bfloat16)
    code2wav.warm_up()
    return code2wav


def test_float32_graphs_give_the_sound_of_the_cpu(token2wav, code2wav):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = build(token2wav, device="cuda", max_batch=4)
        exact.warm_up()
        sounds = converse(exact, LENGTHS)
    for ours, expected in zip(sounds, speak_alone(code2wav, LENGTHS), strict=True):
        assert error(ours, expected) < CHUNKED_VOCODER


def test_bfloat16_graphs_stay_close_to_transformers(token2wav, on_gpu, speaker):
    codes = some_codes(244)
    assert (
        error(speak(on_gpu, codes), reference_waveform(token2wav, codes, **speaker, seed=0))
        < STREAMED
    )


def test_it_runs_in_its_own_thread_while_another_uses_the_gpu(on_gpu, code2wav):
    with ThreadPoolExecutor(1) as thread:
        sounds = thread.submit(converse, on_gpu, LENGTHS)
        while not sounds.done():
            torch.randn(1024, 1024, device="cuda").matrix_power(3).cpu()
    for ours, expected in zip(sounds.result(), speak_alone(code2wav, LENGTHS), strict=True):
        assert error(ours, expected) < BFLOAT16


def test_a_step_waits_for_the_gpu_once(on_gpu):
    streams = [opened(on_gpu, some_codes(100)) for _ in range(3)]
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            on_gpu.step(streams)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing CUDA operation" in str(each.message) for each in caught) == 1


def test_finished_speech_leaves_no_memory_behind(on_gpu):
    converse(on_gpu, LENGTHS)
    before = torch.cuda.memory_allocated()
    speak(on_gpu, some_codes(3000))
    assert torch.cuda.memory_allocated() == before
