"""Qwen2.5-Omni's thinker and talker, as vLLM loads them."""

import omni_demo.hosts.vllm  # noqa: F401 (sets what vLLM reads as it is imported)

# isort: split
from functools import partial
from typing import Any

import torch
from cachetools import LRUCache
from torch import nn
from transformers import PreTrainedConfig, Qwen2Config
from vllm.config import VllmConfig
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import QKVParallelLinear, RowParallelLinear
from vllm.model_executor.models.interfaces import SupportsMRoPE, SupportsMultiModal
from vllm.model_executor.models.qwen2 import Qwen2Attention, Qwen2DecoderLayer, Qwen2MLP, Qwen2Model
from vllm.model_executor.models.qwen2_5_omni_thinker import (
    Qwen2_5OmniThinkerForConditionalGeneration,
)
from vllm.model_executor.models.utils import WeightsMapper

from omni_demo.engines.omni.qwen2_5.hearing import hear
from omni_demo.engines.omni.qwen2_5.stages import suppressed_codes
from omni_demo.engines.omni.vllm_model import LaidOutThinker, RowTalker, start_talker, start_thinker
from omni_demo.hosts.vllm.modeling import Weights, load_all

PICTURE_SHAPES = 16


class OmniDemoThinker(LaidOutThinker, Qwen2_5OmniThinkerForConditionalGeneration):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        # vLLM keeps the positions of 1,024 shapes of picture on the GPU, outside any plan.
        self.visual._rope_by_thw_cache = LRUCache(PICTURE_SHAPES)
        # Where `flash_attn` is installed vLLM picks it, and it wants the lengths on the device.
        self.audio_tower.config._attn_implementation = "sdpa"

    def _hear(self, mels: torch.Tensor) -> torch.Tensor:
        return hear(self.audio_tower, mels)

    def embed_input_ids(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # A plain merge. The stock one interleaves here, and goes wrong when prefill is chunked.
        return SupportsMultiModal.embed_input_ids(self, *args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        hidden = super().forward(*args, **kwargs)
        self._keep(hidden)
        return hidden


_TALKER_ONLY = WeightsMapper(
    orig_to_new_prefix={"thinker.": None, "token2wav.": None, "talker.": ""}
)


def talker_config(omni: PreTrainedConfig) -> PreTrainedConfig:
    """Show vLLM the talker alone, with none of the thinker's quantization."""
    if not hasattr(omni, "talker_config"):
        return omni  # vLLM first calls this with a blank, to learn the model type
    shared = Qwen2Config().to_dict().keys() - {"model_type", "architectures"}
    own = {"head_dim", "embedding_size"}
    talker = omni.talker_config.to_dict()
    return Qwen2Config(
        **{key: talker[key] for key in (shared | own) & talker.keys()},
        architectures=[OmniDemoTalker.__name__],
        mask_code=talker["tts_codec_mask_token_id"],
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


class OmniDemoTalker(RowTalker, SupportsMRoPE):
    """Qwen2, whose inputs are as wide as the thinker, and are projected to its own width."""

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        config = vllm_config.model_config.hf_config
        super().__init__(vllm_config, config.embedding_size)
        self.model = Qwen2Model(
            vllm_config=vllm_config, prefix="talker", decoder_layer_type=TalkerLayer
        )
        self.model.embed_tokens = nn.Embedding(config.vocab_size, config.embedding_size)
        self.thinker_to_talker_proj = nn.Linear(config.embedding_size, config.hidden_size)

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[Any]
    ) -> tuple[torch.Tensor, int]:
        """vLLM asks, but `forward` reads the real ones from `position_by_slot`."""
        return torch.arange(len(input_tokens)).expand(3, -1), 0

    def forward(self, input_ids: torch.Tensor, positions: torch.Tensor, **_: Any) -> torch.Tensor:
        inputs, positions = self._step_inputs(input_ids, self.thinker_to_talker_proj)
        return self.model(None, positions, None, inputs)

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, _TALKER_ONLY)


load_thinker = partial(start_thinker, OmniDemoThinker)
load_talker = partial(start_talker, OmniDemoTalker, talker_config)
