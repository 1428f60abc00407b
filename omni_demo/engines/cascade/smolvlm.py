"""SmolVLM's two converted graphs, and the keys and values of running and recent conversations."""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from onnxruntime import OrtValue
from PIL import Image

from omni_demo.engines.small_models.runtime import open_session
from omni_demo.media import Pixels


@dataclass(frozen=True)
class Sizes:
    picture_side: int
    picture_tokens: int
    context_tokens: int
    layers: int
    key_heads: int
    head_width: int


class SmolVLM:
    def __init__(self, folder: Path, threads: int) -> None:
        self.sizes = Sizes(**json.loads((folder / "sizes.json").read_bytes()))
        self.embeddings = np.load(folder / "embeddings.npy", mmap_mode="r")  # (vocabulary, width)
        self.language = open_session(folder / "language.onnx", threads)
        self._vision = open_session(folder / "vision.onnx", threads)

    def see(self, pixels: Pixels) -> np.ndarray:
        """The rows that stand for a picture: (picture_tokens, width)."""
        side = self.sizes.picture_side
        square = Image.fromarray(pixels).resize((side, side), Image.Resampling.LANCZOS)
        planes = np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1
        return self._vision.run(None, {"pixels": planes})[0]


class KVCache:
    """One sequence that the language model has read, with room for it to go on."""

    def __init__(self, model: SmolVLM, capacity: int) -> None:
        sizes = model.sizes
        self.labels: list[Hashable] = []  # for each position, what was read there
        self.memory = np.zeros(  # keys and values, alternating
            (2 * sizes.layers, 1, sizes.key_heads, capacity, sizes.head_width), np.float32
        )
        self._session = model.language
        self._binding = self._session.io_binding()
        self._binding.bind_output("logits")
        for slot, array in enumerate(self.memory):
            # One buffer as both input and output: the attention appends to it, and copies nothing.
            shared = OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(f"past_{slot}", shared)
            self._binding.bind_ortvalue_output(f"present_{slot}", shared)

    def resume(self, labels: Sequence[Hashable], memory: np.ndarray) -> None:
        """Start from the first `len(labels)` positions of another cache's memory."""
        self.labels = list(labels)
        self.memory[..., : len(labels), :] = memory[..., : len(labels), :]

    def read(self, labels: Sequence[Hashable], rows: np.ndarray) -> np.ndarray:
        """Take in (len(labels), width) rows, and return the logits of the token after them."""
        # The binding points at these arrays, so they must outlive the run.
        batch = np.ascontiguousarray(rows)[None]
        length = np.array([len(self.labels) + len(labels)], np.int32)
        self._binding.bind_cpu_input("rows", batch)
        self._binding.bind_cpu_input("length", length)
        self._session.run_with_iobinding(self._binding)
        self.labels.extend(labels)
        return self._binding.get_outputs()[0].numpy()[0].copy()


Labels = tuple[Hashable, ...]


class PrefixCache:
    def __init__(self, model: SmolVLM, cache_bytes: int) -> None:
        self._model = model
        self.kept: LRUCache[Labels, np.ndarray] = LRUCache(cache_bytes, lambda kept: kept.nbytes)
        self.open: list[KVCache] = []

    @contextmanager
    def resume(self, prompt: Sequence[Hashable], capacity: int) -> Iterator[KVCache]:
        """A cache that has read as much of `prompt` as is known, short of its last position."""
        kv = KVCache(self._model, capacity)
        self._resume(kv, prompt[:-1])
        self.open.append(kv)
        try:
            yield kv
        finally:
            self.open.remove(kv)
            self._keep(kv)

    def _resume(self, kv: KVCache, prompt: Sequence[Hashable]) -> None:
        # Open caches count too: a question may be sent while its files are still being read.
        unfinished = {tuple(other.labels): other.memory for other in self.open}
        best = max([*self.kept, *unfinished], key=lambda known: _shared(known, prompt), default=())
        if length := _shared(best, prompt):
            memory = unfinished[best] if best in unfinished else self.kept[best]
            kv.resume(best[:length], memory)

    def _keep(self, kv: KVCache) -> None:
        labels = tuple(kv.labels)
        memory = kv.memory[..., : len(labels), :]
        if not labels or memory.nbytes > self.kept.maxsize:
            return
        for known in list(self.kept):
            if known[: len(labels)] == labels:
                return
            if labels[: len(known)] == known:
                del self.kept[known]
        self.kept[labels] = memory.copy()


def _shared(first: Sequence[Hashable], second: Sequence[Hashable]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
