"""A checkpoint's weights in transformers' own model, on a GPU that could never hold them all.

Nearly all of them are in linear layers, and a forced pass uses each layer once. So those stay on
disk, and each is read, and unpacked if it is AWQ's, for the moment in which it runs.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import (
    PreTrainedConfig,
    PreTrainedModel,
    ProcessorMixin,
)

# AutoAWQ's GEMM format packs eight columns into an int32. These are their bit offsets, in order.
AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)
CODE2WAV = ("token2wav.", "code2wav.")


class Checkpoint(Protocol):
    """What the reference is handed. A fine-tune's parts lie in several folders."""

    config: PreTrainedConfig
    processor: ProcessorMixin
    speakers: dict[str, Any]

    def weights(self) -> Mapping[str, Tensor]: ...


class Stored:
    """A checkpoint's tensors, by name."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._device = device
        self.tensors = checkpoint.weights()

    def read(self, name: str) -> Tensor:
        return self.tensors[name].to(self._device)

    def weight(self, layer: str) -> Tensor:
        """(outputs, inputs), in float32."""
        if f"{layer}.qweight" not in self.tensors:
            return self.read(f"{layer}.weight").float()
        scales = self.read(f"{layer}.scales").float()  # (groups, outputs)
        zeros = _unpacked(self.read(f"{layer}.qzeros"))  # (groups, outputs)
        steps = _unpacked(self.read(f"{layer}.qweight")).unflatten(0, (len(scales), -1))
        return ((steps - zeros[:, None]) * scales[:, None]).flatten(0, 1).T


class StoredLinear(nn.Module):
    def __init__(self, stored: Stored, layer: str, bias: nn.Parameter | None) -> None:
        super().__init__()
        self.read = partial(stored.weight, layer)
        self.weight: nn.Parameter | None = None  # until `keep_in_memory`
        self.bias = bias

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.read() if self.weight is None else self.weight
        return nn.functional.linear(inputs, weight, self.bias)


class StoredExperts(nn.Module):
    """Stands for one weight of all a layer's experts, which transformers stacks and indexes."""

    def __init__(self, stored: Stored, layer: str, *parts: str) -> None:
        super().__init__()
        self._stored, self._layer, self._parts = stored, layer, parts

    def __getitem__(self, expert: int | Tensor) -> Tensor:
        names = (f"{self._layer}.{int(expert)}.{part}" for part in self._parts)
        return torch.cat([self._stored.weight(name) for name in names])


@torch.no_grad()
def stored_model(
    model_class: type[PreTrainedModel], checkpoint: Checkpoint, device: str
) -> PreTrainedModel:
    """In float32. Of a text-only profile's checkpoint, it is the thinker alone."""
    stored = Stored(checkpoint, device)
    with torch.device("meta"):
        model = model_class(deepcopy(checkpoint.config))
    mixtures = {name: one for name, one in model.named_modules() if name.endswith(".experts")}
    for experts in mixtures.values():
        experts.config._experts_implementation = "eager"  # which asks for one expert at a time
        experts.gate_up_proj, experts.down_proj = (nn.Parameter(torch.empty(0)) for _ in range(2))
    for name, layer in list(model.named_modules()):
        # code2wav is small, and Qwen2.5's solver runs each layer dozens of times.
        if isinstance(layer, nn.Linear) and not name.startswith(CODE2WAV):
            model.set_submodule(name, StoredLinear(stored, name, layer.bias))
    model.float().to_empty(device=device).initialize_weights()  # this computes the buffers
    for name, experts in mixtures.items():
        del experts.gate_up_proj, experts.down_proj
        experts.gate_up_proj = StoredExperts(stored, name, "gate_proj", "up_proj")
        experts.down_proj = StoredExperts(stored, name, "down_proj")
    buffers = ((name, buffer) for name, buffer in model.named_buffers() if name in stored.tensors)
    for name, tensor in chain(model.named_parameters(), buffers):
        tensor.copy_(stored.read(name))
    return model.eval()


def keep_in_memory(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """For decoding, which runs every layer for each token."""
    for layer in list(model.modules()):
        if isinstance(layer, StoredLinear):
            layer.weight = nn.Parameter(layer.read().to(dtype).contiguous())
        for name, stored in list(layer.named_children()):
            if isinstance(stored, StoredExperts):
                stacked = torch.stack([stored[n].to(dtype) for n in range(layer.num_experts)])
                setattr(layer, name, nn.Parameter(stacked))
    for name, parameter in model.named_parameters():
        if not name.startswith(CODE2WAV):  # that stays in float32
            parameter.data = parameter.data.to(dtype)


def _unpacked(packed: Tensor) -> Tensor:
    shifts = torch.tensor(AWQ_SHIFTS, dtype=torch.int32, device=packed.device)
    return (packed[..., None] >> shifts & 0xF).flatten(1)
