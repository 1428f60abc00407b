"""A model with a static cache for one sequence: prefill runs eagerly, and decoding from graphs."""

import math

import numpy as np
import torch
from torch import Tensor

from omni_demo.hosts.graphs import Graphed
from omni_demo.hosts.torch.attention import BLOCK_TOKENS, attend_chunk, attend_token
from omni_demo.hosts.torch.device import on_device
from omni_demo.hosts.torch.modeling import Model

SMALLEST_SIZE = 1024  # tokens


def cache_sizes(context_tokens: int) -> list[int]:
    """A decode step reads the smallest that holds its sequence. Each is the start of the next."""
    whole = math.ceil(context_tokens / BLOCK_TOKENS) * BLOCK_TOKENS
    doubling = (SMALLEST_SIZE << power for power in range(whole.bit_length()))
    return [*(size for size in doubling if size < whole), whole]


class Runner:
    def __init__(self, model: Model, context_tokens: int, keeps_hidden: bool) -> None:
        self._model = model
        self._sizes = cache_sizes(context_tokens)
        config, whole = model.decoder.config, self._sizes[-1]
        head_size = model.decoder.layers[0].self_attn.head_dim
        like = model.head.weight
        self.keys, self.values = like.new_zeros(
            2, config.num_hidden_layers, config.num_key_value_heads, whole, head_size
        )
        self.hidden = like.new_empty(whole, config.hidden_size) if keeps_hidden else None
        self._length = 0
        # Every decode step's mask is a slice of this.
        self._masks = on_device(
            np.repeat(np.array([0, -np.inf], np.float32), whole)[None], model.device
        )
        self._decode = Graphed(self._decode_eagerly)

    def run(self, inputs: Tensor, positions: np.ndarray, start: int) -> Tensor:
        """Read (tokens, width) after the cache's first `start`. Gives the last hidden state."""
        if start < self._length:  # masked values still count for 0 times themselves, even a NaN
            for held in (self.keys, self.values):
                held[:, :, start : self._length].zero_()
        end = self._length = start + len(inputs)
        if len(inputs) == 1:
            size = next(size for size in self._sizes if size >= end)
            (hidden,) = self._decode(inputs, *self._placing(start, positions[:, 0], size))
        else:
            hidden = self._prefill(inputs, on_device(positions, self._model.device), start)
        if self.hidden is not None:
            self.hidden[start:end] = hidden
        return hidden[-1]

    @torch.inference_mode()
    def capture_graphs(self) -> None:
        """Before the cache holds anything. No other thread may use the GPU meanwhile."""
        inputs = torch.zeros_like(self._model.decoder.embed_tokens.weight[:1])
        for size in reversed(self._sizes):  # the smaller then fit in memory that is already there
            place, mask = self._placing(0, np.zeros(3, np.int64), size)
            self._decode.capture(inputs, place, mask.clone())

    def _prefill(self, inputs: Tensor, positions: Tensor, start: int) -> Tensor:
        end = start + len(inputs)

        def attend(layer: int, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self.keys[layer, :, start:end], self.values[layer, :, start:end] = keys, values
            return attend_chunk(query, self.keys[layer, :, :end], self.values[layer, :, :end])

        return self._model.forward(inputs, positions, attend)

    def _placing(self, index: int, position: np.ndarray, size: int) -> tuple[Tensor, Tensor]:
        """(1, 4), the token's index in the cache and its position; and (1, size), its mask."""
        first = self._sizes[-1] - 1 - index
        place = on_device(np.append(index, position)[None], self._model.device)
        return place, self._masks[:, first : first + size]

    def _decode_eagerly(self, inputs: Tensor, place: Tensor, mask: Tensor) -> tuple[Tensor]:
        """A graph replays this, so whatever changes from step to step must be in a tensor."""
        index, positions, size = place[:, 0], place[:, 1:].T, mask.shape[1]

        def attend(layer: int, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self.keys[layer].index_copy_(1, index, keys)
            self.values[layer].index_copy_(1, index, values)
            return attend_token(
                query, self.keys[layer, :, :size], self.values[layer, :, :size], mask
            )

        return (self._model.forward(inputs, positions, attend),)
