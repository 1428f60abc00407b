"""The small Qwen3 transformer that both the code predictor and code2wav are built on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights

# Given a layer's number and its new keys and values, (rows, heads, steps, head size), it puts the
# earlier steps' before them. So the caller owns the cache.
Recall = Callable[[int, Tensor], Tensor]


class Transformer:
    def __init__(self, config: Any, weights: LayerWeights, name: str, dtype: torch.dtype) -> None:
        size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        self._layers = [
            _Layer(config, weights, f"{name}.layers.{number}", size, dtype)
            for number in range(config.num_hidden_layers)
        ]
        self._norm = weights.rms_norm(
            f"{name}.norm", config.hidden_size, config.rms_norm_eps, dtype
        )
        speeds = 1 / config.rope_parameters["rope_theta"] ** (torch.arange(0, size, 2) / size)
        # A pair's two halves turn opposite ways, which saves negating one of them in each layer.
        self._radians_per_step = torch.cat([-speeds, speeds]).to(weights.device)

    def __call__(
        self, x: Tensor, positions: Tensor, recall: Recall, mask: Tensor | None = None
    ) -> Tensor:
        """`x` is (rows, steps, width), and `positions` (rows or 1, steps).

        Without a mask, the steps are the first ones or a single one, and see all before them.
        """
        angles = positions[:, None, :, None] * self._radians_per_step
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for number, layer in enumerate(self._layers):
            query, keys_and_values = layer.project(x, cos, sin)
            x = layer.finish(x, query, recall(number, keys_and_values), mask)
        return self._norm(x)


class _Layer:
    """Its products are joined and its scales folded in, since on a GPU it costs by the kernel."""

    def __init__(
        self, config: Any, weights: LayerWeights, name: str, head_size: int, dtype: torch.dtype
    ) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
        self._heads, self._kv_heads, self._eps = heads, kv_heads, config.rms_norm_eps

        def joined(block: str, **outputs: int) -> Tensor:
            parts = [
                weights.take(f"{name}.{block}.{part}_proj.weight", size, width, dtype=dtype)
                for part, size in outputs.items()
            ]
            return torch.cat(parts)

        def scaled(block: str, part: str, inputs: int) -> Tensor:
            weight = weights.take(f"{name}.{block}.{part}_proj.weight", width, inputs)
            if (scale := f"{name}.{block}_layer_scale.scale") in weights:  # code2wav has these
                weight = weight * weights.take(scale, width)[:, None]
            return weight.to(dtype)

        self._attention_norm = weights.rms_norm(f"{name}.input_layernorm", width, self._eps, dtype)
        self._qkv = joined(
            "self_attn", q=heads * head_size, k=kv_heads * head_size, v=kv_heads * head_size
        )
        self._output = scaled("self_attn", "o", heads * head_size)
        self._mlp_norm = weights.rms_norm(
            f"{name}.post_attention_layernorm", width, self._eps, dtype
        )
        self._gate_up = joined("mlp", gate=inner, up=inner)
        self._down = scaled("mlp", "down", inner)
        self._head_gains = None
        if f"{name}.self_attn.q_norm.weight" in weights:  # and the code predictor has these
            q, k = (
                weights.take(f"{name}.self_attn.{part}_norm.weight", head_size, dtype=dtype)
                for part in "qk"
            )
            self._head_gains = torch.stack([q] * heads + [k] * kv_heads)[:, None]

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """The queries, and the keys' heads followed by the values'."""
        size = cos.shape[-1]
        qkv = F.linear(self._attention_norm(x), self._qkv).unflatten(2, (-1, size)).transpose(1, 2)
        qk, value = qkv.split([self._heads + self._kv_heads, self._kv_heads], dim=1)
        if self._head_gains is not None:
            qk = F.rms_norm(qk, [size], eps=self._eps) * self._head_gains
        qk = torch.addcmul(qk * cos, qk.roll(size // 2, -1), sin)
        query, key = qk.split([self._heads, self._kv_heads], dim=1)
        return query, torch.cat([key, value], dim=1)

    def finish(
        self, x: Tensor, query: Tensor, keys_and_values: Tensor, mask: Tensor | None
    ) -> Tensor:
        key, value = keys_and_values.chunk(2, dim=1)
        attended = F.scaled_dot_product_attention(
            query,
            key,
            value,
            mask,
            is_causal=mask is None and x.shape[1] > 1,
            enable_gqa=self._heads != self._kv_heads,
        )
        x = x + F.linear(attended.transpose(1, 2).flatten(2), self._output)
        gate, up = F.linear(self._mlp_norm(x), self._gate_up).chunk(2, dim=-1)
        return x + F.linear(F.silu(gate) * up, self._down)
