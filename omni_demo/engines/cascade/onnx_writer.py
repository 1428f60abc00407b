"""A writer in 8 bits on the CPU, reading only what it has not read before."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from PIL import Image

from omni_demo.conversation import Working
from omni_demo.engines.cascade.decoder import Decoder, KVCache, PrefixCache
from omni_demo.engines.cascade.layout import Chunk, Layout
from omni_demo.engines.cascade.prompt import Message, View
from omni_demo.engines.cascade.writer import LONG_READ, READING, Draft, Prompt, Writer
from omni_demo.engines.small_models.convert import Kind
from omni_demo.engines.small_models.runtime import open_session
from omni_demo.engines.small_models.worker import Steps

VIEW_WORK = 256  # encoding a picture takes about as long as reading this many tokens
VIEW_CACHE_BYTES = 64_000_000
NEVER = -1000  # as a logit


def converter_for(checkpoint: Path, sees: bool) -> Kind | None:
    """None for a model that our graphs would not compute as transformers does."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    if sees and config.get("model_type") in ("smolvlm", "idefics3"):
        # Other models share its architecture, but end their turns and frame pictures otherwise.
        added = json.loads((checkpoint / "tokenizer.json").read_bytes())["added_tokens"]
        controls = {token["content"] for token in added}
        return "smolvlm" if {"<|im_start|>", "<global-img>"} <= controls else None
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {"rope_type": "default"}
    extras = ("attention_bias", "mlp_bias", "use_sliding_window")
    is_plain = rope.get("rope_type") == "default" and not any(map(config.get, extras))
    is_known = config.get("model_type") in ("llama", "olmo2", "smollm3")
    return "decoder" if is_known and is_plain and not sees else None


class VisionTower:
    def __init__(self, path: Path, threads: int) -> None:
        self._session = open_session(path, threads)
        self.side: int = self._session.get_inputs()[0].shape[-1]
        self.tokens: int = self._session.get_outputs()[0].shape[0]
        self.seen: LRUCache[str, np.ndarray] = LRUCache(VIEW_CACHE_BYTES, lambda rows: rows.nbytes)

    def see(self, view: View) -> np.ndarray:
        """The rows that stand for a picture: (tokens, width)."""
        if view.digest not in self.seen:
            size = (self.side, self.side)
            square = Image.fromarray(view.pixels).resize(size, Image.Resampling.LANCZOS)
            planes = np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1
            self.seen[view.digest] = self._session.run(None, {"pixels": planes})[0]
        return self.seen[view.digest]


class OnnxWriter(Writer):
    def __init__(self, folder: Path, checkpoint: Path, threads: int, prefixes: PrefixCache) -> None:
        self.decoder = Decoder(folder, threads)
        self.prefixes = prefixes
        picture_tokens = 0
        self.sees = converter_for(checkpoint, sees=True) is not None
        if self.sees:
            self.vision = VisionTower(folder / "vision.onnx", threads)
            picture_tokens, self.picture_size = self.vision.tokens, (self.vision.side,) * 2
        self.layout = Layout(checkpoint, picture_tokens)
        self.tokenizer, self.ends = self.layout.tokenizer, self.layout.ends
        self.context_tokens = self.decoder.sizes.context_tokens

    def lay_out(self, messages: Sequence[Message], opening: str = "") -> Prompt:
        return _Prompt(self, self.layout.chunks(messages, opening))


class _Prompt(Prompt):
    def __init__(self, writer: OnnxWriter, chunks: list[Chunk]) -> None:
        self._writer, self._chunks = writer, chunks
        self.tokens = sum(len(chunk.positions) for chunk in chunks)

    def is_long(self) -> bool:
        kept = self._writer.prefixes.kept
        unread = [
            at for chunk in self._chunks if chunk.digest not in kept for at in chunk.positions
        ]
        views = {position[0] for position in unread if isinstance(position, tuple)}
        return len(unread) + VIEW_WORK * sum(map(self._is_unseen, views)) > LONG_READ

    def read_ahead(self) -> Steps[None]:
        if any(chunk.digest not in self._writer.prefixes.kept for chunk in self._chunks[:-1]):
            yield from self._read_all_but_the_last(KVCache(self._writer.decoder, self.tokens))

    def read(self, reply_tokens: int) -> Steps[Draft]:
        decoder, layout = self._writer.decoder, self._writer.layout
        kv = KVCache(decoder, self.tokens + reply_tokens)
        # OLMo has one that stood for every phone number in its training text.
        controls = list(layout.controls.keys() - layout.ends)

        def without_controls(logits: np.ndarray) -> np.ndarray:
            logits[controls] = NEVER
            return logits

        working = yield from self._read_all_but_the_last(kv)
        logits = yield from self._read_chunk(kv, len(self._chunks) - 1, working)
        return Draft(
            without_controls(logits),
            read_token=lambda token: without_controls(kv.read(decoder.embeddings[[token]])),
        )

    def _read_all_but_the_last(self, kv: KVCache) -> Steps[Working | None]:
        """Returns the progress, if it is long enough to be shown."""
        kept, is_long = self._writer.prefixes.kept, self.is_long()
        known = 0
        for number, chunk in enumerate(self._chunks):
            share = (kv.length - known) / (self.tokens - known)
            working = Working(READING, share) if is_long else None
            if chunk is self._chunks[-1]:
                break
            # Looked up one by one: a question may be sent while its files are still being read.
            if chunk.digest in kept:
                kv.extend(kept[chunk.digest])
                known += len(chunk.positions)
            else:
                yield from self._read_chunk(kv, number, working)
        return working

    def _read_chunk(self, kv: KVCache, number: int, working: Working | None) -> Steps[np.ndarray]:
        writer, rows = self._writer, []
        for position in self._chunks[number].positions:
            if isinstance(position, int):
                rows.append(writer.decoder.embeddings[position])
                continue
            view, row = position
            if self._is_unseen(view):
                yield working
            rows.append(writer.vision.see(view)[row])
        yield working
        logits = kv.read(np.stack(rows))
        writer.prefixes.keep([chunk.digest for chunk in self._chunks[: number + 1]], kv, len(rows))
        return logits

    def _is_unseen(self, view: View) -> bool:
        return view.digest not in self._writer.vision.seen
