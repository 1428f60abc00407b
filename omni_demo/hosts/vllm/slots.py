"""Buffers with one row for each slot of a KV cache.

What is kept this way is shared, evicted and recomputed together with the keys and values.
"""

import torch
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context


def slot_buffer(config: VllmConfig, width: int, dtype: torch.dtype) -> torch.Tensor:
    """(slots + 1, width). Padding has slot -1, which is the spare last row.

    Made with the model, so that its address is fixed before CUDA graphs are captured.
    """
    cache = config.cache_config
    return torch.zeros(cache.num_gpu_blocks_override * cache.block_size + 1, width, dtype=dtype)


def current_slots() -> torch.Tensor | None:
    """(tokens,) slots of the running forward pass, whose padding may go beyond them."""
    by_layer = get_forward_context().slot_mapping  # empty while vLLM profiles its memory
    return next(iter(by_layer.values())) if by_layer else None
