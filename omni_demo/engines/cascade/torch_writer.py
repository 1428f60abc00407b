"""Any model with a chat template, on any device, by plain transformers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    BatchFeature,
)

from omni_demo.conversation import Working
from omni_demo.engines.cascade.layout import for_template, opened
from omni_demo.engines.cascade.prompt import BREAK, Message, View
from omni_demo.engines.cascade.writer import LONG_READ, READING, Draft, Prompt, Writer
from omni_demo.engines.small_models.devices import Device, load_model, newest_logits
from omni_demo.engines.small_models.worker import Steps, wait_if_interrupted
from omni_demo.errors import InputError


class TorchWriter(Writer):
    def __init__(self, checkpoint: Path, sees: bool, device: Device, threads: int) -> None:
        torch.set_num_threads(threads)
        self.sees = sees
        kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        self.model = load_model(kind, checkpoint, device)
        self.template = Template(checkpoint, sees)
        self.tokenizer = self.template.tokenizer.backend_tokenizer
        self.context_tokens = self.model.config.get_text_config().max_position_embeddings
        ends = np.ravel(self.model.generation_config.eos_token_id).tolist()  # one, or a list
        self.ends = {*ends, self.template.tokenizer.eos_token_id}

    def lay_out(self, messages: Sequence[Message], opening: str = "") -> Prompt:
        text, views = self.template.render(messages, opening)
        tokens = self.template.count(text, views)
        return _Prompt(self.model, tokens, lambda: self.template.inputs(text, views))


@dataclass
class _Prompt(Prompt):
    model: Any
    tokens: int
    inputs: Callable[[], BatchFeature]

    def is_long(self) -> bool:
        return self.tokens > LONG_READ

    def read_ahead(self) -> Steps[None]:
        yield from ()  # nothing is kept between answers

    def read(self, reply_tokens: int) -> Steps[Draft]:
        yield Working(READING, 0) if self.is_long() else None
        sequence = _Sequence(self.model)
        return Draft(sequence.start(self.inputs(), reply_tokens), sequence.extend)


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


class Template:
    def __init__(self, checkpoint: Path, sees: bool) -> None:
        self._sees = sees
        if sees:
            # Cut into tiles, a picture or a frame would cost over ten times the profile's budget.
            self._processor = AutoProcessor.from_pretrained(
                checkpoint, do_image_splitting=False, trust_remote_code=False
            )
        else:
            self._processor = AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=False)
        if not self._processor.chat_template:
            raise ValueError("it has no chat template")
        self.tokenizer = self._processor.tokenizer if sees else self._processor
        self._controls = [token for token in self.tokenizer.get_added_vocab() if token.strip()]
        self._picture_tokens = lru_cache(1024)(self._measure_picture)

    def render(self, messages: Sequence[Message], opening: str = "") -> tuple[str, list[View]]:
        turns, views = for_template(messages, self._controls, self._sees)
        return opened(self._prompt(turns).replace(BREAK, ""), opening), views

    def count(self, text: str, views: list[View]) -> int:
        """Without processing the pictures: fitting a conversation counts it many times."""
        pictures = sum(self._picture_tokens(*view.pixels.shape[:2]) for view in views)
        return (
            len(self.tokenizer.encode(text, add_special_tokens=self._needs_start(text))) + pictures
        )

    def inputs(self, text: str, views: list[View]) -> BatchFeature:
        pictures = {"images": [[Image.fromarray(view.pixels) for view in views]]} if views else {}
        inputs = self._processor(
            text=[text], add_special_tokens=self._needs_start(text), return_tensors="pt", **pictures
        )
        return BatchFeature(dict(inputs))

    def _measure_picture(self, height: int, width: int) -> int:
        """The tokens that the processor adds to the template's for a picture of this size."""
        wait_if_interrupted()
        text = self._prompt([{"role": "user", "content": [{"type": "image"}]}])
        try:
            inputs = self.inputs(text, [View("", np.zeros((height, width, 3), np.uint8))])
        except ValueError as error:
            raise InputError(f"The model takes no picture of this shape: {error}.") from error
        return inputs.input_ids.numel() - self.count(text, [])

    def _prompt(self, turns: list[dict]) -> str:
        options = {} if self._sees else {"tokenize": False, "enable_thinking": False}
        return self._processor.apply_chat_template(turns, add_generation_prompt=True, **options)

    def _needs_start(self, text: str) -> bool:
        """Some templates write the start token themselves, and some leave it to the tokenizer."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))
