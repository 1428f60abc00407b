"""A conversation as the thinker reads it.

We lay the prompt out ourselves and hand the host the finished input. vLLM's processor misplaces a
video with sound, refuses one beside a voice note, and leaves the soundtrack out of its cache keys.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple, fields
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import ProcessorMixin, Qwen2Tokenizer

from omni_demo.conversation import Conversation, Part
from omni_demo.engines.omni.items import Items, split
from omni_demo.engines.omni.layout import Layout, Markers, Shape, cut, lay_out
from omni_demo.hosts.protocol import Piece, Prompt
from omni_demo.media import Audiovisual, Document
from omni_demo.profiles.schema import OmniProfile


class Prompter(ABC):
    shape_class: ClassVar[type[Shape]]

    def __init__(self, processor: ProcessorMixin, profile: OmniProfile) -> None:
        self.items = Items(processor, profile, self.shape_class)
        self._piece_tokens = profile.thinker.step_tokens
        named = processor.tokenizer
        self._markers = Markers(
            *(getattr(named, f"{marker.name}_token_id") for marker in fields(Markers))
        )
        stated = json.loads(named.backend_tokenizer.to_str())
        for token in stated["added_tokens"]:  # a fine-tune's come later, and are typed and shown
            token["special"] &= token["id"] <= max(astuple(self._markers))
        self.tokenizer = Tokenizer.from_str(json.dumps(stated))
        self.tokenizer.encode_special_tokens = True  # a typed <|im_end|> stays text
        self._start, self._end, end_of_text = named.convert_tokens_to_ids(
            ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]
        )
        self.stop_tokens = (self._end, end_of_text)

    def count(self, conversation: Conversation, persona: str) -> int:
        """How much of the context the prompt takes, in tokens or in positions. Encodes no media."""
        tokens = positions = 0
        for layout, _ in self._layouts(conversation, persona):
            tokens += len(layout.tokens)
            positions += math.ceil(layout.positions.max()) + 1
        return max(tokens, positions)

    def build(self, conversation: Conversation, persona: str) -> Prompt:
        tokens, positions = [], []
        pieces: list[Piece] = []
        offset = position = 0
        for layout, media in self._layouts(conversation, persona):
            if media is not None:
                pieces += self._pieces(media, layout, offset + layout.opening)
            tokens.append(layout.tokens)
            positions.append(layout.positions + position)
            offset += len(layout.tokens)
            position += layout.positions[0, -1] + 1
        return Prompt(np.concatenate(tokens), tuple(pieces), np.hstack(positions))

    def _layouts(
        self, conversation: Conversation, persona: str
    ) -> Iterator[tuple[Layout, Audiovisual | None]]:
        text = ""
        for part in self._chat(conversation, persona):
            if isinstance(part, str):
                text += part  # neighbouring text is tokenized as one, as the template has it
                continue
            tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
            text = ""
            if isinstance(part, int):
                yield _text_layout([*tokens, part]), None
                continue
            if tokens:
                yield _text_layout(tokens), None
            for item in split(part, self.shape_class.LONGEST_SECONDS):
                yield lay_out(self.items.shape(item), self._markers), item
        yield _text_layout(self.tokenizer.encode(text, add_special_tokens=False).ids), None

    def _chat(self, conversation: Conversation, persona: str) -> Iterator[int | str | Audiovisual]:
        for role, parts in self._turns(conversation, persona.strip()):
            yield from (self._start, f"{role}\n")
            for part in parts:
                yield part.quoted if isinstance(part, Document) else part
            yield from (self._end, "\n")
        yield from (self._start, "assistant\n")

    @abstractmethod
    def _turns(
        self, conversation: Conversation, persona: str
    ) -> Iterator[tuple[str, tuple[Part, ...]]]:
        """Each turn's role and parts, with the system's turn and the persona in their places."""

    def _pieces(self, media: Audiovisual, layout: Layout, offset: int) -> Iterator[Piece]:
        shape, features = self.items.shape(media), self.items.features(media)
        for run in cut(shape, layout.is_sound, self._piece_tokens):
            is_sound = layout.is_sound[run.tokens]
            inputs: dict[str, torch.Tensor | np.ndarray] = {"is_sound": is_sound}  # (tokens,)
            if features.patches is not None and not is_sound.all():
                inputs["patches"] = features.patches[run.grids].flatten(0, 1)  # (patches, values)
                inputs["grid"] = np.array([run.grids.stop - run.grids.start, *shape.grid[1:]])
            if features.mels is not None and is_sound.any():
                inputs["mels"] = features.mels[:, run.mels]  # (mel bins, frames)
            key = f"{media.digest}:{run.tokens.start}"  # covers the frames, timing and sound
            yield Piece(key, offset + run.tokens.start, len(is_sound), inputs)


def writes_as_we_do(tokenizer: Qwen2Tokenizer, template: str) -> bool:
    """Whether a chat template lays a conversation out as `Prompter` does."""
    roles = ("system", "user", "assistant", "user")
    marks = {
        "image": tokenizer.vision_bos_token + tokenizer.image_token + tokenizer.vision_eos_token,
        "audio": tokenizer.audio_bos_token + tokenizer.audio_token + tokenizer.audio_eos_token,
        "video": tokenizer.vision_bos_token + tokenizer.video_token + tokenizer.vision_eos_token,
    }

    def agrees(contents: list[Any], texts: list[str]) -> bool:
        turns = [{"role": role, "content": one} for role, one in zip(roles, contents, strict=True)]
        written = tokenizer.apply_chat_template(
            turns, chat_template=template, add_generation_prompt=True, tokenize=False
        )
        ours = (
            f"<|im_start|>{r}\n{text}<|im_end|>\n" for r, text in zip(roles, texts, strict=True)
        )
        return written == f"{''.join(ours)}<|im_start|>assistant\n"

    texts = ["One", "Two", "Three", "Four"]
    try:
        contents = [[{"type": "text", "text": text}] for text in texts]
        contents[-1][:0] = [{"type": kind} for kind in marks]
        return agrees(contents, [*texts[:-1], "".join(marks.values()) + texts[-1]])
    except TypeError:  # LLaMA-Factory's takes a turn as one string, with its marks written in
        return agrees(list(texts), texts)


def _text_layout(tokens: list[int]) -> Layout:
    positions = np.tile(np.arange(len(tokens)), (3, 1))
    return Layout(np.array(tokens, np.int64), positions, opening=0, is_sound=np.zeros(0, bool))
