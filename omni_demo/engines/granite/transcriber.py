"""Granite with its adapter on: speech in, its transcript or its translation out.

It hears a recording in passages of up to 30 s, which is as much as it can without looping.
"""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cachetools import LRUCache
from faster_whisper.transcribe import get_compression_ratio

from omni_demo.engines.granite.decoder import Decoder, Generation
from omni_demo.engines.granite.prompt import Prompter
from omni_demo.engines.granite.wording import TRANSCRIBE
from omni_demo.engines.speech.transcriber import (
    LOOPING_COMPRESSION,
    MOST_TOKENS_PER_SECOND,
    Transcript,
)
from omni_demo.engines.speech.vad import next_passage
from omni_demo.media import SAMPLE_RATE, Samples, Sound

PASSAGES_AT_ONCE = 8  # of one recording, which leaves room in the batch for other answers
CACHE_BYTES = 64_000_000
ENTRY_BYTES, TOKEN_BYTES = 500, 80  # a cached passage, and each token with its log-probability
REPEATS = re.compile(r"(.{1,200}?)\1{3,}", re.DOTALL)

Key = tuple[str, str, int]  # a sound's digest, the instruction, and the passage's first sample


@dataclass(frozen=True)
class Passage:
    end: int  # the sample at which the next one starts
    prompt_tokens: int = 0  # none where nobody speaks, as the model is not asked
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    ran_on: bool = False  # stopped at more tokens than anyone says in that time


class PassageCache:
    """What was heard, for all answers and from any thread. A half-heard sound resumes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passages: LRUCache[Key, Passage] = LRUCache(
            CACHE_BYTES, lambda passage: ENTRY_BYTES + TOKEN_BYTES * len(passage.tokens)
        )

    def get(self, key: Key) -> Passage | None:
        with self._lock:
            return self._passages.get(key)

    def put(self, key: Key, passage: Passage) -> None:
        with self._lock:
            self._passages[key] = passage


@dataclass(frozen=True)
class GraniteTranscriber:
    """One answer's. Blocking; to `speech.hearing`, it is a transcriber like Whisper."""

    decoder: Decoder
    prompter: Prompter
    cache: PassageCache
    cancelled: threading.Event
    instruction: str = TRANSCRIBE

    def has_heard(self, sound: Sound) -> bool:
        start = 0
        while passage := self.cache.get(self._key(sound, start)):
            start = passage.end
        return start >= len(sound.samples)

    def passages(self, sound: Sound) -> Iterator[tuple[Transcript, float]]:
        """Each passage's words, and the share heard so far."""
        for passage in self.decoded(sound):
            yield self.words(passage), passage.end / len(sound.samples)

    def words(self, passage: Passage) -> Transcript:
        written = self.prompter.tokenizer.decode(passage.tokens).strip()
        text = without_loops(written)
        return Transcript(text, unclear=passage.ran_on or text != written)

    def decoded(self, sound: Sound) -> Iterator[Passage]:
        start = 0
        while start < len(sound.samples):
            cached = self.cache.get(self._key(sound, start))
            for passage in [cached] if cached else self._decode_from(sound, start):
                yield passage
                start = passage.end

    def _decode_from(self, sound: Sound, start: int) -> Iterator[Passage]:
        batch = islice(cut(sound, start), PASSAGES_AT_ONCE)
        for generation, end in [(self._submit(speech), end) for speech, end in batch]:
            passage = _awaited(generation, end) if generation else Passage(end)
            self.cache.put(self._key(sound, start), passage)
            yield passage
            start = end

    def _submit(self, speech: Samples) -> Generation | None:
        if not len(speech):  # the model would invent words for it
            return None
        prompt = self.prompter.listening(speech, self.instruction)
        most_tokens = 10 + int(MOST_TOKENS_PER_SECOND * len(speech) / SAMPLE_RATE)
        return self.decoder.submit(Generation(prompt, most_tokens, self.cancelled))

    def _key(self, sound: Sound, start: int) -> Key:
        return sound.digest, self.instruction, start


def _awaited(generation: Generation, end: int) -> Passage:
    tokens = list(generation)
    return Passage(
        end,
        prompt_tokens=len(generation.prompt),
        tokens=tuple(token.id for token in tokens),
        logprobs=tuple(token.logprob for token in tokens),
        ran_on=len(tokens) == generation.max_tokens,
    )


def cut(sound: Sound, start: int = 0) -> Iterator[tuple[Samples, int]]:
    """Each passage's speech, which is empty for silence or noise, and its end."""
    while start < len(sound.samples):
        passage = next_passage(sound.samples[start:])
        start += len(passage.samples)
        yield passage.speech, start


def without_loops(text: str) -> str:
    """If the model began to repeat itself, what it repeated stands once."""
    if get_compression_ratio(text) <= LOOPING_COMPRESSION:
        return text
    return REPEATS.sub(r"\1", f" {text}").strip()  # with a space, the first word is like the rest
