"""Starting and stopping a vLLM engine in a process that is not its own, beside a second one."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig
from vllm import EngineArgs, LLMEngine, ModelRegistry, _custom_ops
from vllm.compilation.cuda_graph import CUDAGraphWrapper
from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
from vllm.platforms import current_platform

from omni_demo.errors import InputError
from omni_demo.hosts.gpu import THREADS_BESIDE_GPU
from omni_demo.hosts.memory import Plan, kv_bytes_per_token
from omni_demo.hosts.vllm.scheduler import GatedScheduler
from omni_demo.profiles.schema import HostedProfile, Stage

BLOCK_TOKENS = 32

# On a CPU, oneDNN would keep a kernel for each layer and batch size: memory that grows with use.
_custom_ops._supports_onednn = False


def engine_arguments(
    folder: Path,
    profile: HostedProfile,
    stage: Stage,
    plan: Plan,
    config: PreTrainedConfig,
    options: dict[str, Any],
    compiles: bool = True,
) -> EngineArgs:
    # vLLM keeps one block back, and refuses a cache that cannot hold a whole context.
    tokens = max(stage.cache_tokens or plan.cache_tokens, profile.context_tokens)
    blocks = math.ceil(tokens / BLOCK_TOKENS) + 1
    fixed = {
        "model": str(folder),
        "dtype": profile.dtype,
        "max_model_len": profile.context_tokens,
        "max_num_seqs": plan.answers_at_once,
        "max_num_batched_tokens": stage.step_tokens,
        "block_size": BLOCK_TOKENS,
        "num_gpu_blocks_override": blocks,
        # Given a size, vLLM skips its memory profiling, which clears the other engine's graphs.
        "kv_cache_memory_bytes": blocks * BLOCK_TOKENS * kv_bytes_per_token(config, profile.dtype),
        "gpu_memory_utilization": 0.01,  # then only a check that this share is free
        "scheduler_cls": GatedScheduler,
        "async_scheduling": False,
        "enable_chunked_prefill": True,
        "generation_config": "vllm",
        **options,
    }
    defaults: dict[str, Any] = {
        "enable_prefix_caching": True,
        # So that a short prompt can pass a long one.
        "long_prefill_token_threshold": stage.step_tokens // 2,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    if not compiles:  # a graph of a whole decode step needs no compiler
        defaults["compilation_config"] = {"mode": "NONE", "cudagraph_mode": "FULL_DECODE_ONLY"}
    is_bf16_on_gpu = current_platform.is_cuda() and profile.dtype == "bfloat16"
    if is_bf16_on_gpu and "attention_config" not in stage.vllm:
        # On Blackwell, vLLM would pick FlashInfer, which compiles itself and needs nvcc.
        defaults["attention_backend"] = "FLASH_ATTN"
        # Likewise for a mixture of experts. Ampere's fp8 needs another kernel, and picks that.
        if current_platform.supports_fp8() or "quantization" not in options:
            defaults["moe_backend"] = "triton"
    for key in stage.vllm:
        if key in fixed or key not in EngineArgs.__dataclass_fields__:
            cause = "is set by the engine itself" if key in fixed else "is not an option of vLLM"
            raise InputError(f"The profile's vllm option {key!r} {cause}.")
    return EngineArgs(**(defaults | stage.vllm | fixed))


def start_engine(model_class: type[torch.nn.Module], arguments: EngineArgs) -> LLMEngine:
    ModelRegistry.register_model(model_class.__name__, model_class)
    if arguments.dtype == "float32":  # a GPU would otherwise round products to 10 bits
        torch.backends.cudnn.allow_tf32 = False
        os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
    _ROPE_DICT.clear()  # or it would share the other engine's module, compiled or not as that is
    with _process_kept_as_it_was():
        return LLMEngine.from_engine_args(arguments)


def stop_engine(engine: LLMEngine) -> None:
    """Also tears down state that all engines share."""
    engine.engine_core.shutdown()
    # vLLM leaves its graphs behind, and their pool cannot be used again once they are gone.
    CUDAGraphWrapper.clear_all_graphs()
    type(current_platform)._global_graph_pool = None


@contextmanager
def _process_kept_as_it_was() -> Iterator[None]:
    """vLLM assumes a process of its own, and changes these for good."""
    threads = torch.get_num_threads()
    if current_platform.is_cuda():
        threads = min(threads, THREADS_BESIDE_GPU)
    set_num_threads, preload = torch.set_num_threads, os.environ.get("LD_PRELOAD", "")
    try:
        yield
    finally:
        torch.set_num_threads, os.environ["LD_PRELOAD"] = set_num_threads, preload
        torch.set_num_threads(threads)
