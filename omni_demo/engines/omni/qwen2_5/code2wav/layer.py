"""One layer of the DiT: attention within blocks, then an MLP, both modulated by time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights

NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Window:
    """What attention needs to know of a window's place, the same in every evaluation."""

    cos: Tensor  # (rows, 1, blocks, block frames, 1, head size)
    sin: Tensor
    masks: Mapping[tuple[bool, bool], Tensor]  # by (looks back, looks ahead)


class DiTLayer:
    def __init__(
        self,
        config: Mapping[str, Any],
        weights: LayerWeights,
        name: str,
        index: int,
        time: Tensor,
        dtype: torch.dtype,
    ) -> None:
        self.looks_back = index in config["look_backward_layers"]
        self.looks_ahead = index in config["look_ahead_layers"]
        self._heads, self._head_size = config["num_attention_heads"], config["head_dim"]
        width, size = config["hidden_size"], self._head_size
        inner, wide = self._heads * size, int(width * config["ff_mult"])

        qkv = [weights.affine(f"{name}.attn.to_{x}", inner, width, dtype=dtype) for x in "qkv"]
        self._qkv_weight, self._qkv_bias = (
            torch.cat([q, k, v, _quarter_turn(q[:size]), _quarter_turn(k[:size])])
            for q, k, v in zip(*qkv, strict=True)
        )
        self._attention_out = weights.linear(f"{name}.attn.to_out.0", inner, width, dtype)
        self._widen = weights.linear(f"{name}.ff.ff.0", width, wide, dtype)
        self._narrow = weights.linear(f"{name}.ff.ff.3", wide, width, dtype)

        modulation = weights.linear(f"{name}.attn_norm.linear", width, 6 * width)(time)
        modulation = modulation.view(-1, 6, width)  # shift, scale and gate, for each half
        modulation[:, 1::3] += 1
        self._modulations = [row.unbind() for row in modulation.to(dtype)]

    def __call__(self, x: Tensor, evaluation: int, window: Window, past: Tensor | None) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self._modulations[evaluation]
        x = x.addcmul(self._attend(norm(x, scale, shift), window, past), gate)
        wide = F.gelu(self._widen(norm(x, mlp_scale, mlp_shift)), approximate="tanh")
        return x.addcmul(self._narrow(wide), mlp_gate)

    def _attend(self, x: Tensor, window: Window, past: Tensor | None) -> Tensor:
        heads, size, frames = self._heads, self._head_size, x.shape[:-1]
        qkv = F.linear(x, self._qkv_weight, self._qkv_bias).view(*frames, -1, size)
        query, own, turned = qkv.split_with_sizes([heads, 2 * heads, 2], dim=-2)
        # The model was trained with rotary positions on its first query and key heads only.
        qkv[..., : 2 * heads : heads, :].mul_(window.cos).addcmul_(turned, window.sin)

        seen = [own]  # keys, then values: (rows, branches, blocks, block frames, 2 * heads, size)
        if past is not None:
            seen.insert(0, torch.cat([past, own[:, :, :-1]], dim=2))
            past.copy_(own[:, :, -2:-1])
        if self.looks_ahead:
            seen.append(own.roll(-1, dims=2))  # the block that wraps round is masked
        both = torch.cat(seen, dim=3) if len(seen) > 1 else own

        # Each block is one item of attention's batch, so no mask is larger than two blocks.
        query = query.flatten(0, 2).transpose(1, 2)
        key, value = both.flatten(0, 2).transpose(1, 2).chunk(2, dim=1)
        mask = window.masks[self.looks_back, self.looks_ahead]
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self._attention_out(attended.transpose(1, 2).reshape(*frames, -1))


def _quarter_turn(head: Tensor) -> Tensor:
    """Rows (a, b) become (-b, a). Doing this to the weights saves a kernel in every layer."""
    return torch.stack([-head[1::2], head[::2]], dim=1).flatten(0, 1)


def norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.layer_norm(x, scale.shape, scale, shift, NORM_EPSILON)
