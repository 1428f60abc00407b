"""The torch host's thinker and talker at real size, on fake `cuda` tensors."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.nn.attention import bias
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniForConditionalGeneration

from omni_demo.engines.omni.memory import STAGE_GRAPH_BYTES
from omni_demo.engines.omni.qwen2_5 import torch_model
from omni_demo.engines.omni.qwen2_5.memory import Qwen25Parts
from omni_demo.hosts.gpu import Gpu
from omni_demo.hosts.graphs import Graphed
from omni_demo.hosts.memory import GB, fitted_plan
from omni_demo.hosts.protocol import HostRequest, InputRows, Piece, Prompt, Sampling
from omni_demo.hosts.torch import attention, host
from omni_demo.profiles import load_profile
from tests.engines.omni.published import real_size_config
from tests.fake_cuda import FakeCuda

pytestmark = pytest.mark.slow

NAME = "qwen2.5-omni-7b"
PROFILE = load_profile(NAME).model_copy(update={"host": "torch"})
SAMPLING = Sampling(max_tokens=9, temperature=0.9, top_k=40, top_p=0.8, repetition_penalty=1.05)


class WeighedCuda(FakeCuda):
    """Also adds up the bytes that are alive on the device."""

    live = peak = 0

    def __init__(self):
        super().__init__()
        self._storages = weakref.WeakSet()

    def dispatch(self, *given):
        result = super().dispatch(*given)
        for one in result if isinstance(result, tuple | list) else [result]:
            if not self._is_nested and torch.is_tensor(one) and one.is_cuda:
                self._count(one.untyped_storage())
        return result

    def _count(self, storage):
        if storage not in self._storages:
            self._storages.add(storage)
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size):
        self.live += size
        self.peak = max(self.peak, self.live)

    def extra_bytes_of(self, work):
        before = self.peak = self.live
        work()
        return self.peak - before


@pytest.fixture(scope="module")
def checkpoint():
    config = Qwen2_5OmniConfig.from_dict(real_size_config(NAME))
    with torch.device("meta"):
        shapes = Qwen2_5OmniForConditionalGeneration(config).state_dict()

    def weights(prefix):
        named = (
            (name.removeprefix(prefix), like)
            for name, like in shapes.items()
            if name.startswith(prefix)
        )
        return {name: torch.zeros(()).expand(like.shape) for name, like in named}

    return SimpleNamespace(config=config, weights=weights, quantization_config=None)


@pytest.fixture(scope="module")
def plan(checkpoint):
    return fitted_plan(PROFILE, Qwen25Parts(checkpoint.config, PROFILE), Gpu("", 80 * GB, 9, 580))


@pytest.fixture
def cuda(monkeypatch):
    """All but streams, graphs and the random generator is the host's own code."""
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(host, "set_up_cuda", Mock())
    monkeypatch.setattr(host, "_seeded", lambda device: None)
    monkeypatch.setattr(bias, "can_use_flash_attention", lambda given: True)
    monkeypatch.setattr(attention, "causal_lower_right", causal_lower_right)
    monkeypatch.setattr(Graphed, "capture", Mock())
    with WeighedCuda() as cuda, torch.inference_mode():
        yield cuda
    attention._windows.cache_clear()


def causal_lower_right(*sizes):
    with unset_fake_temporarily():  # under which no subclass of Tensor can be made
        return bias.causal_lower_right(*sizes)


def piece(grid, sound_tokens, offset=1):
    seen = int(np.prod(grid)) // 4
    inputs = {
        "is_sound": np.arange(seen + sound_tokens) >= seen,
        "patches": torch.zeros(4 * seen, 1176, dtype=torch.bfloat16),
        "grid": np.array(grid),
        "mels": torch.zeros(128, 4 * sound_tokens, dtype=torch.bfloat16),
    }
    return Piece("video", offset, seen + sound_tokens, inputs)


def test_the_thinker_waits_only_for_each_token_and_keeps_to_its_plan(cuda, checkpoint, plan):
    start = torch_model.load_thinker(checkpoint, PROFILE, torch.device("cuda"))
    assert cuda.live == pytest.approx(plan.parts["thinker weights"], rel=1e-3)
    thinker = start()
    assert 2 * thinker.runner.keys.nbytes == plan.parts["thinker KV cache"]
    assert 2 * thinker.runner.hidden.nbytes == plan.parts["hidden states"]
    assert [call.args[2].shape[1] for call in Graphed.capture.mock_calls] == [
        32768 >> n for n in range(6)
    ]

    largest = piece((1, 70, 72), 70)  # a whole picture's patches, in windows of four sizes
    prompt = Prompt(np.zeros(1400, np.int64), (largest,))
    cuda.waits.clear()
    thinker.add(HostRequest("a", prompt, SAMPLING, wants_hidden=True))
    reading = cuda.extra_bytes_of(thinker.step)
    assert reading < plan.parts["encoder activations"]
    assert not cuda.waits
    outputs = thinker.step() + thinker.step()
    assert [one.hidden.shape for one in outputs] == [(1400 - 1024, 3584), (1, 3584)]
    assert len(cuda.waits) == 2

    thinker.runner._masks = torch.zeros(thinker.runner._masks.shape)  # the control
    with pytest.raises(RuntimeError, match="device"):
        thinker.step()


def test_the_talker_waits_only_for_each_code_and_keeps_to_its_plan(cuda, checkpoint, plan):
    start = torch_model.load_talker(checkpoint, PROFILE, torch.device("cuda"))
    assert cuda.live == pytest.approx(plan.parts["talker weights"], rel=1e-3)
    talker = start()
    assert 2 * talker.runner.keys.nbytes == plan.parts["talker KV cache"]

    length, step = 32_700, PROFILE.talker.step_tokens  # the end of the context is the costliest
    talker._cached = [0] * (length - step)
    prompt = Prompt(np.zeros(length, np.int64))
    cuda.waits.clear()
    talker.add(HostRequest("a", prompt, SAMPLING, InputRows(length, prompt.fingerprints())))
    talker.supply("a", talker.embed(prompt.tokens), last=True)
    reading, decoding = [cuda.extra_bytes_of(talker.step) for _ in range(2)]
    assert reading < plan.parts["talker activations"]
    assert decoding < STAGE_GRAPH_BYTES / 2  # the rest is for the graphs' own kernels
    assert len(cuda.waits) == 2


@pytest.mark.parametrize(("name", "text_only"), [(NAME, False), ("qwen2.5-omni-3b", True)])
def test_the_plan_is_for_one_answer_and_within_what_the_profile_states(name, text_only):
    profile = load_profile(name).model_copy(update={"host": "torch", "text_only": text_only})
    parts = Qwen25Parts(Qwen2_5OmniConfig.from_dict(real_size_config(name)), profile)
    plan = fitted_plan(profile, parts, Gpu("", 80 * GB, 9, 580))
    assert (plan.answers_at_once, plan.cache_tokens) == (1, profile.context_tokens)
    assert 0 <= profile.least_gigabytes - plan.total_bytes / GB < 1
