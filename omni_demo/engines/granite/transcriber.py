"""Granite with its adapter on: speech in, its transcript or its translation out."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from omni_demo.engines.granite.decoder import Decoder, Generation
from omni_demo.engines.granite.passages import Key, Passage, PassageCache, cut, without_loops
from omni_demo.engines.granite.prompt import Prompter
from omni_demo.engines.granite.wording import TRANSCRIBE
from omni_demo.engines.speech.transcriber import MOST_TOKENS_PER_SECOND, Transcript
from omni_demo.media import SAMPLE_RATE, Samples, Sound

PASSAGES_AT_ONCE = 8  # of one recording, which leaves room in the batch for other answers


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
