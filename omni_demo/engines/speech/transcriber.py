"""Speech to text: Whisper, given only the stretches of a recording in which someone speaks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache, partial

import numpy as np
from cachetools import LRUCache
from faster_whisper.audio import pad_or_trim
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import _LANGUAGE_CODES as LANGUAGES
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_compression_ratio, get_suppressed_tokens

from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import family, loading
from omni_demo.engines.small_models.convert import load_converted
from omni_demo.engines.small_models.devices import CPU, Device
from omni_demo.engines.small_models.runtime import default_threads
from omni_demo.engines.speech.beam_search import log_softmax, search
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.engines.speech.vad import WINDOW, Passage, next_passage
from omni_demo.engines.speech.whisper import ALL_FRAMES, Encoded, Frames, OnnxWhisper, Whisper
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Samples, Sound

SHORT_WINDOW = 10 * SAMPLE_RATE
SHORT_SPEECH = 6 * SAMPLE_RATE
BRIEF_SPEECH = SAMPLE_RATE
MOST_TOKENS_PER_SECOND = 15  # well above fast speech, in any script
LOOPING_COMPRESSION = 2.4  # text that zlib shrinks by more than this is repeating itself
GUESSING_LOGPROB = -1.0  # a token, on average: below this, Whisper is making words up
RESCUED_LOGPROB = -0.75  # stricter, as a wider search finds likelier words even in noise
SURE_LOGPROB = -0.25
BEAMS = 2  # as accurate as 5 on read speech
BEAMS_WHEN_GUESSING = 5
REPEAT_TOKENS = 4  # after a loop, no run of this many may come twice
MULTILINGUAL_VOCABULARY = 51_865
CACHE_BYTES = 16_000_000
ENTRY_BYTES = 500  # a cached passage, less its text

FRAME = SAMPLE_RATE // 50  # of the encoder
EDGE_FRAMES, PADDING_FRAMES = 5, 100  # heard with an utterance: beside it, and at the window's end
SHORTEST_CHECKED_S = 0.5
SHORTEST_FOREIGN_S = 1
FOREIGN_ODDS = 20  # against the passage's language: an accent alone seldom reaches this
OPENING_TOKENS, OPENING_TOKENS_PER_SECOND = 6, 2.5
LIKENESS = 0.65  # of an opening and its place in the text, which may be spelt otherwise

Key = tuple[str, int, str | None]  # a sound's digest, a passage's start, and any forced language


@dataclass(frozen=True)
class Decoded:
    """Some encoded speech, and what has been made of it so far."""

    encoded: Encoded
    frames: Frames
    language: str
    no_speech: float  # its chance, by Whisper
    text: str = ""
    unclear: bool = False


class WhisperTranscriber:
    """Blocking, and for one thread at a time."""

    def __init__(
        self, source: str, progress: Progress, threads: int | None = None, device: Device = CPU
    ) -> None:
        self._whisper = _load_whisper(source, device, threads or default_threads(), progress)
        self._features = FeatureExtractor(self._whisper.config["num_mel_bins"])
        self._is_multilingual = self._whisper.config["vocab_size"] >= MULTILINGUAL_VOCABULARY
        # By task and language.
        self._tokenizer = cache(partial(Tokenizer, self._whisper.tokenizer, self._is_multilingual))
        # A passage's words and its end. So half-heard sounds resume, too.
        self._passages: LRUCache[Key, tuple[Transcript, int]] = LRUCache(
            CACHE_BYTES,
            lambda entry: ENTRY_BYTES + len((entry[0].text + entry[0].english).encode()),
        )

    def transcribe(self, sound: Sound) -> Transcript:
        transcript = Transcript()
        for passage, _ in self.passages(sound):
            transcript = transcript.then(passage)
        return transcript

    def has_heard(self, sound: Sound) -> bool:
        start = 0
        while passage := self._passages.get((sound.digest, start, None)):
            _, start = passage
        return start >= len(sound.samples)

    def passages(
        self, sound: Sound, language: str | None = None
    ) -> Iterator[tuple[Transcript, float]]:
        """Up to 30 seconds at a time, cut at a pause: its words, and the share heard so far."""
        if language and language not in (LANGUAGES if self._is_multilingual else ["en"]):
            raise InputError(f"The listener does not know the language {language[:20]!r}.")
        start = 0
        while start < len(sound.samples):
            words, end = self._passage(sound, start, None)  # which an answer can use too
            if language and words.languages != {language}:
                words, end = self._passage(sound, start, language)
            start = end
            yield words, start / len(sound.samples)

    def _passage(self, sound: Sound, start: int, language: str | None) -> tuple[Transcript, int]:
        key = (sound.digest, start, language)
        if key not in self._passages:
            words, length = self._hear(next_passage(sound.samples[start:]), language)
            self._passages[key] = words, start + length
        return self._passages[key]

    def _hear(self, passage: Passage, language: str | None) -> tuple[Transcript, int]:
        """The words of as much of the passage as Whisper hears whole, and that part's length."""
        if not passage.utterances:
            return Transcript(), len(passage.samples)
        while True:
            decoded = self._decode(passage.speech, language)
            count = self._count_alike(passage, decoded)
            if count == len(passage.utterances):
                break
            passage = passage.first(count)
        if decoded.no_speech > 0.5 and sum(map(len, passage.utterances)) < BRIEF_SPEECH:
            decoded = replace(decoded, text="", unclear=True)  # a scrap, heard as "Thank you."
        languages = frozenset([decoded.language] if decoded.text else [])
        english = self._english(decoded, passage.speech)
        return Transcript(decoded.text, languages, decoded.unclear, english), len(passage.samples)

    def _decode(self, speech: Samples, language: str | None = None) -> Decoded:
        most_tokens = self._most_tokens(speech)
        if len(speech) <= SHORT_SPEECH and self._whisper.takes_short_windows:
            # Most of the time would go on the padding. Whisper was not trained on a shorter
            # window, so its result stands only where it is sure, and does not stammer.
            quick = self._encode(speech, SHORT_WINDOW)
            if (language or quick.language) == quick.language == "en":
                text, logprob = self._generate(quick, most_tokens)
                if logprob > SURE_LOGPROB and _is_fluent(text):
                    return replace(quick, text=text)

        decoded = self._encode(speech, WINDOW)
        decoded = replace(decoded, language=language or decoded.language)
        generate = partial(self._generate, decoded, most_tokens)
        text, logprob = generate()
        if logprob < GUESSING_LOGPROB:  # an unclear first word can lead both beams astray
            text, logprob = generate(beams=BEAMS_WHEN_GUESSING)
            if logprob < RESCUED_LOGPROB:
                return replace(decoded, unclear=True)
        if looped := get_compression_ratio(text) > LOOPING_COMPRESSION:
            text, logprob = generate(no_repeats=True)
        if logprob < GUESSING_LOGPROB or not any(sign.isalnum() for sign in text):
            return replace(decoded, unclear=True)
        return replace(decoded, text=text, unclear=looped)

    def _count_alike(self, passage: Passage, decoded: Decoded) -> int:
        """How many utterances, from the first on, can be transcribed together.

        Whisper skips a sentence that is said again or in another language, and is as sure of its
        text as ever. So each utterance's first words are decoded apart, and looked for in the text.
        """
        total = len(passage.utterances)
        if total == 1:
            return total
        unmatched = _letters("" if decoded.unclear else decoded.text)
        first = None
        for number, utterance in enumerate(passage.utterances):
            span = range(utterance.start - passage.start, utterance.stop - passage.start)
            language, opening = self._opening(decoded, span)
            if not opening and language == decoded.language:
                continue  # too short or too faint to tell
            rest = _after(_letters(opening), unmatched) if language == decoded.language else None
            unmatched = unmatched if rest is None else rest
            kind = (language, rest is not None)
            if kind != (first := first or kind):
                return number
        return total if first in (None, (decoded.language, True)) else total // 2

    def _opening(self, decoded: Decoded, span: range) -> tuple[str, str]:
        """An utterance's language, and its first words if they are clear.

        It needs no new encoding, as the decoder is kept to the utterance's frames and some of the
        padding. Heard that way, an utterance begins well, but is then said over and over.
        """
        seconds = len(span) / SAMPLE_RATE
        if seconds < SHORTEST_CHECKED_S:
            return decoded.language, ""
        start, stop = max(0, span.start // FRAME - EDGE_FRAMES), span.stop // FRAME + EDGE_FRAMES
        frames = np.r_[start : min(stop, WINDOW // FRAME), -PADDING_FRAMES:0]
        alone = replace(decoded, frames=frames)
        if seconds >= SHORTEST_FOREIGN_S:
            languages, _ = self._identify(alone.encoded, frames)
            languages[decoded.language] *= FOREIGN_ODDS
            alone = replace(alone, language=max(languages, key=languages.__getitem__))
        tokens = min(OPENING_TOKENS, round(OPENING_TOKENS_PER_SECOND * seconds))
        text, logprob = self._generate(alone, tokens, beams=1)
        return alone.language, text if logprob > RESCUED_LOGPROB else ""

    def _english(self, decoded: Decoded, speech: Samples) -> str:
        if decoded.language == "en" or not decoded.text:
            return decoded.text
        text, logprob = self._generate(decoded, self._most_tokens(speech), task="translate")
        is_sound = logprob > GUESSING_LOGPROB and get_compression_ratio(text) < LOOPING_COMPRESSION
        return text if is_sound else ""

    def _most_tokens(self, speech: Samples) -> int:
        return min(
            10 + int(MOST_TOKENS_PER_SECOND * len(speech) / SAMPLE_RATE),
            self._whisper.config["max_target_positions"] // 2,  # as in training
        )

    def _encode(self, speech: Samples, window: int) -> Decoded:
        """With the language that is spoken, and no text yet."""
        # Padded as sound, as in training: padding the features with zeros costs accuracy.
        encoded = self._whisper.encode(self._features(pad_or_trim(speech, window), padding=0))
        languages, no_speech = self._identify(encoded, ALL_FRAMES)
        return Decoded(encoded, ALL_FRAMES, max(languages, key=languages.__getitem__), no_speech)

    def _identify(self, encoded: Encoded, frames: Frames) -> tuple[dict[str, float], float]:
        """The chance of each language, and the chance that nobody speaks."""
        tokenizer = self._tokenizer("transcribe", "en")
        [chances] = np.exp(log_softmax(encoded(frames)([[tokenizer.sot]], [0])))
        name = self._whisper.tokenizer.id_to_token
        tokens = range(tokenizer.sot + 1, tokenizer.translate)
        languages = {str(name(token)).strip("<|>"): chances.item(token) for token in tokens}
        return languages if self._is_multilingual else {"en": 1}, chances.item(tokenizer.no_speech)

    def _generate(
        self,
        heard: Decoded,
        most_tokens: int,
        beams: int = BEAMS,
        no_repeats: bool = False,
        task: str = "transcribe",
    ) -> tuple[str, float]:
        """The text, and the mean log-probability of its tokens and its end."""
        tokenizer = self._tokenizer(task, heard.language)
        never = list(get_suppressed_tokens(tokenizer, [-1]))

        def forbidden(tokens: tuple[int, ...]) -> list[int]:
            if not tokens:
                return [*never, *tokenizer.encode(" "), tokenizer.eot]
            return never + _repeating(tokens) if no_repeats else never

        prompt = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
        step = heard.encoded(heard.frames)
        best = search(step, prompt, tokenizer.eot, most_tokens, beams, forbidden)
        return tokenizer.decode(best.tokens).strip(), best.logprob / (len(best.tokens) + 1)


def _load_whisper(source: str, device: Device, threads: int, progress: Progress) -> Whisper:
    with loading(source, progress) as checkpoint:
        if (kind := family(checkpoint)) != "whisper":
            raise ValueError(f"it is a {kind} model, and a listener must be a Whisper")
        if device == CPU:
            return load_converted(
                "whisper", source, partial(OnnxWhisper, threads=threads), progress
            )
        from omni_demo.engines.speech.torch_whisper import TorchWhisper

        return TorchWhisper(checkpoint, device)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _after(opening: str, text: str) -> str | None:
    """What follows the first stretch of `text` that is like `opening`, if there is one."""
    matcher = SequenceMatcher(b=opening)
    for at in range(len(text)):
        matcher.set_seq1(text[at : at + len(opening)])
        if matcher.quick_ratio() >= LIKENESS and matcher.ratio() >= LIKENESS:
            return text[at + len(opening) :]
    return None


def _repeating(tokens: tuple[int, ...]) -> list[int]:
    """The tokens that would complete a run which has come before."""
    stem = REPEAT_TOKENS - 1
    places = range(stem, len(tokens))
    return [tokens[at] for at in places if tokens[at - stem : at] == tokens[-stem:]]


def _is_fluent(text: str) -> bool:
    words = re.findall(r"[\w']+", text.lower())
    varied = len(set(words)) > 0.75 * len(words)
    return varied and get_compression_ratio(text) < LOOPING_COMPRESSION
