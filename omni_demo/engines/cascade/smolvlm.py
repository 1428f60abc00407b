"""SmolVLM's two converted graphs, and the keys and values of running and recent conversations."""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from onnxruntime import OrtValue
from PIL import Image

from omni_demo.engines.small_models.runtime import open_session
from omni_demo.media import Pixels

# A conversation is known again by this stretch of its last prompt, wherever a later one holds it.
# The very end is left out, as a head start ends in other words than the question that follows it.
LANDMARK = slice(-160, -32)

Labels = tuple[Hashable, ...]  # for each position, what was read there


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
        self.labels: list[Hashable] = []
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


class _Key(NamedTuple):
    labels: Labels
    prompt_tokens: int

    def is_superseded_by(self, newer: Labels) -> bool:
        """Whether `newer` is a later state of the same conversation.

        It need not start with this one: its first turns may have been dropped since, or the reply
        may tokenize otherwise than it was written.
        """
        if self.prompt_tokens < -LANDMARK.start:
            return newer[: len(self.labels)] == self.labels
        landmark = self.labels[: self.prompt_tokens][LANDMARK]
        starts = (at for at, label in enumerate(newer) if label == landmark[0])
        return any(newer[at : at + len(landmark)] == landmark for at in starts)


class PrefixCache:
    """The latest keys and values of each recent conversation, so that a turn reads what is new."""

    def __init__(self, model: SmolVLM, cache_bytes: int) -> None:
        self._model = model
        self.kept: LRUCache[_Key, np.ndarray] = LRUCache(cache_bytes, lambda kept: kept.nbytes)
        self.open: list[KVCache] = []

    def longest(self, prompt: Sequence[Hashable]) -> tuple[int, np.ndarray | None]:
        """How many of `prompt`'s first positions are known, and the memory that holds them."""
        # Open caches count too: a question may be sent while its files are still being read.
        unfinished = {_Key(tuple(other.labels), 0): other.memory for other in self.open}
        lengths = {key: _shared(key.labels, prompt) for key in (*self.kept, *unfinished)}
        if not any(lengths.values()):
            return 0, None
        best = max(lengths, key=lengths.__getitem__)
        return lengths[best], unfinished[best] if best in unfinished else self.kept[best]

    @contextmanager
    def resume(self, prompt: Sequence[Hashable], capacity: int) -> Iterator[KVCache]:
        """A cache that has read as much of `prompt` as is known, short of its last position."""
        kv = self._resumed(prompt[:-1], capacity)
        self.open.append(kv)
        try:
            yield kv
        finally:
            self.open.remove(kv)
            self._keep(kv, len(prompt))

    def _resumed(self, prompt: Sequence[Hashable], capacity: int) -> KVCache:
        kv = KVCache(self._model, capacity)
        length, memory = self.longest(prompt)
        if memory is not None:
            kv.resume(prompt[:length], memory)
        return kv

    def _keep(self, kv: KVCache, prompt_tokens: int) -> None:
        labels = tuple(kv.labels)
        memory = kv.memory[..., : len(labels), :]
        if not labels or memory.nbytes > self.kept.maxsize:
            return
        if any(key.labels[: len(labels)] == labels for key in self.kept):
            return
        for key in [key for key in self.kept if key.is_superseded_by(labels)]:
            del self.kept[key]
        self.kept[_Key(labels, min(prompt_tokens, len(labels)))] = memory.copy()


def _shared(first: Sequence[Hashable], second: Sequence[Hashable]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
