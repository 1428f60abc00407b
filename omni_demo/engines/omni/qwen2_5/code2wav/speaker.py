"""ECAPA-TDNN (arXiv:2005.07143): a voice's reference mel to one vector. It runs once a voice."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import Layer, LayerWeights
from omni_demo.engines.omni.qwen2_5.code2wav.units import MELS


class SpeakerEncoder:
    def __init__(self, config: Mapping[str, Any], weights: LayerWeights, name: str) -> None:
        first, *middle, last = zip(
            config["enc_channels"], config["enc_kernel_sizes"], config["enc_dilations"], strict=True
        )
        width, narrow = last[0], config["enc_attention_channels"]
        self._stem = _time_delay(weights, f"{name}.blocks.0", MELS, *first)
        self._blocks = [
            _Res2Block(config, weights, f"{name}.blocks.{index}", *sizes)
            for index, sizes in enumerate(middle, 1)
        ]
        self._merge = _time_delay(weights, f"{name}.mfa", width, *last)
        self._attention_in = _time_delay(weights, f"{name}.asp.tdnn", 3 * width, narrow)
        self._attention_out = weights.conv(f"{name}.asp.conv", narrow, width)
        self._output = weights.conv(f"{name}.fc", 2 * width, config["enc_dim"])

    def __call__(self, mel: Tensor) -> Tensor:
        """(batch, frames, mels) to (batch, enc_dim)."""
        levels = [self._stem(mel.mT)]
        for block in self._blocks:
            levels.append(block(levels[-1]))
        x = self._merge(torch.cat(levels[1:], dim=1))  # (batch, width, frames)

        frames = x.shape[-1]
        overall = _mean_and_deviation(x, 1 / frames).expand(-1, -1, frames)
        scores = self._attention_out(self._attention_in(torch.cat([x, overall], dim=1)).tanh())
        return self._output(_mean_and_deviation(x, scores.softmax(dim=-1))).squeeze(-1)


class _Res2Block:
    def __init__(
        self,
        config: Mapping[str, Any],
        weights: LayerWeights,
        name: str,
        width: int,
        kernel: int,
        dilation: int,
    ) -> None:
        groups, narrow = config["enc_res2net_scale"], config["enc_se_channels"]
        part = width // groups
        self._input = _time_delay(weights, f"{name}.tdnn1", width, width)
        self._cascade = [
            _time_delay(weights, f"{name}.res2net_block.blocks.{i}", part, part, kernel, dilation)
            for i in range(groups - 1)
        ]
        self._output = _time_delay(weights, f"{name}.tdnn2", width, width)
        self._squeeze = weights.conv(f"{name}.se_block.conv1", width, narrow)
        self._excite = weights.conv(f"{name}.se_block.conv2", narrow, width)

    def __call__(self, x: Tensor) -> Tensor:
        parts = list(self._input(x).chunk(len(self._cascade) + 1, dim=1))
        for i, layer in enumerate(self._cascade, 1):
            parts[i] = layer(parts[i] + parts[i - 1] if i > 1 else parts[i])
        y = self._output(torch.cat(parts, dim=1))
        return x + y * self._excite(self._squeeze(y.mean(dim=-1, keepdim=True)).relu()).sigmoid()


def _time_delay(
    weights: LayerWeights, name: str, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1
) -> Layer:
    conv = weights.conv(f"{name}.conv", inputs, outputs, kernel, dilation=dilation)
    reach = kernel // 2 * dilation
    return lambda x: conv(F.pad(x, (reach, reach), mode="reflect")).relu()


def _mean_and_deviation(x: Tensor, share: Tensor | float) -> Tensor:
    """(batch, width, frames) to (batch, 2 * width, 1), with each frame weighted by its share."""
    mean = (share * x).sum(dim=-1, keepdim=True)
    variance = (share * (x - mean).square()).sum(dim=-1, keepdim=True)
    return torch.cat([mean, variance.clamp(min=1e-12).sqrt()], dim=1)
