"""The thinker and the talker, as vLLM loads them."""

import omni_demo.hosts.vllm  # noqa: F401 (sets what vLLM reads as it is imported)

# isort: split
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from cachetools import LRUCache
from torch import nn
from transformers import PreTrainedConfig, Qwen2Config
from vllm.config import VllmConfig
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import QKVParallelLinear, RowParallelLinear
from vllm.model_executor.models.interfaces import SupportsMRoPE, SupportsMultiModal
from vllm.model_executor.models.qwen2 import Qwen2Attention, Qwen2DecoderLayer, Qwen2MLP, Qwen2Model
from vllm.model_executor.models.qwen2_5_omni_thinker import (
    Qwen2_5OmniThinkerForConditionalGeneration,
)
from vllm.model_executor.models.utils import WeightsMapper
from vllm.multimodal.inputs import (
    MultiModalFeatureSpec,
)
from vllm.platforms import current_platform

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.encoders import embed_piece
from omni_demo.engines.omni.sources import TALKER
from omni_demo.engines.omni.talker import suppressed_codes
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

PICTURE_SHAPES = 16


def load_thinker(checkpoint: Checkpoint, profile: OmniProfile, plan: Plan) -> VllmHost:
    config = checkpoint.config.get_text_config()
    options = thinker_options(profile, checkpoint.quantization_config)
    with TemporaryDirectory() as folder, giving(checkpoint.weights("thinker."), "thinker."):
        checkpoint.save_settings(Path(folder))
        # vLLM-Omni found that torch.compile changes this model's answers about pictures.
        arguments = engine_arguments(
            Path(folder),
            profile,
            profile.thinker,
            plan,
            config,
            options | GIVEN_WEIGHTS,
            compiles=False,
        )
        return VllmHost(OmniDemoThinker, arguments, modality="video")  # even a piece of sound alone


def load_talker(checkpoint: Checkpoint, profile: OmniProfile, plan: Plan) -> VllmHost:
    config = checkpoint.config.talker_config
    options = {"hf_overrides": talker_config, "skip_tokenizer_init": True}
    folder = checkpoint.sources.of[TALKER].folder  # which also keys vLLM's cache of compiled code
    arguments = engine_arguments(
        folder, profile, profile.talker, plan, config, options | GIVEN_WEIGHTS
    )
    with giving(checkpoint.weights("talker."), "talker."):
        return VllmHost(OmniDemoTalker, arguments)


def thinker_options(profile: OmniProfile, packing: dict[str, Any] | None) -> dict[str, Any]:
    """For vLLM's EngineArgs. `packing` is the checkpoint's `quantization_config`."""
    options = {
        "hf_overrides": {
            "architectures": [OmniDemoThinker.__name__],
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
    return options | {
        "quantization": "fp8_per_tensor" if is_ampere else "fp8_per_channel",
        "quantization_config": {"ignore": ["visual.*"]},
    }


class OmniDemoThinker(Qwen2_5OmniThinkerForConditionalGeneration):
    """vLLM's thinker, taking prompts that we laid out and keeping its hidden states."""

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        # vLLM keeps the positions of 1,024 shapes of picture on the GPU, outside any plan.
        self.visual._rope_by_thw_cache = LRUCache(PICTURE_SHAPES)
        # Where `flash_attn` is installed vLLM picks it, and it wants the lengths on the device.
        self.audio_tower.config._attn_implementation = "sdpa"
        width, dtype = self.config.text_config.hidden_size, vllm_config.model_config.dtype
        self._keeps_hidden = vllm_config.model_config.hf_config.keeps_hidden_states
        self.hidden_by_slot = (
            slot_buffer(vllm_config, width, dtype)
            if self._keeps_hidden
            else torch.zeros(0, width, dtype=dtype)
        )

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[MultiModalFeatureSpec]
    ) -> tuple[torch.Tensor, int]:
        if not mm_features:
            return torch.arange(len(input_tokens)).expand(3, -1), 0
        positions = mm_features[0].data["prompt_positions"].data
        return positions, int(positions[0, -1]) + 1 - len(input_tokens)

    def embed_multimodal(self, **batch: Any) -> list[torch.Tensor]:
        pieces: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, values in batch.items():
            for index, value in enumerate(values):
                pieces[index][name] = value
        return [embed_piece(piece, self._see, self.audio_tower) for piece in pieces.values()]

    def _see(self, patches: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        with set_forward_context(None, self.vllm_config):
            return self.visual(patches, grid_thw=grid[None])

    def embed_input_ids(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # A plain merge. The stock one interleaves here, and goes wrong when prefill is chunked.
        return SupportsMultiModal.embed_input_ids(self, *args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # Replayed by a CUDA graph: tensor operations only.
        hidden = super().forward(*args, **kwargs)
        if self._keeps_hidden and (slots := current_slots()) is not None:
            self.hidden_by_slot[slots] = hidden[: len(slots)]
        return hidden

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, self.hf_to_vllm_mapper)


_TALKER_ONLY = WeightsMapper(
    orig_to_new_prefix={"thinker.": None, "token2wav.": None, "talker.": ""}
)


def talker_config(omni: PreTrainedConfig) -> PreTrainedConfig:
    """Show vLLM the talker alone, with none of the thinker's quantization."""
    if not hasattr(omni, "talker_config"):
        return omni  # vLLM first calls this with a blank, to learn the model type
    shared = Qwen2Config().to_dict().keys() - {"model_type", "architectures"}
    own = {"head_dim", "embedding_size", "tts_codec_mask_token_id"}
    talker = omni.talker_config.to_dict()
    return Qwen2Config(
        **{key: talker[key] for key in (shared | own) & talker.keys()},
        architectures=[OmniDemoTalker.__name__],
        suppressed_codes=suppressed_codes(omni),
    )


class TalkerLayer(Qwen2DecoderLayer):
    """Qwen2's layer, but with heads whose size is not the hidden size over their number."""

    def __init__(self, config: Qwen2Config, cache_config: Any, quant_config: Any, prefix: str):
        nn.Module.__init__(self)
        hidden, heads = config.hidden_size, config.num_attention_heads
        self.self_attn = Qwen2Attention(
            hidden_size=heads * config.head_dim,
            num_heads=heads,
            num_kv_heads=config.num_key_value_heads,
            rope_parameters=config.rope_parameters,
            max_position=config.max_position_embeddings,
            cache_config=cache_config,
            prefix=f"{prefix}.self_attn",
        )
        self.self_attn.qkv_proj = QKVParallelLinear(
            hidden, config.head_dim, heads, config.num_key_value_heads, bias=True
        )
        self.self_attn.o_proj = RowParallelLinear(heads * config.head_dim, hidden, bias=False)
        self.mlp = Qwen2MLP(hidden, config.intermediate_size, config.hidden_act)
        self.input_layernorm = RMSNorm(hidden, eps=config.rms_norm_eps)
        self.post_attention_layernorm = RMSNorm(hidden, eps=config.rms_norm_eps)


class OmniDemoTalker(nn.Module, SupportsMRoPE):
    """Qwen2, whose every input is one of its own tokens plus a row that the host places."""

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        self.config = config = vllm_config.model_config.hf_config
        dtype = vllm_config.model_config.dtype
        self.model = Qwen2Model(
            vllm_config=vllm_config, prefix="talker", decoder_layer_type=TalkerLayer
        )
        self.model.embed_tokens = nn.Embedding(config.vocab_size, config.embedding_size)
        self.thinker_to_talker_proj = nn.Linear(config.embedding_size, config.hidden_size)
        self.codec_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

        self.suppressed = torch.zeros(config.vocab_size, dtype=torch.bool)
        self.suppressed[config.suppressed_codes] = True

        # Filled before each step, for the slots that it computes.
        self.row_by_slot = slot_buffer(vllm_config, config.embedding_size, dtype)
        self.position_by_slot = slot_buffer(vllm_config, 3, torch.int64)

        # CUDA graphs of the inner model need its inputs at fixed addresses. The spare column
        # keeps every slice of the positions strided alike, as torch.compile expects.
        step_tokens = vllm_config.scheduler_config.max_num_batched_tokens
        self._inputs = torch.zeros(step_tokens, config.hidden_size, dtype=dtype)
        self._positions = torch.zeros(3, step_tokens + 1, dtype=torch.int64)

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[Any]
    ) -> tuple[torch.Tensor, int]:
        """vLLM asks, but `forward` reads the real ones from `position_by_slot`."""
        return torch.arange(len(input_tokens)).expand(3, -1), 0

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        is_mask = input_ids == self.config.tts_codec_mask_token_id
        return self.model.embed_tokens(input_ids).masked_fill(is_mask[:, None], 0)

    def forward(self, input_ids: torch.Tensor, positions: torch.Tensor, **_: Any) -> torch.Tensor:
        if (slots := current_slots()) is not None:
            count = len(slots)
            inputs = self.embed_input_ids(input_ids[:count]) + self.row_by_slot[slots]
            self._inputs[:count] = self.thinker_to_talker_proj(inputs)
            self._positions[:, :count] = self.position_by_slot[slots].T
        padded = len(input_ids)
        return self.model(None, self._positions[:, :padded], None, self._inputs[:padded])

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.codec_head(hidden_states).masked_fill_(self.suppressed, -torch.inf)

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, _TALKER_ONLY)
