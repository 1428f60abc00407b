"""Whisper on a GPU, by plain transformers."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSpeechSeq2Seq, AutoTokenizer

from omni_demo.engines.small_models.devices import Device, load_model, newest_logits
from omni_demo.engines.speech.beam_search import Step
from omni_demo.engines.speech.whisper import Encoded


class TorchWhisper:
    takes_short_windows = False

    def __init__(self, checkpoint: Path, device: Device) -> None:
        self._model = load_model(AutoModelForSpeechSeq2Seq, checkpoint, device)
        self.config = self._model.config.to_dict()
        self.tokenizer = AutoTokenizer.from_pretrained(checkpoint).backend_tokenizer

    @torch.inference_mode()
    def encode(self, features: np.ndarray) -> Encoded:
        batch = torch.tensor(features[None], dtype=self._model.dtype, device=self._model.device)
        heard = self._model.get_encoder()(batch).last_hidden_state  # (1, frames, width)
        return lambda frames: self._decoding(heard[:, frames])

    def _decoding(self, heard: torch.Tensor) -> Step:
        past = None

        @torch.inference_mode()
        def step(tokens: list[list[int]], parents: list[int]) -> np.ndarray:
            nonlocal past
            if past is not None:
                past.reorder_cache(torch.tensor(parents))
            outputs = self._model(
                encoder_outputs=(heard.expand(len(tokens), -1, -1),),
                decoder_input_ids=torch.tensor(tokens, device=heard.device),
                past_key_values=past,
                use_cache=True,
            )
            past = outputs.past_key_values
            return newest_logits(outputs)

        return step
