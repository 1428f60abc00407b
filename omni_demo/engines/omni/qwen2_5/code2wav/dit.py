"""The diffusion transformer: a window of codes and noise to mel frames.

Attention stays within a block, except that a few layers also see the block before or the block
after. So all that a window needs of the speech before it is one block's keys and values, in the
layers that look back, at each evaluation of the solver. That is its `past`.

A row is one conversation. Its two branches, with and without conditioning, are for guidance.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen2_5.code2wav.layer import DiTLayer, Window, norm
from omni_demo.engines.omni.qwen2_5.code2wav.solver import Solver
from omni_demo.engines.omni.qwen2_5.code2wav.speaker import SpeakerEncoder
from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_FRAMES, FRAMES_PER_CODE, MELS

GUIDANCE = 0.5
BRANCHES = 2
TIME_FREQUENCIES = 128


class DiT:
    def __init__(
        self,
        config: Mapping[str, Any],
        weights: LayerWeights,
        name: str,
        solver: Solver,
        dtype: torch.dtype,
    ) -> None:
        width = config["hidden_size"]
        self.codebook_size: int = config["num_embeds"] + 1
        self.dtype = dtype
        self._solver = solver

        # The input projection is linear, so only the mel's share is redone at each evaluation.
        shares = [MELS, config["enc_dim"], config["emb_dim"], config["enc_emb_dim"]]
        projection, self._input_bias = weights.affine(
            f"{name}.input_embed.proj", width, sum(shares)
        )
        self._from_mel, self._from_speaker, self._from_code, self._from_cond = (
            share.contiguous() for share in projection.split(shares, dim=1)
        )
        self._speaker = SpeakerEncoder(config, weights, f"{name}.input_embed.spk_encoder")
        self._codebook = weights.take(
            f"{name}.text_embed.codec_embed.weight", self.codebook_size, config["emb_dim"]
        )
        self._frequencies = _rotary_frequencies(config, weights, f"{name}.rotary_embed.inv_freq")

        # The solver's times are fixed, so what depends on time alone is worked out here, and the
        # weights that do it (two fifths of the model) are not kept.
        time = _embed_times(solver.times, weights, f"{name}.time_embed.time_mlp", width)
        self._layers = [
            DiTLayer(config, weights, f"{name}.transformer_blocks.{index}", index, time, dtype)
            for index in range(config["num_hidden_layers"])
        ]
        scale, shift = weights.linear(f"{name}.norm_out.linear", width, 2 * width)(time).chunk(2, 1)
        self._output_norms = list(zip(1 + scale, shift, strict=True))
        self._output = weights.linear(f"{name}.proj_out", width, MELS)

        entries = len(solver.times) * sum(layer.looks_back for layer in self._layers)
        heads, size = config["num_attention_heads"], config["head_dim"]
        self.past_shape = (entries, BRANCHES, 1, BLOCK_FRAMES, 2 * heads, size)

    def embed_voice(self, cond: Tensor, ref_mel: Tensor) -> Tensor:
        """The voice's share of every frame's input: (branches, width)."""
        # The unconditioned branch hears the encoding of a zero mel, which is not zero.
        speaker = self._speaker(torch.cat([ref_mel, torch.zeros_like(ref_mel)]))
        cond = torch.cat([cond, torch.zeros_like(cond)])
        return F.linear(speaker, self._from_speaker) + F.linear(
            cond, self._from_cond, self._input_bias
        )

    def solve(
        self,
        codes: Tensor,  # (rows, window codes)
        noise: Tensor,  # (rows, window frames, mels)
        span: Tensor,  # (rows, 2): the window's first frame, and the frame at which its codes end
        voice: Tensor,  # (rows, branches, width)
        past: Tensor,  # (rows, *past_shape)
    ) -> tuple[Tensor, Tensor]:
        """The window's mel, and `past`, overwritten with the window's last block but one.

        Nothing here reads a tensor's values on the host, so one CUDA graph can hold it all.
        """
        blocks = (-1, BLOCK_FRAMES)
        window = self._place(span, noise.shape[1])
        codes = torch.stack([codes, torch.zeros_like(codes)], dim=1)
        condition = (
            F.linear(F.embedding(codes, self._codebook), self._from_code) + voice[:, :, None]
        )
        condition = condition.repeat_interleave(FRAMES_PER_CODE, dim=2).unflatten(2, blocks)
        pasts = iter(past.unbind(1))

        def velocity(evaluation: int, mel: Tensor) -> Tensor:
            # (rows, branches, blocks, block frames, width); only the layers work below float32.
            x = (condition + F.linear(mel, self._from_mel)).to(self.dtype)
            for layer in self._layers:
                x = layer(x, evaluation, window, next(pasts) if layer.looks_back else None)
            conditioned, free = norm(x.float(), *self._output_norms[evaluation]).chunk(2, dim=1)
            return self._output(conditioned.lerp(free, -GUIDANCE))

        mel = self._solver.solve(velocity, noise[:, None].unflatten(2, blocks))
        return mel.flatten(1, 3), past

    def _place(self, span: Tensor, frames: int) -> Window:
        first, end = span[:, :, None, None, None].unbind(1)
        offsets = torch.arange(-BLOCK_FRAMES, frames + BLOCK_FRAMES, device=span.device)
        frame = first + offsets.view(-1, BLOCK_FRAMES)  # (rows, 1, blocks + 2, block frames)

        angle = frame[:, :, 1:-1, :, None, None] * self._frequencies.repeat_interleave(2)

        # Finite, because a block that is all padding would otherwise attend to nothing: NaN.
        hidden = torch.finfo(self.dtype).min / 2
        bias = (((frame < 0) | (frame >= end)) * hidden).to(self.dtype).expand(-1, BRANCHES, -1, -1)
        before, own, after = bias[:, :, :-2], bias[:, :, 1:-1], bias[:, :, 2:]
        masks = {}
        for back, ahead in {(layer.looks_back, layer.looks_ahead) for layer in self._layers}:
            mask = torch.cat([before] * back + [own] + [after] * ahead, dim=-1)
            masks[back, ahead] = mask.reshape(-1, 1, 1, mask.shape[-1])  # one for each block
        return Window(angle.cos().to(self.dtype), angle.sin().to(self.dtype), masks)


def _embed_times(times: Tensor, weights: LayerWeights, name: str, width: int) -> Tensor:
    """(evaluations,) to (evaluations, width), as each layer's modulation takes it."""
    decay = -math.log(10_000) / (TIME_FREQUENCIES - 1)
    angle = 1000 * times[:, None] * torch.exp(torch.arange(TIME_FREQUENCIES) * decay)
    x = torch.cat([angle.sin(), angle.cos()], dim=1).to(weights.device)
    x = F.silu(weights.linear(f"{name}.0", 2 * TIME_FREQUENCIES, width)(x))
    return F.silu(weights.linear(f"{name}.2", width, width)(x))


def _rotary_frequencies(config: Mapping[str, Any], weights: LayerWeights, name: str) -> Tensor:
    """The published checkpoints store them; one saved by transformers 5 does not."""
    size = config["head_dim"]
    if name in weights:
        return weights.take(name, size // 2)
    theta = (config.get("rope_parameters") or config)["rope_theta"]
    return (1 / theta ** (torch.arange(0, size, 2) / size)).to(weights.device)
