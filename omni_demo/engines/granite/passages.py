"""A recording in passages of up to 30 s, which is as much as Granite hears without looping."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from cachetools import LRUCache
from faster_whisper.transcribe import get_compression_ratio

from omni_demo.engines.speech.transcriber import LOOPING_COMPRESSION
from omni_demo.engines.speech.vad import next_speech
from omni_demo.media import Samples, Sound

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


def cut(sound: Sound, start: int = 0) -> Iterator[tuple[Samples, int]]:
    """Each passage's speech, which is empty for silence or noise, and its end."""
    while start < len(sound.samples):
        speech, length = next_speech(sound.samples[start:])
        start += length
        yield speech, start


def without_loops(text: str) -> str:
    """If the model began to repeat itself, what it repeated stands once."""
    if get_compression_ratio(text) <= LOOPING_COMPRESSION:
        return text
    return REPEATS.sub(r"\1", f" {text}").strip()  # with a space, the first word is like the rest
