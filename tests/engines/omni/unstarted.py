"""A stage's model as vLLM builds it, with no engine around it and no weights."""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

from omni_demo.engines.omni import vllm_model
from omni_demo.engines.omni.sources import TALKER
from omni_demo.hosts.memory import Plan
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import unload
from tests.fake_cuda import FakeCuda

TOKENS = 8  # in the step


class Folder:
    """All that the loaders ask of a checkpoint."""

    quantization_config = None

    def __init__(self, folder):
        self.config = AutoConfig.from_pretrained(folder)
        self.sources = SimpleNamespace(of={TALKER: SimpleNamespace(folder=folder)})

    def weights(self, prefix):
        return {}

    def save_settings(self, folder):
        pass


@contextmanager
def built(load, folder, profile_name, device="cuda"):
    """The model in the midst of a step, and the fake device, unless it is on `meta`."""
    from vllm import ModelRegistry, distributed  # after the host has set its variables
    from vllm.config import set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.model_executor.layers import linear, utils
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
    from vllm.utils.torch_utils import set_default_torch_dtype

    unload()
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("LD_PRELOAD", "")  # vLLM's CPU backend sets it
        patch.setattr(vllm_model, "VllmHost", lambda *given, **_: given)
        patch.setattr(vllm_model, "TemporaryDirectory", lambda: nullcontext(folder))
        patch.setattr(
            linear, "dispatch_unquantized_gemm", lambda *_: utils.default_unquantized_gemm
        )
        model_class, arguments = load(
            Folder(folder), load_profile(profile_name), Plan({}, 32_768, 1)
        )
        ModelRegistry.register_model(model_class.__name__, model_class)
        arguments.enforce_eager, arguments.compilation_config.custom_ops = True, ["none"]
        config = arguments.create_engine_config()
        _ROPE_DICT.clear()
        stack.callback(_ROPE_DICT.clear)  # a later engine would be handed these fake tensors
        stack.callback(distributed.cleanup_dist_env_and_memory)
        stack.enter_context(set_current_vllm_config(config))
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.ensure_model_parallel_initialized(1, 1)
        cuda = stack.enter_context(FakeCuda()) if device == "cuda" else None
        stack.enter_context(torch.inference_mode())
        with torch.device(device), set_default_torch_dtype(torch.bfloat16):
            model = model_class(vllm_config=config)
        slots = {"layer": torch.zeros(TOKENS, dtype=torch.int64, device=device)}
        stack.enter_context(set_forward_context(None, config, slot_mapping=slots))
        if cuda:
            cuda.waits.clear()
        yield model, cuda


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype, device="cuda")
