"""What a `vllm_model.py` builds on: buffers beside the KV cache, and a strict loader.

Rows cannot pass through vLLM's own calls, so the host and the model meet in buffers:

    hidden_by_slot                   `forward` writes it, for requests that want hidden states
    row_by_slot, position_by_slot    `forward` reads them, for requests with input rows
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.forward_context import get_forward_context
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader
from vllm.model_executor.models.utils import AutoWeightsLoader, WeightsMapper

from omni_demo.errors import EngineError

Weights = Iterable[tuple[str, torch.Tensor]]

GIVEN_WEIGHTS = {"load_format": "omni_demo"}  # for EngineArgs: see `giving`
WHOLE_BITS, FRACTION_BITS = 32, 24  # of a packed position
_given: ContextVar[Weights] = ContextVar("weights")
_STORED = (".weight", ".bias", ".qweight", ".qzeros", ".scales")  # the rest are computed
# Fused parameter: the checkpoint's parts of it.
_FUSED = {
    ".qkv_proj.": (".q_proj.", ".k_proj.", ".v_proj."),
    ".attn.qkv.": (".attn.q.", ".attn.k.", ".attn.v."),
    ".gate_up_proj.": (".gate_proj.", ".up_proj."),
}


def slot_buffer(config: VllmConfig, width: int, dtype: torch.dtype) -> torch.Tensor:
    """(slots + 1, width). Padding has slot -1, which is the spare last row.

    What is kept by slot is shared, evicted and recomputed together with the keys and values.
    Made with the model, so that its address is fixed before CUDA graphs are captured.
    """
    cache = config.cache_config
    return torch.zeros(cache.num_gpu_blocks_override * cache.block_size + 1, width, dtype=dtype)


def current_slots() -> torch.Tensor | None:
    """(tokens,) slots of the running forward pass, whose padding may go beyond them."""
    by_layer = get_forward_context().slot_mapping  # empty while vLLM profiles its memory
    return next(iter(by_layer.values())) if by_layer else None


def packed(positions: np.ndarray) -> np.ndarray:
    """vLLM's positions are integers, which it counts on from. So a fraction rides in the high bits.

    A whole position stays as it is.
    """
    whole, fraction = np.divmod(positions, 1)
    return whole.astype(np.int64) | (fraction * 2**FRACTION_BITS).astype(np.int64) << WHOLE_BITS


def unpacked(positions: torch.Tensor) -> torch.Tensor:
    """In float32."""
    whole, fraction = positions & (2**WHOLE_BITS - 1), positions >> WHOLE_BITS
    return whole.float() + fraction.float() / 2**FRACTION_BITS


@contextmanager
def giving(weights: Mapping[str, torch.Tensor], prefix: str) -> Iterator[None]:
    """An engine that starts meanwhile with `GIVEN_WEIGHTS` loads these, and reads no file."""
    token = _given.set((prefix + name, weights[name]) for name in weights)
    try:
        yield
    finally:
        _given.reset(token)


@register_model_loader(GIVEN_WEIGHTS["load_format"])
class _GivenLoader(DefaultModelLoader):
    def get_all_weights(self, *_: object) -> Weights:
        return _given.get()


def load_all(model: nn.Module, weights: Weights, mapper: WeightsMapper) -> set[str]:
    """Load the weights, and fail if one has no place or a place stays empty, as vLLM does not."""
    offered: set[str] = set()

    def noted() -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in mapper.apply(weights):
            offered.add(name)
            yield name, tensor

    wanted = [name for name, _ in model.named_parameters() if name.endswith(_STORED)]
    loaded = AutoWeightsLoader(model).load_weights(noted())
    unfilled = (name for name in wanted if name not in offered)  # some come fused already
    if missing := [part for name in unfilled for part in _parts(name) if part not in offered]:
        raise EngineError(f"The checkpoint lacks {len(missing)} weights, such as {missing[0]}.")
    return loaded


def _parts(name: str) -> list[str]:
    for fused, parts in _FUSED.items():
        if fused in name:
            return [name.replace(fused, part) for part in parts]
    return [name]
