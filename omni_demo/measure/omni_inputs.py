"""A conversation as transformers prepares it for an Omni model.

Shares no layout code with the engine, so that agreement between the two means something.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from omni_demo.conversation import Conversation, Part
from omni_demo.media import Audiovisual, Budget, Clip, Document, Picture, Sound

STOCK_PROMPT = (
    "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, capable of"
    " perceiving auditory and visual inputs, as well as generating text and speech."
)
_PLACEHOLDER = re.compile(r"(<\|(?:vision|audio)_(?:bos|start)\|><\|\w+\|><\|\w+_(?:eos|end)\|>)")


@dataclass(frozen=True)
class Stretch:
    """Some text, or one item with its markers."""

    inputs: Any  # the processor's output
    has_soundtrack: bool = False


def chat_text(processor: Any, conversation: Conversation, system: str = STOCK_PROMPT) -> str:
    messages = [{"role": "system", "content": [_content(system)]}] if system else []
    for turn in conversation.turns:
        messages.append({"role": turn.role, "content": [_content(part) for part in turn.parts]})
    return processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def stretches(
    processor: Any, conversation: Conversation, budget: Budget, system: str = STOCK_PROMPT
) -> list[Stretch]:
    """Item by item, since the processor has one frame rate and one sound flag for a prompt."""
    media = (m for turn in conversation.turns for m in turn.media if not isinstance(m, Document))
    return [
        _item(processor, text, next(media), budget)
        if _PLACEHOLDER.fullmatch(text)
        else Stretch(processor(text=text, return_tensors="pt"))
        for text in _PLACEHOLDER.split(chat_text(processor, conversation, system))
        if text
    ]


def positions(thinker: Any, prompt: list[Stretch]) -> torch.Tensor:
    """(3, tokens): each stretch's own M-RoPE positions, moved to follow the one before."""
    placed: list[torch.Tensor] = []
    for stretch in prompt:
        inputs = stretch.inputs
        mask = inputs.get("feature_attention_mask")
        own, _ = thinker.get_rope_index(
            inputs["input_ids"],
            image_grid_thw=inputs.get("image_grid_thw"),
            video_grid_thw=inputs.get("video_grid_thw"),
            attention_mask=inputs["attention_mask"],
            use_audio_in_video=stretch.has_soundtrack,
            audio_seqlens=None if mask is None else mask.sum(-1),
            second_per_grids=inputs.get("video_second_per_grid"),
        )
        placed.append(own[:, 0] + (placed[-1][0, -1] + 1 if placed else 0))
    return torch.cat(placed, dim=1)


def _content(part: Part) -> dict[str, str]:
    if isinstance(part, str | Document):
        return {"type": "text", "text": part if isinstance(part, str) else part.quoted}
    return {"type": {Picture: "image", Sound: "audio", Clip: "video"}[type(part)]}


def _item(processor: Any, placeholder: str, media: Audiovisual, budget: Budget) -> Stretch:
    given: dict[str, Any] = {"text": placeholder, "return_tensors": "pt"}
    if isinstance(media, Sound):
        return Stretch(processor(audio=[np.array(media.samples)], **given))
    if isinstance(media, Picture):
        size = {"shortest_edge": 56 * 56, "longest_edge": budget.picture_pixels}
        options = {"size": size, "input_data_format": "channels_last"}
        return Stretch(processor(images=[np.array(media.pixels)], images_kwargs=options, **given))
    most, token_side = budget.frame_pixels, 2 * processor.video_processor.patch_size
    video = {
        "size": {"shortest_edge": min(128 * token_side**2, most), "longest_edge": most},
        "fps": len(media.frames) / media.seconds,
        "use_audio_in_video": media.soundtrack is not None,
        "cap_pixels_per_frame": False,
        "input_data_format": "channels_last",
    }
    if media.soundtrack:
        given["audio"] = [np.array(media.soundtrack.samples)]
    inputs = processor(videos=[np.stack(media.frames)], videos_kwargs=video, **given)
    return Stretch(inputs, has_soundtrack=media.soundtrack is not None)
