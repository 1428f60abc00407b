"""A vLLM engine inside this process. Two may share a device, if they share a thread too."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig
from vllm import EngineArgs, LLMEngine, ModelRegistry, SamplingParams, _custom_ops
from vllm.compilation.cuda_graph import CUDAGraphWrapper
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.worker import workspace

from omni_demo.errors import InputError
from omni_demo.hosts.gpu import THREADS_BESIDE_GPU
from omni_demo.hosts.memory import Plan, kv_bytes_per_token
from omni_demo.hosts.vllm.scheduler import GatedScheduler, Work
from omni_demo.profiles.schema import HostedProfile, Stage

BLOCK_TOKENS = 32

# On a CPU, oneDNN would keep a kernel for each layer and batch size: memory that grows with use.
_custom_ops._supports_onednn = False


@dataclass(frozen=True)
class Sampled:
    request_id: str
    token: int
    logprob: float | None
    finish: str | None  # "stop" or "length"


class Host:
    def __init__(
        self,
        model_class: type[torch.nn.Module],
        folder: Path,
        profile: HostedProfile,
        stage: Stage,
        plan: Plan,
        config: PreTrainedConfig,
        *,
        may_run: Callable[[str, int], bool] = lambda request_id, tokens: True,
        on_scheduled: Callable[[list[Work]], None] = lambda work: None,
        **options: Any,
    ) -> None:
        ModelRegistry.register_model(model_class.__name__, model_class)
        if profile.dtype == "float32":  # a GPU would otherwise round products to 10 bits
            torch.backends.cudnn.allow_tf32 = False
            os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
        arguments = engine_arguments(folder, profile, stage, plan, config, options)
        with _process_kept_as_it_was():
            self._engine = LLMEngine.from_engine_args(arguments)
        # The next engine replaces this global, whose memory our CUDA graphs point into.
        self._workspace = workspace._manager
        self.model = self._engine.model_executor.driver_worker.get_model()
        self.scheduler = self._engine.engine_core.engine_core.scheduler
        self.scheduler.may_run, self.scheduler.on_scheduled = may_run, on_scheduled

    @property
    def busy(self) -> bool:
        """Also true until a step has let go of the last aborted request's tensors."""
        return self.scheduler.has_requests()

    def add(
        self,
        request_id: str,
        prompt: Any,
        *,
        logprobs: bool,
        adapter: Path | None = None,
        **sampling: Any,
    ) -> None:
        """Check a request and queue it. A refusal leaves the engine whole."""
        params = SamplingParams(
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            logprobs=0 if logprobs else None,
            **sampling,
        )
        lora = LoRARequest("adapter", 1, str(adapter)) if adapter else None
        self._engine.add_request(request_id, prompt, params, lora_request=lora)

    def abort(self, request_id: str) -> None:
        self._engine.abort_request([request_id])

    def step(self) -> list[Sampled]:
        """A step has no rollback: if it raises, the engine is dead."""
        workspace._manager = self._workspace
        sampled = []
        for output in self._engine.step():
            (delta,) = output.outputs
            (token,) = delta.token_ids
            logprob = delta.logprobs[0][token].logprob if delta.logprobs else None
            sampled.append(Sampled(output.request_id, token, logprob, delta.finish_reason))
        return sampled

    def close(self) -> None:
        """Tears down state that all engines share: close them together."""
        self._engine.engine_core.shutdown()
        # vLLM leaves its graphs behind, and their pool cannot be used again once they are gone.
        CUDAGraphWrapper.clear_all_graphs()
        type(current_platform)._global_graph_pool = None
        del self._engine, self._workspace, self.model


def engine_arguments(
    folder: Path,
    profile: HostedProfile,
    stage: Stage,
    plan: Plan,
    config: PreTrainedConfig,
    options: dict[str, Any],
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
    is_bf16_on_gpu = current_platform.is_cuda() and profile.dtype == "bfloat16"
    if is_bf16_on_gpu and "attention_config" not in stage.vllm:
        # On Blackwell, vLLM would pick FlashInfer, which compiles itself and needs nvcc.
        defaults["attention_backend"] = "FLASH_ATTN"
    for key in stage.vllm:
        if key in fixed or key not in EngineArgs.__dataclass_fields__:
            cause = "is set by the engine itself" if key in fixed else "is not an option of vLLM"
            raise InputError(f"The profile's vllm option {key!r} {cause}.")
    return EngineArgs(**(defaults | stage.vllm | fixed))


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
