"""Sharing a GPU's free memory between an engine's parts, so that nobody tunes a fraction."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import Gpu
from omni_demo.profiles.schema import HostedProfile

GB = 10**9
VALUE_BYTES = {"bfloat16": 2, "float32": 4}
RUNTIME_BYTES = 1 * GB  # CUDA's context and kernels, and what torch's allocator leaves unused
USED_SHARE = 0.95  # of the free memory: a plan grows no further, as some parts are estimates
# Cached tokens for each answer at once. With fewer, answers would preempt each other; more
# would only keep conversations that have ended.
LEAST_TOKENS_PER_ANSWER = 2048
MOST_TOKENS_PER_ANSWER = 8192

# Bytes by part, given the tokens in each KV cache and the answers at once.
Parts = Callable[[int, int], dict[str, int]]


@dataclass(frozen=True)
class Plan:
    """How an engine shares out the GPU's memory."""

    parts: dict[str, int]  # bytes
    cache_tokens: int
    answers_at_once: int

    @property
    def total_bytes(self) -> int:
        return sum(self.parts.values())


def smallest_plan(profile: HostedProfile, parts: Parts) -> Plan:
    """One answer at a time, with a whole context. A profile's `gpu_gigabytes` is this size."""
    return _plan(parts, profile.context_tokens, 1)


def fitted_plan(profile: HostedProfile, parts: Parts, gpu: Gpu | None) -> Plan:
    """As many answers at once as fit, and then as large a cache."""
    if profile.host == "torch":  # it serves one answer, and a larger cache would hold nothing
        return _smallest_or_refused(profile, parts, gpu)
    if profile.cache_tokens or not gpu:  # sized by hand, or on a CPU
        tokens = max(profile.cache_tokens or 0, profile.context_tokens)
        return _plan(parts, tokens, profile.answers_at_once)
    for answers in range(profile.answers_at_once, 0, -1):
        least = max(profile.context_tokens, answers * LEAST_TOKENS_PER_ANSWER)
        most = max(profile.context_tokens, answers * MOST_TOKENS_PER_ANSWER)
        for tokens in (*range(most, least, -1024), least):
            plan = _plan(parts, tokens, answers)
            if plan.total_bytes <= USED_SHARE * gpu.free_bytes:
                return plan
    return _smallest_or_refused(profile, parts, gpu)


def _smallest_or_refused(profile: HostedProfile, parts: Parts, gpu: Gpu | None) -> Plan:
    plan = smallest_plan(profile, parts)
    if gpu and plan.total_bytes > gpu.free_bytes:
        raise cannot_run(profile, too_small(gpu, plan.total_bytes / GB))
    return plan


def kv_bytes_per_token(decoder: Any, dtype: str) -> int:
    """`decoder` is a transformers configuration."""
    head = getattr(decoder, "head_dim", None) or decoder.hidden_size // decoder.num_attention_heads
    return 2 * decoder.num_hidden_layers * decoder.num_key_value_heads * head * VALUE_BYTES[dtype]


def _plan(parts: Parts, cache_tokens: int, answers: int) -> Plan:
    return Plan(parts(cache_tokens, answers) | {"runtime": RUNTIME_BYTES}, cache_tokens, answers)


def too_small(gpu: Gpu, gigabytes: float) -> str:
    needed = math.ceil(round(10 * gigabytes, 6)) / 10
    free = math.floor(10 * gpu.free_bytes / GB) / 10
    return f"it needs {needed:.1f} GB, and the {gpu.name} has {free:.1f} GB free"


def cannot_run(profile: HostedProfile, reason: str) -> EngineError:
    return EngineError(
        f"{profile.title} cannot run here: {reason}. `omni-demo models` lists what can."
    )
