"""Any vision-language model with a chat template, on any device, by plain transformers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, BatchFeature

from omni_demo.conversation import Conversation, Turn, Working
from omni_demo.engines.cascade.prompt import Piece, View, Wording, joined, question
from omni_demo.engines.cascade.writer import LONG_READ, READING, Draft, Reading, Writer
from omni_demo.engines.small_models.devices import Device, load_model, newest_logits
from omni_demo.engines.small_models.worker import wait_if_interrupted
from omni_demo.errors import InputError


class TorchWriter(Writer):
    keeps_prefixes = False

    def __init__(self, checkpoint: Path, device: Device, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model = load_model(AutoModelForImageTextToText, checkpoint, device)
        self.template = Template(checkpoint)
        self.tokenizer = self.template.tokenizer.backend_tokenizer
        self.context_tokens = self.model.config.get_text_config().max_position_embeddings
        ends = np.ravel(self.model.generation_config.eos_token_id).tolist()  # one, or a list
        self.ends = {*ends, self.template.tokenizer.eos_token_id}

    def count(self, conversation: Conversation, wording: Wording) -> int:
        return self.template.count(conversation, wording)

    def is_long(self, conversation: Conversation, wording: Wording) -> bool:
        return self.count(conversation, wording) > LONG_READ

    @contextmanager
    def draft(
        self, conversation: Conversation, wording: Wording, reply_tokens: int
    ) -> Iterator[Draft]:
        sequence = _Sequence(self.model)

        def read_prompt() -> Reading:
            yield Working(READING, 0) if self.is_long(conversation, wording) else None
            inputs = self.template.inputs(conversation, wording)
            return sequence.start(inputs, reply_tokens)

        yield Draft(read_prompt, sequence.extend)


class _Sequence:
    """The loop of transformers' `generate`, a token at a time, so that answers can take turns."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @torch.inference_mode()
    def start(self, inputs: BatchFeature, reply_tokens: int) -> np.ndarray:
        # `generate` sets up each family's own positions and cache, and hands them to its loop.
        self._tokens, self._state = self._model.generate(
            **inputs.to(self._model.device, dtype=self._model.dtype),
            max_new_tokens=reply_tokens,
            num_beams=1,
            use_cache=True,
            custom_generate=_instead_of_the_loop,
        )
        return self._forward(is_first_iteration=True)

    @torch.inference_mode()
    def extend(self, token: int) -> np.ndarray:
        self._tokens = torch.cat([self._tokens, self._tokens.new_tensor([[token]])], dim=1)
        return self._forward(next_sequence_length=1)

    def _forward(self, **step: int) -> np.ndarray:
        model = self._model
        outputs = model(**model.prepare_inputs_for_generation(self._tokens, **step, **self._state))
        self._state = model._update_model_kwargs_for_generation(outputs, self._state)
        return newest_logits(outputs)[0]


def _instead_of_the_loop(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> tuple[torch.Tensor, dict[str, Any]]:
    return input_ids, model_kwargs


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
        wait_if_interrupted()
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
