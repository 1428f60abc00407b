"""Lay a conversation out with the model's own chat template and processor."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from PIL import Image
from transformers import AutoProcessor, BatchFeature

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.cascade.prompt import Piece, View, Wording, joined, question
from omni_demo.engines.small_models.runtime import stop_if_cancelled
from omni_demo.errors import InputError

ZERO_WIDTH_SPACE = "\u200b"


class Template:
    def __init__(self, checkpoint: Path) -> None:
        # Cut into tiles, a picture or a frame would cost over ten times the profile's budget.
        self._processor = AutoProcessor.from_pretrained(
            checkpoint, do_image_splitting=False, trust_remote_code=False
        )
        if not self._processor.chat_template:
            raise ValueError("it has no chat template")
        self.tokenizer = self._processor.tokenizer
        self._controls = [token for token in self.tokenizer.get_added_vocab() if token.strip()]
        self._picture_tokens = lru_cache(1024)(self._measure_picture)

    def inputs(self, conversation: Conversation, wording: Wording) -> BatchFeature:
        text, views = self._render(conversation, wording)
        return self._process(text, [Image.fromarray(view.pixels) for view in views])

    def count(self, conversation: Conversation, wording: Wording) -> int:
        """Without processing the pictures: fitting a conversation counts it many times."""
        text, views = self._render(conversation, wording)
        pictures = sum(self._picture_tokens(*view.pixels.shape[:2]) for view in views)
        return self._text_tokens(text) + pictures

    def _render(self, conversation: Conversation, wording: Wording) -> tuple[str, list[View]]:
        turns = [(turn.role, _pieces(turn, wording)) for turn in conversation.turns]
        messages, views = [], []
        for role, pieces in [("system", [wording.persona]), *turns] if wording.persona else turns:
            content = []
            for piece in joined(pieces):
                if isinstance(piece, View):
                    content.append({"type": "image"})
                    views.append(piece)
                else:
                    content.append({"type": "text", "text": self._as_text(str(piece))})
            messages.append({"role": role, "content": content})
        return self._prompt(messages), views

    def _as_text(self, typed: str) -> str:
        """The processor sees one string, so a control token that is typed must stop being one."""
        for control in self._controls:
            typed = typed.replace(control, control[0] + ZERO_WIDTH_SPACE + control[1:])
        return typed

    def _measure_picture(self, height: int, width: int) -> int:
        """The tokens that the processor adds to the template's for a picture of this size."""
        stop_if_cancelled()
        text = self._prompt([{"role": "user", "content": [{"type": "image"}]}])
        try:
            inputs = self._process(text, [Image.new("RGB", (width, height))])
        except ValueError as error:
            raise InputError(f"The model takes no picture of this shape: {error}.") from error
        return inputs.input_ids.numel() - self._text_tokens(text)

    def _prompt(self, messages: list[dict]) -> str:
        return self._processor.apply_chat_template(messages, add_generation_prompt=True)

    def _text_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=self._needs_start(text)))

    def _process(self, text: str, pictures: list[Image.Image]) -> BatchFeature:
        return self._processor(
            text=[text],
            images=[pictures] if pictures else None,
            add_special_tokens=self._needs_start(text),
            return_tensors="pt",
        )

    def _needs_start(self, text: str) -> bool:
        """Some templates write the start token themselves, and some leave it to the tokenizer."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))


def _pieces(turn: Turn, wording: Wording) -> Iterable[Piece]:
    return question(turn, wording) if turn.role == "user" else [turn.text]
