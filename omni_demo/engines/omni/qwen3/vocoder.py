"""Causal convolutions that raise 12.5 frames a second to 24,000 samples, a chunk at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights

KERNEL = 7
DILATIONS = (1, 3, 9)


class Past:
    """What each layer saw last, in the order that the layers run.

    It comes and goes as one tensor, (rows, values), which is one copy in and out of a CUDA graph.
    """

    def __init__(self, before: Tensor) -> None:
        self.is_empty = not before.shape[1]  # as it is for the first chunk
        self._unread = before
        self._kept: list[Tensor] = []

    def extend(self, x: Tensor, steps: int) -> Tensor:
        """`x`, whose third axis is time, after the `steps` that came before it: zeros at first."""
        shape = torch.Size([*x.shape[:2], steps, *x.shape[3:]])
        if self.is_empty:
            earlier = x.new_zeros(shape)
        else:
            size = shape[1:].numel()
            earlier, self._unread = self._unread[:, :size].view(shape), self._unread[:, size:]
        x = torch.cat([earlier, x], dim=2)
        self._kept.append(x[:, :, -steps:].flatten(1))
        return x

    def after(self) -> Tensor:
        return torch.cat(self._kept, dim=1)


Layer = Callable[[Tensor, Past], Tensor]  # of (rows, channels, steps)


class Vocoder:
    def __init__(self, config: Any, weights: LayerWeights, dtype: torch.dtype) -> None:
        build, width = _Layers(weights, dtype), config.hidden_size
        self._layers: list[Layer] = []
        for number, rate in enumerate(config.upsampling_ratios):
            self._layers += [
                build.upsample(f"upsample.{number}.0", width, width, rate, overlaps=False),
                build.conv_next(f"upsample.{number}.1", width),
            ]
        self._layers.append(build.conv("decoder.0", width, config.decoder_dim))
        width = config.decoder_dim
        for number, rate in enumerate(config.upsample_rates, 1):
            name = f"decoder.{number}.block"
            self._layers += [
                build.snake(f"{name}.0", width),
                build.upsample(f"{name}.1", width, width // 2, rate, overlaps=True),
            ]
            width //= 2
            for unit, dilation in enumerate(DILATIONS, 2):
                self._layers.append(build.residual(f"{name}.{unit}", width, dilation))
        self._layers += [
            build.snake(f"decoder.{number + 1}", width),
            build.conv(f"decoder.{number + 2}", width, 1),
        ]

    def __call__(self, x: Tensor, past: Past) -> Tensor:
        """(rows, width, frames) to (rows, samples)."""
        for layer in self._layers:
            x = layer(x, past)
        return x[:, 0].clamp(-1, 1)


class _Layers:
    """Makes each kind of layer from the weights under a name."""

    def __init__(self, weights: LayerWeights, dtype: torch.dtype) -> None:
        self._weights, self._dtype = weights, dtype

    def conv(
        self, name: str, inputs: int, outputs: int, dilation: int = 1, groups: int = 1
    ) -> Layer:
        weight, bias = self._affine(f"{name}.conv", outputs, inputs // groups, KERNEL)
        reach = (KERNEL - 1) * dilation
        return lambda x, past: F.conv1d(past.extend(x, reach), weight, bias, 1, 0, dilation, groups)

    def upsample(self, name: str, inputs: int, outputs: int, rate: int, overlaps: bool) -> Layer:
        kernel = 2 * rate if overlaps else rate
        take = self._weights.take
        weight = take(f"{name}.conv.weight", inputs, outputs, kernel, dtype=self._dtype)
        bias = take(f"{name}.conv.bias", outputs, dtype=self._dtype)

        def layer(x: Tensor, past: Past) -> Tensor:
            # Its output lies between two steps, so the very first step gives none. That is why
            # the first chunk is 555 samples short.
            if overlaps:
                x = past.extend(x, 1)[:, :, int(past.is_empty) :]
            return F.conv_transpose1d(x, weight, bias, stride=rate, padding=kernel - rate)

        return layer

    def snake(self, name: str, width: int) -> Layer:
        """x + sin(ax)^2 / b."""
        a, b = (self._weights.take(f"{name}.{key}", width).exp() for key in ("alpha", "beta"))
        frequency, gain = (one.to(self._dtype)[:, None] for one in (a, 1 / (b + 1e-9)))
        return lambda x, _: torch.addcmul(x, (x * frequency).sin_().square_(), gain)

    def residual(self, name: str, width: int, dilation: int) -> Layer:
        first, second = (self.snake(f"{name}.act{number}", width) for number in (1, 2))
        dilated = self.conv(f"{name}.conv1", width, width, dilation)
        mix = self._affine(f"{name}.conv2.conv", width, width, 1)
        return lambda x, past: x + F.conv1d(second(dilated(first(x, past), past), past), *mix)

    def conv_next(self, name: str, width: int) -> Layer:
        depthwise = self.conv(f"{name}.dwconv", width, width, groups=width)
        norm = self._affine(f"{name}.norm", width)
        widen = self._weights.linear(f"{name}.pwconv1", width, 4 * width, self._dtype)
        narrow = self._weights.linear(f"{name}.pwconv2", 4 * width, width, self._dtype)
        gain = self._weights.take(f"{name}.gamma", width, dtype=self._dtype)

        def layer(x: Tensor, past: Past) -> Tensor:
            normed = F.layer_norm(depthwise(x, past).mT, [width], *norm, eps=1e-6)
            return x + (gain * narrow(F.gelu(widen(normed)))).mT

        return layer

    def _affine(self, name: str, *shape: int) -> tuple[Tensor, Tensor]:
        return self._weights.affine(name, *shape, dtype=self._dtype)
