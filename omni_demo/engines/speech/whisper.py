"""Whisper's network: what the listener needs of it, and its converted graphs for the CPU."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer

from omni_demo.engines.small_models.runtime import open_session
from omni_demo.engines.speech.beam_search import Step

Frames = slice | np.ndarray  # of the encoder, 50 a second
Encoded = Callable[[Frames], Step]  # each call starts a new decoding, which attends to those frames
ALL_FRAMES = slice(None)


class Whisper(Protocol):
    config: dict  # the checkpoint's own
    tokenizer: Tokenizer
    takes_short_windows: bool

    def encode(self, features: np.ndarray) -> Encoded:
        """`features` are (mels, hops)."""


class OnnxWhisper:
    """Not faster-whisper's own runtime, which always reads 30 seconds and cannot be interrupted."""

    takes_short_windows = True

    def __init__(self, folder: Path, threads: int) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._encoder = open_session(folder / "encoder.onnx", threads)
        self._decoder = open_session(folder / "decoder.onnx", threads)

    def encode(self, features: np.ndarray) -> Encoded:
        heard = self._encoder.run(None, {"features": features[None]})
        return lambda frames: self._decoding([np.ascontiguousarray(x[:, :, frames]) for x in heard])

    def _decoding(self, heard: list[np.ndarray]) -> Step:
        names = [each.name for each in self._decoder.get_inputs()]
        past = [memory[:, :, :0] for memory in heard]  # each (beams, heads, read, head width)

        def step(tokens: list[list[int]], parents: list[int]) -> np.ndarray:
            inputs = [np.array(tokens), np.array(parents), *heard, *past]
            logits, *past[:] = self._decoder.run(None, dict(zip(names, inputs, strict=True)))
            return logits

        return step
