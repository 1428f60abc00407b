"""The choice of a device, and the code that a GPU runs, here run on the CPU."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from omni_demo.conversation import Speech
from omni_demo.engines.small_models import devices, runtime
from omni_demo.engines.small_models.devices import CPU, Device, choose_device
from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import Gpu
from tests.engines.cascade.asking import ASSETS, ask, chat, engine_with, read

SMALLER = {
    "listener": "openai/whisper-tiny",
    "writer": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "language_model": None,
}
T4 = Gpu("Tesla T4", 15 * 10**9, 7.5, 580)
without_a_gpu = pytest.mark.skipif(
    torch.cuda.is_available() or torch.mps.is_available(), reason="this machine has a GPU"
)


@pytest.fixture
def card(monkeypatch):
    """Reports a card, on which torch works unless told otherwise."""

    def plug(gpu, works=True):
        monkeypatch.setattr(devices, "find_gpu", lambda: gpu)
        if works:
            monkeypatch.setattr(torch, "ones", lambda *shape, dtype, device: torch.zeros(shape))

    return plug


@pytest.mark.parametrize(("capability", "dtype"), [(7.5, "float32"), (8.6, "bfloat16")])
def test_a_card_is_used_in_a_precision_that_it_has(card, capability, dtype):
    card(Gpu("Card", 6 * 10**9, capability, 580))
    device = choose_device("auto", [])
    assert (device.kind, device.name, device.dtype) == ("cuda", "Card", dtype)
    assert choose_device("cpu", []) == CPU


def test_apple_silicon_is_used(card, monkeypatch):
    card(None)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 5 * 10**9)
    assert choose_device("auto", []).kind == "mps"
    with pytest.raises(EngineError, match="asks for the device cuda, and this machine has none"):
        choose_device("cuda", [])


@without_a_gpu
def test_a_card_that_torch_cannot_drive_is_left_alone_with_the_reason(card, caplog):
    card(T4, works=False)
    assert choose_device("auto", []) == CPU
    assert "Using the CPU, because the Tesla T4 cannot be used" in caplog.text
    with pytest.raises(EngineError, match="The Tesla T4 cannot be used"):
        choose_device("cuda", [])


@pytest.mark.parametrize(("spare_bytes", "kind"), [(8000, "cuda"), (7999, "cpu")])
def test_a_card_must_hold_both_models(card, tmp_path, spare_bytes, kind):
    save_file({"weight": np.zeros((10, 100), np.float16)}, tmp_path / "model.safetensors")
    save_file({"weight": np.zeros((10, 100))}, tmp_path / "model.fp32-1-of-1.safetensors")  # a copy
    card(Gpu("Card", devices.WORKING_BYTES + spare_bytes, 7.5, 580))
    assert choose_device("auto", [tmp_path, tmp_path]).kind == kind


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", [CPU, Device("cpu", "stand-in", "bfloat16")], ids=["onnx", "torch"]
)
async def test_smaller_models_hear_see_and_speak_by_profile_alone(monkeypatch, device):
    monkeypatch.setattr("omni_demo.engines.cascade.pipeline.choose_device", lambda *_: device)
    with closing(engine_with(**SMALLER, title="Small (mine)")) as engine:
        question = chat("", read(ASSETS / "lighthouse.jpg"), read(ASSETS / "what-is-this.mp3"))
        answer = await ask(engine, question, speak=True, max_tokens=16)
        assert bool(engine.pipeline.prefixes.kept) == (device == CPU)
    assert engine.abilities.title == f"Small (mine), on the {device.name}"
    assert "kind of building" in answer.heard[0][1]
    assert "lighthouse" in answer.text.lower() and answer.of(Speech)


@pytest.mark.parametrize("is_lost", [False, True])
async def test_an_error_kills_the_engine_only_if_the_gpu_is_lost(cpu_engine, monkeypatch, is_lost):
    def fail(*_):
        raise RuntimeError("CUDA error")

    monkeypatch.setattr(cpu_engine.pipeline.language_model, "lay_out", fail)
    monkeypatch.setattr(cpu_engine, "_device", Device("cuda", "Card", "bfloat16"))
    monkeypatch.setattr(cpu_engine, "failure", None)
    monkeypatch.setattr(torch.cuda, "synchronize", fail if is_lost else lambda: None)
    with pytest.raises(RuntimeError):
        await ask(cpu_engine, chat("Hi"))
    assert bool(cpu_engine.failure) == is_lost


@pytest.mark.slow
@without_a_gpu
def test_the_default_runs_without_torch(cpu_engine):
    script = """if True:
        import asyncio, sys
        from tests.engines.cascade.asking import ASSETS, ask, chat, engine_with, read
        engine = engine_with(device="auto")
        asyncio.run(ask(engine, chat("", read(ASSETS / "question.mp3")), speak=True, max_tokens=2))
        print("torch" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(("quota", "threads"), [("150000 100000\n", 2), ("max 100000\n", 6)])
def test_threads_keep_within_a_containers_quota(monkeypatch, tmp_path, quota, threads):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(runtime, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 6)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: range(12), raising=False)
    assert runtime.default_threads() == threads
