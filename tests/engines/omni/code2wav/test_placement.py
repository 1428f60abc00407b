"""code2wav at real size, on fake `cuda` tensors."""

import pytest
import torch
from transformers import Qwen2_5OmniToken2WavModel
from transformers.models.qwen2_5_omni.configuration_qwen2_5_omni import Qwen2_5OmniToken2WavConfig

from omni_demo.engines.omni.qwen2_5.code2wav import Code2Wav
from omni_demo.measure.random_omni.token2wav import random_voice
from tests.fake_cuda import fake_cuda_with_streams

pytestmark = pytest.mark.slow


@pytest.fixture
def cuda():
    with fake_cuda_with_streams() as cuda:
        yield cuda


def ready_to_speak(dtype):
    config = Qwen2_5OmniToken2WavConfig()
    with torch.device("meta"):
        shapes = Qwen2_5OmniToken2WavModel(config).state_dict()
    weights = {name: torch.zeros(()).expand(like.shape) for name, like in shapes.items()}
    model = Code2Wav(config.to_dict(), weights, device="cuda", dtype=dtype, solver="euler", steps=1)
    voice = model.voice(**random_voice(0))
    streams = [model.open(voice, seed) for seed in range(2)]
    for stream in streams:
        stream.feed([1] * 36)
    return model, streams


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_stays_on_a_high_priority_stream_and_waits_only_for_its_samples(cuda, dtype):
    model, streams = ready_to_speak(dtype)
    cuda.waits.clear()
    assert [sound.shape for sound in model.step(streams)] == [(5760,)] * 2
    assert len(cuda.waits) == 1
    assert torch.cuda.Stream.call_args.args[1] < 0

    shape = model._dit._from_mel.shape
    model._dit._from_mel = torch.zeros(shape)  # the controls
    with pytest.raises(RuntimeError, match="device"):
        model.step(streams)
    model._dit._from_mel = torch.zeros(shape, dtype=torch.float16, device="cuda")
    with pytest.raises(RuntimeError, match="dtype"):
        model.step(streams)
