"""vLLM's thinker, taking prompts that we laid out and keeping its hidden states for the talker."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from cachetools import LRUCache
from vllm.config import VllmConfig
from vllm.forward_context import set_forward_context
from vllm.inputs.engine import mm_input
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.model_executor.models.qwen2_5_omni_thinker import (
    Qwen2_5OmniThinkerForConditionalGeneration,
)
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFeatureSpec,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)
from vllm.platforms import current_platform

from omni_demo.engines.hosting.slots import current_slots, slot_buffer
from omni_demo.engines.hosting.weights import Weights, load_all
from omni_demo.engines.omni.prompt import Piece, Prompt
from omni_demo.errors import InputError
from omni_demo.profiles.schema import OmniProfile

MODALITY = "video"  # to vLLM every piece is one kind of thing, with or without pictures or sound
PICTURE_SHAPES = 16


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
    if packing:
        raise InputError(f"{profile.model} is already quantized: remove `quantization: fp8`.")
    # Each layer is rounded as it loads, so the bf16 model never has to fit. Ampere has no fp8
    # units, and its kernel takes one scale a tensor. No kernel suits the vision encoder's widths.
    is_ampere = current_platform.is_cuda() and not current_platform.supports_fp8()
    return options | {
        "quantization": "fp8_per_tensor" if is_ampere else "fp8_per_channel",
        "quantization_config": {"ignore": ["visual.*"]},
    }


def engine_input(prompt: Prompt) -> Any:
    """The prompt in the form that vLLM's own processor would hand to the engine."""
    items = [MultiModalKwargsItem(dict(_fields(piece))) for piece in prompt.pieces]
    if items:
        items[0]["prompt_positions"] = _field(torch.from_numpy(prompt.positions), on_cpu=True)
    places = [PlaceholderRange(piece.offset, len(piece.is_sound)) for piece in prompt.pieces]
    return mm_input(
        prompt.tokens.tolist(),
        MultiModalKwargsItems({MODALITY: items}),
        {MODALITY: [piece.key for piece in prompt.pieces]},
        {MODALITY: places},
    )


def _fields(piece: Piece) -> Iterator[tuple[str, MultiModalFieldElem]]:
    yield "is_sound", _field(torch.from_numpy(piece.is_sound), on_cpu=True)
    if piece.patches is not None:
        yield "patches", _field(piece.patches)
        yield "grid", _field(torch.tensor(piece.grid), on_cpu=True)
    if piece.mels is not None:
        yield "mels", _field(piece.mels)


def _field(data: torch.Tensor, on_cpu: bool = False) -> MultiModalFieldElem:
    return MultiModalFieldElem(data=data, field=MultiModalBatchedField(keep_on_cpu=on_cpu))


class OmniDemoThinker(Qwen2_5OmniThinkerForConditionalGeneration):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        # vLLM keeps the positions of 1,024 shapes of picture on the GPU, outside any plan.
        self.visual._rope_by_thw_cache = LRUCache(PICTURE_SHAPES)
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
        return [self._embed_piece(piece) for piece in pieces.values()]

    def _embed_piece(self, piece: dict[str, torch.Tensor]) -> torch.Tensor:
        is_sound = piece["is_sound"]
        embeddings = self.hidden_by_slot.new_empty(len(is_sound), self.hidden_by_slot.shape[1])
        if "patches" in piece:
            with set_forward_context(None, self.vllm_config):
                embeddings[~is_sound] = self.visual(piece["patches"], grid_thw=piece["grid"][None])
        if "mels" in piece:
            frames = torch.tensor([piece["mels"].shape[1]], device=embeddings.device)
            heard = self.audio_tower(piece["mels"], feature_lens=frames)
            embeddings[is_sound] = heard.last_hidden_state
        return embeddings

    def embed_input_ids(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # A plain merge. The stock one interleaves here, and goes wrong when prefill is chunked.
        return SupportsMultiModal.embed_input_ids(self, *args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # Outside the compiled model, and replayed by a full CUDA graph: tensor operations only.
        hidden = super().forward(*args, **kwargs)
        if self._keeps_hidden and (slots := current_slots()) is not None:
            self.hidden_by_slot[slots] = hidden[: len(slots)]
        return hidden

    def load_weights(self, weights: Weights) -> set[str]:
        return load_all(self, weights, self.hf_to_vllm_mapper)
