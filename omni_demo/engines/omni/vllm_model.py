"""What the two models share on vLLM: how their hosts start, and how rows get in and out."""

import omni_demo.hosts.vllm  # noqa: F401 (sets what vLLM reads as it is imported)

# isort: split
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from vllm.config import VllmConfig
from vllm.forward_context import set_forward_context
from vllm.multimodal.inputs import MultiModalFeatureSpec
from vllm.platforms import current_platform

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.encoders import embed_piece
from omni_demo.engines.omni.sources import TALKER
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.vllm.host import VllmHost
from omni_demo.hosts.vllm.modeling import (
    GIVEN_WEIGHTS,
    Weights,
    current_slots,
    giving,
    load_all,
    slot_buffer,
)
from omni_demo.hosts.vllm.startup import engine_arguments
from omni_demo.profiles.schema import OmniProfile


def start_thinker(
    model_class: type[nn.Module], checkpoint: Checkpoint, profile: OmniProfile, plan: Plan
) -> VllmHost:
    config = checkpoint.config.get_text_config()
    options = thinker_options(model_class, profile, checkpoint.quantization_config)
    with TemporaryDirectory() as folder, giving(checkpoint.weights("thinker."), "thinker."):
        checkpoint.save_settings(Path(folder))
        # vLLM-Omni found that torch.compile changes Qwen2.5-Omni's answers about pictures.
        arguments = engine_arguments(
            Path(folder),
            profile,
            profile.thinker,
            plan,
            config,
            options | GIVEN_WEIGHTS,
            compiles=False,
        )
        return VllmHost(model_class, arguments, modality="video")  # even a piece of sound alone


def start_talker(
    model_class: type[nn.Module],
    talker_config: Callable[[PreTrainedConfig], PreTrainedConfig],
    checkpoint: Checkpoint,
    profile: OmniProfile,
    plan: Plan,
) -> VllmHost:
    """`talker_config` picks the talker's out of the whole model's configuration."""
    config = talker_config(checkpoint.config)
    options = {"hf_overrides": talker_config, "skip_tokenizer_init": True}
    folder = checkpoint.sources.of[TALKER].folder  # which also keys vLLM's cache of compiled code
    arguments = engine_arguments(
        folder, profile, profile.talker, plan, config, options | GIVEN_WEIGHTS
    )
    with giving(checkpoint.weights("talker."), "talker."):
        return VllmHost(model_class, arguments)


def thinker_options(
    model_class: type[nn.Module], profile: OmniProfile, packing: dict[str, Any] | None
) -> dict[str, Any]:
    """For vLLM's EngineArgs. `packing` is the checkpoint's `quantization_config`."""
    options = {
        "hf_overrides": {
            "architectures": [model_class.__name__],
            "quantization_config": packing,
            "keeps_hidden_states": not profile.text_only,
        },
        "mm_processor_cache_gb": 0,
        "skip_mm_profiling": True,  # it would encode a video far larger than any piece of ours
    }
    if not profile.quantization:
        return options
    # Each layer is rounded as it loads, so the bf16 model never has to fit. Ampere has no fp8
    # units, and its kernel takes one scale a tensor. No kernel suits the vision encoder's widths.
    is_ampere = current_platform.is_cuda() and not current_platform.supports_fp8()
    # A router's rounding would change which experts a token gets.
    return options | {
        "quantization": "fp8_per_tensor" if is_ampere else "fp8_per_channel",
        "quantization_config": {"ignore": ["visual.*", "*.mlp.gate"]},
    }


class LaidOutThinker(nn.Module):
    """Mixed into vLLM's thinker, to take prompts that we laid out and to keep hidden states."""

    # vLLM's thinker has these.
    config: PreTrainedConfig
    visual: Any
    audio_tower: Any
    language_model: Any

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        width, dtype = self.config.text_config.hidden_size, vllm_config.model_config.dtype
        self._keeps_hidden = vllm_config.model_config.hf_config.keeps_hidden_states
        self.hidden_by_slot = (
            slot_buffer(vllm_config, width, dtype)
            if self._keeps_hidden
            else torch.zeros(0, width, dtype=dtype)
        )

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[MultiModalFeatureSpec]
    ) -> tuple[Tensor, int | np.int64]:
        if not mm_features:
            return torch.arange(len(input_tokens)).expand(3, -1), 0
        positions = mm_features[0].data["prompt_positions"].data
        # vLLM adds an int32 to it, which a packed fraction would overflow as a plain int.
        return positions, np.int64(positions[0, -1]) + 1 - len(input_tokens)

    def embed_multimodal(self, **batch: Any) -> list[Tensor]:
        pieces: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, values in batch.items():
            for index, value in enumerate(values):
                pieces[index][name] = value
        return [embed_piece(piece, self._see, self._hear) for piece in pieces.values()]

    def _see(self, patches: Tensor, grid: Tensor) -> Tensor:
        with set_forward_context(None, self.vllm_config):
            return self.visual(patches, grid_thw=grid[None])

    def _hear(self, mels: Tensor) -> Tensor:
        """(mel bins, frames) to (tokens, as wide as `_see` gives them)."""
        raise NotImplementedError

    def _keep(self, hidden: Tensor) -> None:
        """Replayed by a CUDA graph, as all of `forward` is: tensor operations only."""
        if self._keeps_hidden and (slots := current_slots()) is not None:
            self.hidden_by_slot[slots] = hidden[: len(slots)]

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, self.hf_to_vllm_mapper)


class RowTalker(nn.Module):
    """A decoder, `model`, whose every input is one of its own tokens plus a row from the host.

    Its configuration names its `mask_code`, whose embedding is zero, and its `suppressed_codes`.
    """

    model: Any

    def __init__(self, vllm_config: VllmConfig, row_width: int) -> None:
        super().__init__()
        self.config = config = vllm_config.model_config.hf_config
        dtype = vllm_config.model_config.dtype
        self.codec_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.suppressed = torch.zeros(config.vocab_size, dtype=torch.bool)
        self.suppressed[config.suppressed_codes] = True

        # Filled before each step, for the slots that it computes.
        self.row_by_slot = slot_buffer(vllm_config, row_width, dtype)
        self.position_by_slot = slot_buffer(vllm_config, 3, torch.int64)

        # CUDA graphs of the inner model need its inputs at fixed addresses. The spare column
        # keeps every slice of the positions strided alike, as torch.compile expects.
        step_tokens = vllm_config.scheduler_config.max_num_batched_tokens
        self._inputs = torch.zeros(step_tokens, config.hidden_size, dtype=dtype)
        self._positions = torch.zeros(3, step_tokens + 1, dtype=torch.int64)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        is_mask = input_ids == self.config.mask_code
        return self.model.embed_tokens(input_ids).masked_fill(is_mask[:, None], 0)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self.codec_head(hidden_states).masked_fill_(self.suppressed, -torch.inf)

    def _step_inputs(
        self, input_ids: Tensor, project: Callable[[Tensor], Tensor] = lambda inputs: inputs
    ) -> tuple[Tensor, Tensor]:
        """(tokens, hidden) inputs and (3, tokens) positions, with the step's padding."""
        if (slots := current_slots()) is not None:
            count = len(slots)
            inputs = self.embed_input_ids(input_ids[:count]) + self.row_by_slot[slots]
            self._inputs[:count] = project(inputs)
            self._positions[:, :count] = self.position_by_slot[slots].T
        return self._inputs[: len(input_ids)], self._positions[:, : len(input_ids)]
