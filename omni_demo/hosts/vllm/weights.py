"""A check that vLLM leaves out: it lets a linear layer's weights be missing."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn
from vllm.model_executor.models.utils import AutoWeightsLoader, WeightsMapper

from omni_demo.errors import EngineError

Weights = Iterable[tuple[str, torch.Tensor]]

_STORED = (".weight", ".bias", ".qweight", ".qzeros", ".scales")  # the rest are computed
# Fused parameter: the checkpoint's parts of it.
_FUSED = {
    ".qkv_proj.": (".q_proj.", ".k_proj.", ".v_proj."),
    ".attn.qkv.": (".attn.q.", ".attn.k.", ".attn.v."),
    ".gate_up_proj.": (".gate_proj.", ".up_proj."),
}


def load_all(model: nn.Module, weights: Weights, mapper: WeightsMapper) -> set[str]:
    """Load the weights, and fail if one has no place or a place stays empty."""
    offered: set[str] = set()

    def noted() -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in mapper.apply(weights):
            offered.add(name)
            yield name, tensor

    wanted = [name for name, _ in model.named_parameters() if name.endswith(_STORED)]
    loaded = AutoWeightsLoader(model).load_weights(noted())
    if missing := [part for name in wanted for part in _parts(name) if part not in offered]:
        raise EngineError(f"The checkpoint lacks {len(missing)} weights, such as {missing[0]}.")
    return loaded


def _parts(name: str) -> list[str]:
    for fused, parts in _FUSED.items():
        if fused in name:
            return [name.replace(fused, part) for part in parts]
    return [name]
