"""BigVGAN (arXiv:2206.04658): mel frames to samples.

It always works in float32: bfloat16 adds noise straight to the samples, and this is under a tenth
of code2wav's arithmetic.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen2_5.code2wav.units import MELS

DECIBELS_PER_NEPER = 20 / math.log(10)
REFERENCE_DB = 20
FLOOR_DB = -115
FILTER_TAPS = 12


class Vocoder:
    def __init__(self, config: Mapping[str, Any], weights: LayerWeights, name: str) -> None:
        width = config["upsample_initial_channel"]
        self._input = weights.conv(f"{name}.conv_pre", MELS, width, 7, padding=3)
        self._stages = []
        for index in range(len(config["upsample_rates"])):
            width //= 2
            self._stages.append(_Stage(config, weights, name, index, width))
        self._activation = _Snake(weights, f"{name}.activation_post", width)
        self._output_weight = weights.take(f"{name}.conv_post.weight", 1, width, 7)

    def __call__(self, mel: Tensor) -> Tensor:
        """(rows, frames, mels) of log amplitude to (rows, samples)."""
        decibels = mel.mT * DECIBELS_PER_NEPER - REFERENCE_DB
        x = self._input((1 - 2 * decibels / FLOOR_DB).clamp(-1, 1))
        for stage in self._stages:
            x = stage(x)
        return F.conv1d(self._activation(x), self._output_weight, padding=3)[:, 0].clamp(-1, 1)


class _Stage:
    """Raises the rate and halves the width, then averages residual blocks of several reaches."""

    def __init__(
        self, config: Mapping[str, Any], weights: LayerWeights, name: str, index: int, width: int
    ) -> None:
        rate, kernel = config["upsample_rates"][index], config["upsample_kernel_sizes"][index]
        self._upsample = partial(
            F.conv_transpose1d,
            weight=weights.take(f"{name}.ups.{index}.0.weight", 2 * width, width, kernel),
            bias=weights.take(f"{name}.ups.{index}.0.bias", width),
            stride=rate,
            padding=(kernel - rate) // 2,
        )
        kernels, dilations = config["resblock_kernel_sizes"], config["resblock_dilation_sizes"]
        self._blocks = [
            _ResidualBlock(weights, f"{name}.resblocks.{number}", width, *sizes)
            for number, sizes in enumerate(
                zip(kernels, dilations, strict=True), index * len(kernels)
            )
        ]

    def __call__(self, x: Tensor) -> Tensor:
        x = self._upsample(x)
        first, *others = (block(x) for block in self._blocks)
        return sum(others, first) / len(self._blocks)


class _ResidualBlock:
    def __init__(
        self, weights: LayerWeights, name: str, width: int, kernel: int, dilations: Sequence[int]
    ) -> None:
        conv = partial(weights.conv, inputs=width, outputs=width, kernel=kernel)
        self._units = [
            (
                _Snake(weights, f"{name}.activations.{2 * i}", width),
                conv(f"{name}.convs1.{i}", dilation=dilation, padding=kernel // 2 * dilation),
                _Snake(weights, f"{name}.activations.{2 * i + 1}", width),
                conv(f"{name}.convs2.{i}", padding=kernel // 2),
            )
            for i, dilation in enumerate(dilations)
        ]

    def __call__(self, x: Tensor) -> Tensor:
        for first_snake, dilated, second_snake, plain in self._units:
            x = x + plain(second_snake(dilated(first_snake(x))))
        return x


class _Snake:
    """x + sin(ax)^2 / b, at twice the rate so that the harmonics it adds do not alias."""

    def __init__(self, weights: LayerWeights, name: str, width: int) -> None:
        self._frequency = weights.take(f"{name}.act.alpha", width).exp()[:, None]
        self._gain = 1 / (weights.take(f"{name}.act.beta", width).exp()[:, None] + 1e-9)
        taps = _half_band_filter().to(weights.device)
        # Doubling the rate is one short filter for the even samples and one for the odd. That
        # needs only a depthwise convolution, and not a grouped, transposed one.
        phases = 2 * F.pad(taps, (1, 1)).view(-1, 2).flip(0).T
        self._up = phases.repeat(width, 1)[:, None]  # (2 * width, 1, 7)
        self._down = taps.repeat(width, 1, 1)  # (width, 1, 12)

    def __call__(self, x: Tensor) -> Tensor:
        rows, width, length = x.shape
        x = F.conv1d(F.pad(x, (3, 3), mode="replicate"), self._up, groups=width)
        x = x.view(rows, width, 2, length).mT.flatten(2)
        x = x.addcmul_((x * self._frequency).sin_().square_(), self._gain)
        return F.conv1d(F.pad(x, (5, 6), mode="replicate"), self._down, stride=2, groups=width)


def _half_band_filter() -> Tensor:
    """A Kaiser-windowed sinc that cuts at a quarter of the rate, over a band 0.6 wide."""
    attenuation_db = 2.285 * (FILTER_TAPS // 2 - 1) * 2 * math.pi * 0.6 + 7.95
    window = torch.kaiser_window(FILTER_TAPS, periodic=False, beta=0.1102 * (attenuation_db - 8.7))
    taps = window * torch.sinc((torch.arange(FILTER_TAPS) - (FILTER_TAPS - 1) / 2) / 2)
    return taps / taps.sum()
