"""vLLM's thinker and talker at real size, on fake `cuda` tensors. Its own kernels do not run."""

import json
import shutil
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from transformers import Qwen2_5OmniConfig

from omni_demo.engines.omni import vllm_model
from omni_demo.engines.omni.qwen2_5.vllm_model import load_talker, load_thinker
from omni_demo.engines.omni.sources import TALKER
from omni_demo.hosts.memory import Plan
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import unload
from tests.engines.omni.published import real_size_config
from tests.fake_cuda import FakeCuda

pytestmark = pytest.mark.slow

NAME = "qwen2.5-omni-7b"
TOKENS = 8


class Folder:
    """All that the loaders ask of a checkpoint."""

    quantization_config = None

    def __init__(self, folder):
        self.config = Qwen2_5OmniConfig.from_pretrained(folder)
        self.sources = SimpleNamespace(of={TALKER: SimpleNamespace(folder=folder)})

    def weights(self, prefix):
        return {}

    def save_settings(self, folder):
        pass


@pytest.fixture
def on_fake_cuda(tiny_folder, tmp_path, monkeypatch):
    from vllm import ModelRegistry, distributed
    from vllm.config import set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.model_executor.layers import linear, utils
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
    from vllm.utils.torch_utils import set_default_torch_dtype

    unload()
    folder = shutil.copytree(tiny_folder / "omni", tmp_path / NAME)
    tiny = json.loads((folder / "config.json").read_bytes())
    config = real_size_config(NAME) | {key: tiny[key] for key in ("architectures", "model_type")}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("LD_PRELOAD", "")  # vLLM's CPU backend sets it
    monkeypatch.setattr(vllm_model, "VllmHost", lambda *given, **_: given)
    monkeypatch.setattr(vllm_model, "TemporaryDirectory", lambda: nullcontext(folder))
    monkeypatch.setattr(
        linear, "dispatch_unquantized_gemm", lambda *_: utils.default_unquantized_gemm
    )

    @contextmanager
    def built(load):
        model_class, arguments = load(Folder(folder), load_profile(NAME), Plan({}, 32_768, 1))
        ModelRegistry.register_model(model_class.__name__, model_class)
        arguments.enforce_eager, arguments.compilation_config.custom_ops = True, ["none"]
        config = arguments.create_engine_config()
        with set_current_vllm_config(config):
            distributed.init_distributed_environment(1, 0, f"file://{tmp_path}/store", 0, "gloo")
            distributed.ensure_model_parallel_initialized(1, 1)
            with FakeCuda() as cuda, torch.inference_mode():
                with torch.device("cuda"), set_default_torch_dtype(torch.bfloat16):
                    model = model_class(vllm_config=config)
                slots = {"layer": torch.zeros(TOKENS, dtype=torch.int64, device="cuda")}
                cuda.waits.clear()
                with set_forward_context(None, config, slot_mapping=slots):
                    yield model, cuda

    yield built
    distributed.cleanup_dist_env_and_memory()
    _ROPE_DICT.clear()  # a later engine would be handed these fake tensors


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def test_the_thinker_reads_a_video_with_sound_and_never_waits_for_the_device(on_fake_cuda):
    with on_fake_cuda(load_thinker) as (model, cuda):
        (embeddings,) = model.embed_multimodal(
            is_sound=[torch.from_numpy(np.repeat([False, True, False, True], [4, 50, 4, 10]))],
            patches=[zeros(32, 1176)],
            grid=[torch.tensor([2, 4, 4])],
            mels=[zeros(128, 240)],
        )
        step = {"positions": zeros(3, TOKENS, dtype=torch.int64), "input_ids": None}
        hidden = model(**step, inputs_embeds=embeddings[:TOKENS])
        assert (embeddings.shape, hidden.shape) == ((68, 3584), (TOKENS, 3584))
        assert (hidden.device.type, hidden.dtype, cuda.waits) == ("cuda", torch.bfloat16, [])

        model.hidden_by_slot = torch.zeros(1, 3584, dtype=torch.bfloat16)  # the controls
        with pytest.raises(RuntimeError, match="device"):
            model(**step, inputs_embeds=embeddings[:TOKENS])
        with pytest.raises(DataDependentOutputException):  # the stock call reads its lengths back
            model.audio_tower(zeros(128, 240), feature_lens=torch.tensor([240], device="cuda"))


def test_the_thinker_has_cuda_graphs_but_is_not_compiled(tiny_folder, monkeypatch):
    monkeypatch.setattr(vllm_model, "VllmHost", lambda *given, **_: given[1].compilation_config)
    given = Folder(tiny_folder / "omni"), load_profile(NAME), Plan({}, 32_768, 1)
    thinker, talker = load_thinker(*given), load_talker(*given)
    assert (thinker.mode.name, thinker.cudagraph_mode.name) == ("NONE", "FULL_DECODE_ONLY")
    assert talker.mode is None  # vLLM's default, which compiles


def test_the_talker_takes_a_step_and_never_waits_for_the_device(on_fake_cuda):
    with on_fake_cuda(load_talker) as (model, cuda):
        hidden = model(zeros(TOKENS, dtype=torch.int64), zeros(3, TOKENS, dtype=torch.int64))
        logits = model.compute_logits(hidden)
        assert (logits.shape, logits.device.type, cuda.waits) == ((TOKENS, 8448), "cuda", [])

        model.suppressed = torch.zeros(8448, dtype=torch.bool)  # the control
        with pytest.raises(RuntimeError, match="device"):
            model.compute_logits(hidden)
