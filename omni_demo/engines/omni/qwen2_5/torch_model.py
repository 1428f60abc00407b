"""The thinker and the talker, as the torch host loads them: transformers' own modules."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from transformers import vision_utils
from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as qwen

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.encoders import embed_piece
from omni_demo.engines.omni.qwen2_5.hearing import hear
from omni_demo.engines.omni.qwen2_5.stages import suppressed_codes
from omni_demo.hosts.torch.device import on_device
from omni_demo.hosts.torch.host import TorchHost
from omni_demo.hosts.torch.modeling import IN_WINDOWS, Attend, Model, load_all
from omni_demo.profiles.schema import OmniProfile


def load_thinker(
    checkpoint: Checkpoint, profile: OmniProfile, device: torch.device
) -> Callable[[], TorchHost]:
    """Loads now, and gives what starts its host."""
    model = ThinkerModel(checkpoint, device, getattr(torch, profile.dtype))
    context, step = profile.context_tokens, profile.thinker.step_tokens
    return partial(TorchHost, model, context, step, keeps_hidden=not profile.text_only)


def load_talker(
    checkpoint: Checkpoint, profile: OmniProfile, device: torch.device
) -> Callable[[], TorchHost]:
    model = TalkerModel(checkpoint, device, getattr(torch, profile.dtype))
    return partial(TorchHost, model, profile.context_tokens, profile.talker.step_tokens)


class ThinkerModel(Model):
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        config, weights = deepcopy(checkpoint.config.thinker_config), checkpoint.weights("thinker.")
        with torch.device("meta"):
            self.whole = qwen.Qwen2_5OmniThinkerForConditionalGeneration(config)
        load_all(self.whole, weights, device, dtype)
        super().__init__(self.whole.model, self.whole.lm_head)
        for encoder in (self.whole.visual, self.whole.audio_tower):
            encoder.config._attn_implementation = IN_WINDOWS
        self.whole.visual.patch_embed = _as_linear(self.whole.visual.patch_embed.proj)

    def encode(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return embed_piece(inputs, self._see, partial(hear, self.whole.audio_tower))

    def _see(self, patches: Tensor, grid: Tensor) -> Tensor:
        """The grid and the windows' borders stay on the CPU, so that nothing waits to read them."""
        visual, grids = self.whole.visual, grid[None]
        positions = vision_utils.get_vision_position_ids(grids, visual.spatial_merge_size)
        order, borders = vision_utils.get_vision_window_index(
            grids, visual.spatial_merge_size, visual.window_size, visual.patch_size
        )
        return visual(
            patches,
            grids,
            position_ids=on_device(positions, self.device),
            window_index=on_device(order, self.device),
            cu_window_seqlens=borders,
        ).pooler_output


class TalkerModel(Model):
    """Qwen2, whose every input is one of its own tokens plus a row that the host adds."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        config = deepcopy(checkpoint.config.talker_config)
        with torch.device("meta"):
            self.whole = qwen.Qwen2_5OmniTalkerForConditionalGeneration(config)
        load_all(self.whole, checkpoint.weights("talker."), device, dtype)
        super().__init__(self.whole.model, self.whole.codec_head)
        suppressed = torch.zeros(config.vocab_size, dtype=torch.bool)
        suppressed[suppressed_codes(checkpoint.config)] = True
        self._suppressed = suppressed.to(device)

    def embed(self, tokens: Tensor) -> Tensor:
        is_mask = tokens == self.whole.codec_mask_token
        return super().embed(tokens).masked_fill_(is_mask[:, None], 0)

    def forward(self, inputs: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        return super().forward(self.whole.thinker_to_talker_proj(inputs), positions, attend)

    def logits(self, hidden: Tensor) -> Tensor:
        return super().logits(hidden).masked_fill_(self._suppressed, -torch.inf)


def _as_linear(convolution: nn.Conv3d) -> nn.Linear:
    """Its kernel covers a whole patch, so it is one product, for which cuDNN is far slower."""
    weight = convolution.weight.flatten(1)  # (outputs, a patch's values)
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear
