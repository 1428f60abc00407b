"""Hands a checkpoint's tensors to the layers that ask for them, and accounts for every one."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Layer = Callable[[Tensor], Tensor]


class LayerWeights:
    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device, part: str) -> None:
        self.device = device
        self._part = part
        self._tensors = tensors
        self._unused = set(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        if name not in self._tensors:
            raise ValueError(f"The checkpoint lacks the {self._part} weight {name}.")
        tensor = self._tensors[name]
        if tensor.shape != shape:
            raise ValueError(
                f"The {self._part} weight {name} has shape {tuple(tensor.shape)}, "
                f"but the configuration calls for {shape}."
            )
        self._unused.discard(name)
        return tensor.detach().to(self.device, dtype)

    def affine(
        self, name: str, outputs: int, *rest: int, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """A layer's weight, of shape (outputs, *rest), and its bias."""
        return (
            self.take(f"{name}.weight", outputs, *rest, dtype=dtype),
            self.take(f"{name}.bias", outputs, dtype=dtype),
        )

    def linear(
        self, name: str, inputs: int, outputs: int, dtype: torch.dtype = torch.float32
    ) -> Layer:
        weight, bias = self.affine(name, outputs, inputs, dtype=dtype)
        return partial(F.linear, weight=weight, bias=bias)

    def conv(self, name: str, inputs: int, outputs: int, kernel: int = 1, **options: Any) -> Layer:
        weight, bias = self.affine(name, outputs, inputs, kernel)
        return partial(F.conv1d, weight=weight, bias=bias, **options)

    def rms_norm(self, name: str, width: int, eps: float, dtype: torch.dtype) -> Layer:
        weight = self.take(f"{name}.weight", width, dtype=dtype)
        return partial(F.rms_norm, normalized_shape=[width], weight=weight, eps=eps)

    def check_all_used(self) -> None:
        if self._unused:
            raise ValueError(
                f"{self._part} has no place for {len(self._unused)} of the checkpoint's weights, "
                f"such as {min(self._unused)}."
            )
