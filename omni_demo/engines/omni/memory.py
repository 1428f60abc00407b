"""What an Omni model holds on a GPU, worked out from its configuration.

Weights and caches are exact. Activations and graphs are estimates that lean high.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, ClassVar

import torch
from transformers import PreTrainedModel

from omni_demo.engines.omni.checkpoint import DECODER_LAYERS
from omni_demo.hosts.graphs import batch_sizes
from omni_demo.hosts.memory import GB, VALUE_BYTES, kv_bytes_per_token
from omni_demo.profiles.schema import OmniProfile, Stage

STAGE_GRAPH_BYTES = GB // 4  # one host's
ROUTER = ".mlp.gate.weight"  # never quantized


class OmniParts(ABC):
    """Call it with the tokens in each KV cache and the answers at once, for the bytes by part."""

    model_class: ClassVar[type[PreTrainedModel]]
    WINDOW_SECONDS: ClassVar[int]  # of the audio encoder. A piece of a video is no shorter

    def __init__(self, config: Any, profile: OmniProfile) -> None:
        self._config, self._profile = config, profile
        self._value_bytes = VALUE_BYTES[profile.dtype]
        with torch.device("meta"):
            model = self.model_class(config)
        self._weights: Counter[str] = Counter()  # by the model's parts
        for name, weight in model.named_parameters():
            self._weights[name.partition(".")[0]] += round(
                weight.numel() * self._bytes(name, weight)
            )

    def __call__(self, cache_tokens: int, answers: int) -> dict[str, int]:
        profile, thinker = self._profile, self._config.get_text_config()
        thinking = {
            "thinker weights": self._weights["thinker"],
            "thinker KV cache": cache_tokens * kv_bytes_per_token(thinker, profile.dtype),
            "encoder activations": self._encoder_values() * self._value_bytes,
            "thinker activations": self._step_bytes(thinker, profile.thinker, answers),
        }
        if profile.text_only:
            return thinking | {"CUDA graphs": STAGE_GRAPH_BYTES}
        talker, batch = (
            self._config.talker_config.get_text_config(),
            profile.code2wav.batch(answers),
        )
        row_bytes = getattr(talker, "embedding_size", talker.hidden_size) * self._value_bytes
        # After a prefix-cache hit, up to a context of hidden states and of rows are made at once.
        # The torch host hands the first on without a copy.
        gathered = (profile.context_tokens + profile.thinker.step_tokens) * thinker.hidden_size
        gathered *= self._value_bytes * (1 if profile.host == "torch" else 2)
        # Each answer also has up to a context of the talker's input rows.
        waiting = answers * profile.context_tokens * row_bytes
        graphs = self._graph_bytes(len(batch_sizes(answers)), len(batch_sizes(batch)))
        return thinking | {
            "thinker activations": max(thinking["thinker activations"], gathered),
            "talker weights": self._weights["talker"],
            "talker KV cache": cache_tokens * kv_bytes_per_token(talker, profile.dtype),
            "talker activations": self._step_bytes(talker, profile.talker, answers),
            "hidden states": cache_tokens * self._values_by_slot() * self._value_bytes + waiting,
            "code2wav": self._code2wav_bytes(answers, batch),
            "CUDA graphs": 2 * STAGE_GRAPH_BYTES + graphs,
        }

    @abstractmethod
    def _hearing_values(self, tokens: int) -> int:
        """The most that the audio encoder holds at once."""

    @abstractmethod
    def _values_by_slot(self) -> int:
        """The hidden states and input rows that the hosts keep beside each cached token."""

    @abstractmethod
    def _code2wav_bytes(self, answers: int, batch: int) -> int: ...

    @abstractmethod
    def _graph_bytes(self, talker_batches: int, code2wav_batches: int) -> int:
        """Of the graphs that are not a host's, given how many batch sizes are captured."""

    def _bytes(self, name: str, weight: torch.Tensor) -> float:
        """For each of a weight's values."""
        if not name.startswith(DECODER_LAYERS) or weight.ndim < 2 or name.endswith(ROUTER):
            return self._value_bytes
        if "bits" in (packing := getattr(self._config, "quantization_config", None) or {}):
            # Each group of weights also has a 16-bit scale and a zero point.
            return (packing["bits"] + (16 + packing["bits"]) / packing["group_size"]) / 8
        if self._profile.quantization == "fp8":  # and each row has a scale
            return 1 + VALUE_BYTES["float32"] / weight.shape[-1]
        return self._value_bytes

    def _encoder_values(self) -> int:
        """One piece in the hungrier encoder, and vLLM's store of up to a context of outputs."""
        vision, media = self._config.thinker_config.vision_config, self._profile.media
        step_tokens = self._profile.thinker.step_tokens
        frames = math.ceil(self.WINDOW_SECONDS * media.frames_per_second)
        patches = max(
            vision.spatial_merge_size**2 * max(step_tokens, frames * media.frame_tokens),
            media.picture_pixels // vision.patch_size**2,
        )
        seeing = patches * (8 * vision.hidden_size + 3 * vision.intermediate_size)
        # Deepstack adds outputs for some of the thinker's layers, which a step also has buffers of.
        levels = len(getattr(vision, "deepstack_visual_indexes", ()))
        stored = (1 + levels) * self._profile.context_tokens + levels * step_tokens
        return max(seeing, self._hearing_values(step_tokens)) + stored * vision.out_hidden_size

    def _step_bytes(self, decoder: Any, stage: Stage, answers: int) -> int:
        """One layer of a full prefill step, and the sampler's copies of the logits."""
        layer = 8 * decoder.hidden_size + 3 * decoder.intermediate_size
        layer += getattr(decoder, "embedding_size", 0)  # a talker's inputs may be wider than it is
        if experts := getattr(decoder, "num_experts_per_tok", 0):
            layer += experts * (2 * decoder.hidden_size + 3 * decoder.moe_intermediate_size)
        logits = 8 * answers * decoder.vocab_size * VALUE_BYTES["float32"]
        return stage.step_tokens * layer * self._value_bytes + logits
