"""A converted language model, and the keys and values of running and recent conversations."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from onnxruntime import OrtValue

from omni_demo.engines.small_models.runtime import open_session


@dataclass(frozen=True)
class Sizes:
    context_tokens: int
    layers: int
    key_heads: int
    head_width: int


class Decoder:
    def __init__(self, folder: Path, threads: int) -> None:
        self.sizes = Sizes(**json.loads((folder / "sizes.json").read_bytes()))
        self.embeddings = np.load(folder / "embeddings.npy", mmap_mode="r")  # (vocabulary, width)
        self.session = open_session(folder / "decoder.onnx", threads)


class KVCache:
    """One sequence that the model has read, with room for it to go on."""

    def __init__(self, model: Decoder, capacity: int) -> None:
        sizes = model.sizes
        self.length = 0
        self.memory = np.zeros(  # keys and values, alternating
            (2 * sizes.layers, 1, sizes.key_heads, capacity, sizes.head_width), np.float16
        )
        self._session = model.session
        self._binding = self._session.io_binding()
        self._binding.bind_output("logits")
        for slot, array in enumerate(self.memory):
            # One buffer as both input and output: the attention appends to it, and copies nothing.
            shared = OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(f"past_{slot}", shared)
            self._binding.bind_ortvalue_output(f"present_{slot}", shared)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Take in (positions, width) rows, and return the logits of the token after them."""
        # The binding points at these arrays, so they must outlive the run.
        batch = np.ascontiguousarray(rows, np.float32)[None]
        length = np.array([self.length + len(rows)], np.int32)
        self._binding.bind_cpu_input("rows", batch)
        self._binding.bind_cpu_input("length", length)
        self._session.run_with_iobinding(self._binding)
        self.length += len(rows)
        return self._binding.get_outputs()[0].numpy()[0].copy()

    def extend(self, memory: np.ndarray) -> None:
        """Take in the keys and values that another sequence made of the next positions."""
        start, self.length = self.length, self.length + memory.shape[-2]
        self.memory[..., start : self.length, :] = memory


class PrefixCache:
    """The keys and values of recent chunks. A chunk's digest covers all that comes before it."""

    def __init__(self, cache_bytes: int) -> None:
        self.kept: LRUCache[str, np.ndarray] = LRUCache(cache_bytes, lambda kept: kept.nbytes)

    def keep(self, digests: Sequence[str], kv: KVCache, positions: int) -> None:
        """The last `positions` of `kv` are the last of these chunks."""
        if kv.memory[..., : kv.length, :].nbytes > self.kept.maxsize:
            return  # it would push out the chunks before it, without which it is of no use
        for digest in reversed(digests):  # so that a conversation is forgotten from its end
            self.kept.get(digest)
        self.kept[digests[-1]] = kv.memory[..., kv.length - positions : kv.length, :].copy()
