"""Qwen3-Omni's thinker and talker, as vLLM loads them."""

import omni_demo.hosts.vllm  # noqa: F401 (sets what vLLM reads as it is imported)

# isort: split
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, Qwen3MoeConfig
from vllm.config import VllmConfig
from vllm.model_executor.models.qwen3_moe import Qwen3MoeModel
from vllm.model_executor.models.qwen3_omni_moe_thinker import (
    Qwen3OmniMoeThinkerForConditionalGeneration,
)
from vllm.model_executor.models.utils import WeightsMapper

from omni_demo.engines.omni.qwen3.layout import Qwen3Shape
from omni_demo.engines.omni.qwen3.stages import mask_code
from omni_demo.engines.omni.vllm_model import LaidOutThinker, RowTalker, start_talker, start_thinker
from omni_demo.hosts.vllm.modeling import Weights, current_slots, load_all, slot_buffer, unpacked

UNSPOKEN_CODES = 1024  # the talker's last ids, of which it may choose only the end


class FractionalRope:
    """Interleaved M-RoPE at positions that may be fractions, which vLLM would round down.

    Its layers look each position's angles up in one shared table. So each step writes the angles of
    its own tokens to the table's first rows, and gives the layers those rows' numbers as positions.
    """

    def __init__(
        self, decoder: Qwen3MoeModel, sections: list[int], step_tokens: int, axes: int
    ) -> None:
        (self._rope,) = {layer.self_attn.rotary_emb for layer in decoder.layers}
        self._frequencies = self._rope._compute_inv_freq(self._rope.base)  # (head / 2,)
        # Time, height and width take turns, and time has the slowest ones to itself.
        turns = [n % 3 if n < 3 * sections[n % 3] else 0 for n in range(sum(sections))]
        self._axis = torch.tensor(turns)
        self._rows = torch.arange(step_tokens).repeat(axes, 1).squeeze(0)

    def __call__(self, positions: Tensor) -> Tensor:
        """From the host's (3, tokens) positions to those for the layers."""
        count = positions.shape[1]
        angles = unpacked(positions)[self._axis].T * self._frequencies  # (tokens, head / 2)
        self._rope.cos_sin_cache[:count] = torch.cat([angles.cos(), angles.sin()], dim=1)
        return self._rows[..., :count]


class OmniDemoQwen3Thinker(LaidOutThinker, Qwen3OmniMoeThinkerForConditionalGeneration):
    """Media is encoded four times as wide: its input, and what the first three layers add to it."""

    multiscale_dim: int  # the width of those three
    deepstack_input_embeds: list[Tensor]
    _get_deepstack_input_embeds: Callable[[int], Any]

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        decoder, step_tokens = self.language_model.model, len(self.deepstack_input_embeds[0])
        sections = self.config.text_config.rope_parameters["mrope_section"]
        self._rope = FractionalRope(decoder, sections, step_tokens, axes=3)
        if self._keeps_hidden:
            talker = vllm_config.model_config.hf_config.talker_config
            decoder.aux_hidden_state_layers = (talker.accept_hidden_layer,)

    def _hear(self, mels: Tensor) -> Tensor:
        frames = mels.shape[1]
        lengths = torch.tensor([frames, Qwen3Shape(mel_frames=frames).sound_tokens])
        heard = self.audio_tower(mels, *lengths.to(mels.device, non_blocking=True).split(1))
        return nn.functional.pad(heard, (0, self.multiscale_dim))  # sound adds nothing later

    def embed_input_ids(
        self,
        input_ids: Tensor,
        multimodal_embeddings: list[Tensor] | None = None,
        *,
        is_multimodal: Tensor | None = None,
    ) -> Tensor:
        # A plain merge. The stock one interleaves here, by what it sees of one chunk of a prompt.
        inputs = self.language_model.embed_input_ids(input_ids)
        if multimodal_embeddings and is_multimodal is not None:
            places = is_multimodal.nonzero()[:, 0].to(inputs.device, non_blocking=True)
            levels = torch.cat(multimodal_embeddings).split(inputs.shape[1], dim=1)
            for target, level in zip([inputs, *self.deepstack_input_embeds], levels, strict=True):
                target[places] = level
        return inputs

    def forward(
        self, input_ids: None, positions: Tensor, inputs_embeds: Tensor, **_: Any
    ) -> Tensor:
        deepstack = self._get_deepstack_input_embeds(len(inputs_embeds))
        hidden = self.language_model.model(
            None, self._rope(positions), None, inputs_embeds, deepstack
        )
        for level in deepstack.tensors.values():  # always, as a CUDA graph cannot choose
            level.zero_()
        if self._keeps_hidden:
            hidden, (for_talker,) = hidden
            self._keep(for_talker)
        return hidden


# The stage runs the projections and the code predictor itself.
_DECODER_ONLY = WeightsMapper(
    orig_to_new_prefix={
        **dict.fromkeys(["talker.text_projection.", "talker.hidden_projection."]),
        "talker.code_predictor.": None,
        "talker.model.codec_embedding.": "model.embed_tokens.",
        "talker.": "",
    }
)


def talker_config(omni: PreTrainedConfig) -> PreTrainedConfig:
    """Show vLLM the talker alone, and with plain RoPE, whose table `FractionalRope` fills."""
    if not hasattr(omni, "talker_config"):
        return omni  # vLLM first calls this with a blank, to learn the model type
    talker, end = omni.talker_config.text_config, omni.talker_config.codec_eos_token_id
    shared = Qwen3MoeConfig().to_dict().keys() - {"model_type", "architectures", "rope_parameters"}
    own = {"head_dim", "shared_expert_intermediate_size"}
    unspoken = range(talker.vocab_size - UNSPOKEN_CODES, talker.vocab_size)
    return Qwen3MoeConfig(
        **{key: value for key, value in talker.to_dict().items() if key in shared | own},
        architectures=[OmniDemoQwen3Talker.__name__],
        rope_parameters={
            "rope_type": "default",
            "rope_theta": talker.rope_parameters["rope_theta"],
        },
        rope_sections=talker.rope_parameters["mrope_section"],
        mask_code=mask_code(omni),
        suppressed_codes=[code for code in unspoken if code != end],
    )


class OmniDemoQwen3Talker(RowTalker):
    """Qwen3's mixture of experts. It keeps its hidden states, for the code predictor."""

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        config, dtype = vllm_config.model_config.hf_config, vllm_config.model_config.dtype
        super().__init__(vllm_config, config.hidden_size)
        self.model = Qwen3MoeModel(vllm_config=vllm_config, prefix="talker")
        self._rope = FractionalRope(self.model, config.rope_sections, len(self._inputs), axes=1)
        self.hidden_by_slot = slot_buffer(vllm_config, config.hidden_size, dtype)

    def forward(self, input_ids: Tensor, positions: Tensor, **_: Any) -> Tensor:
        inputs, positions = self._step_inputs(input_ids)
        hidden = self.model(None, self._rope(positions), None, inputs)
        if (slots := current_slots()) is not None:
            self.hidden_by_slot[slots] = hidden[: len(slots)]
        return hidden

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, _DECODER_ONLY)


load_thinker = partial(start_thinker, OmniDemoQwen3Thinker)
load_talker = partial(start_talker, OmniDemoQwen3Talker, talker_config)
