"""SmolVLM in 8 bits on the CPU, reading only what it has not read before."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from omni_demo.conversation import Conversation, Working
from omni_demo.engines.cascade.prompt import CONTROLS, Layout, Position, View, Wording
from omni_demo.engines.cascade.smolvlm import KVCache, PrefixCache, SmolVLM
from omni_demo.engines.cascade.writer import LONG_READ, READING, Draft, Reading, Writer
from omni_demo.engines.small_models.checkpoints import family

READ_AT_ONCE = 96  # positions in one step: fewer would be slower, and more would hold others up
VIEW_WORK = 256  # encoding a picture takes about as long as reading this many tokens
VIEW_CACHE_BYTES = 64_000_000


class OnnxWriter(Writer):
    keeps_prefixes = True

    def __init__(self, folder: Path, threads: int, cache_bytes: int) -> None:
        self.model = SmolVLM(folder, threads)
        self.layout = Layout(folder, self.model.sizes.picture_tokens)
        self.prefixes = PrefixCache(self.model, cache_bytes)
        self._seen: LRUCache[str, np.ndarray] = LRUCache(VIEW_CACHE_BYTES, lambda rows: rows.nbytes)
        self.tokenizer, self.ends = self.layout.tokenizer, {self.layout.end}
        self.context_tokens = self.model.sizes.context_tokens

    def count(self, conversation: Conversation, wording: Wording) -> int:
        return len(self.layout.positions(conversation, wording))

    def is_long(self, conversation: Conversation, wording: Wording) -> bool:
        prompt = self.layout.positions(conversation, wording)
        known, _ = self.prefixes.longest(labels(prompt))
        return self._is_long(prompt[known:])

    @contextmanager
    def draft(
        self, conversation: Conversation, wording: Wording, reply_tokens: int
    ) -> Iterator[Draft]:
        prompt = self.layout.positions(conversation, wording)
        with self.prefixes.resume(labels(prompt), len(prompt) + reply_tokens) as kv:
            yield Draft(
                read_prompt=lambda: self.read(kv, prompt),
                read_token=lambda token: kv.read([token], self.model.embeddings[[token]]),
            )

    def read(self, kv: KVCache, prompt: Sequence[Position]) -> Reading:
        """Read the part of `prompt` that `kv` does not hold yet."""
        first = len(kv.labels)
        is_long = self._is_long(prompt[first:])
        for start in range(first, len(prompt), READ_AT_ONCE):
            share = (start - first) / (len(prompt) - first)
            working = Working(READING, share) if is_long else None
            chunk = prompt[start : start + READ_AT_ONCE]
            rows = []
            for position in chunk:
                if isinstance(position, int):
                    rows.append(self.model.embeddings[position])
                    continue
                view, row = position
                if view.digest not in self._seen:
                    yield working
                rows.append(self._see(view)[row])
            yield working
            logits = kv.read(labels(chunk), np.stack(rows))
        return logits

    def _is_long(self, unread: Sequence[Position]) -> bool:
        views = {position[0].digest for position in unread if isinstance(position, tuple)}
        return len(unread) + VIEW_WORK * len(views.difference(self._seen)) > LONG_READ

    def _see(self, view: View) -> np.ndarray:
        if view.digest not in self._seen:
            self._seen[view.digest] = self.model.see(view.pixels)
        return self._seen[view.digest]


def labels(prompt: Sequence[Position]) -> list[int | str]:
    """What tells one position from another, without holding on to any pixels."""
    return [position if isinstance(position, int) else position[0].digest for position in prompt]


def is_smolvlm(checkpoint: Path) -> bool:
    """Other models share its architecture, but not the prompt that our layout writes."""
    if family(checkpoint) not in ("smolvlm", "idefics3"):
        return False
    added = json.loads((checkpoint / "tokenizer.json").read_bytes())["added_tokens"]
    return {token["content"] for token in added}.issuperset(CONTROLS)
