"""Speech to text: Whisper, given only the stretches of a recording in which someone speaks."""

import re
from collections.abc import Iterator
from functools import partial

from cachetools import LRUCache
from faster_whisper.audio import pad_or_trim
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_compression_ratio, get_suppressed_tokens

from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import family, loading
from omni_demo.engines.small_models.convert import load_converted
from omni_demo.engines.small_models.devices import CPU, Device
from omni_demo.engines.small_models.runtime import default_threads
from omni_demo.engines.speech.beam_search import search
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.engines.speech.vad import WINDOW, next_speech
from omni_demo.engines.speech.whisper import Encoded, OnnxWhisper, Whisper
from omni_demo.media import SAMPLE_RATE, Samples, Sound

SHORT_WINDOW = 10 * SAMPLE_RATE
SHORT_SPEECH = 6 * SAMPLE_RATE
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


class WhisperTranscriber:
    """Blocking, and for one thread at a time."""

    def __init__(
        self, source: str, progress: Progress, threads: int | None = None, device: Device = CPU
    ) -> None:
        self._whisper = _load_whisper(source, device, threads or default_threads(), progress)
        self._features = FeatureExtractor(self._whisper.config["num_mel_bins"])
        # By (digest, start): a passage's words and its end. So half-heard sounds resume, too.
        self._passages: LRUCache[tuple[str, int], tuple[Transcript, int]] = LRUCache(
            CACHE_BYTES, lambda entry: ENTRY_BYTES + len(entry[0].text.encode())
        )

    def transcribe(self, sound: Sound) -> Transcript:
        transcript = Transcript()
        for passage, _ in self.passages(sound):
            transcript = transcript.then(passage)
        return transcript

    def has_heard(self, sound: Sound) -> bool:
        start = 0
        while passage := self._passages.get((sound.digest, start)):
            _, start = passage
        return start >= len(sound.samples)

    def passages(self, sound: Sound) -> Iterator[tuple[Transcript, float]]:
        """Up to 30 seconds at a time, cut at a pause: its words, and the share heard so far."""
        start = 0
        while start < len(sound.samples):
            key = (sound.digest, start)
            if key not in self._passages:
                speech, length = next_speech(sound.samples[start:])
                words = self._decode(speech) if len(speech) else Transcript()
                self._passages[key] = words, start + length
            words, start = self._passages[key]
            yield words, start / len(sound.samples)

    def _decode(self, speech: Samples) -> Transcript:
        most_tokens = min(
            10 + int(MOST_TOKENS_PER_SECOND * len(speech) / SAMPLE_RATE),
            self._whisper.config["max_target_positions"] // 2,  # as in training
        )
        if len(speech) <= SHORT_SPEECH and self._whisper.takes_short_windows:
            # Most of the time would go on the padding. Whisper was not trained on a shorter
            # window, so its result stands only where it is sure, and does not stammer.
            encoded, tokenizer = self._encode(speech, SHORT_WINDOW)
            if tokenizer.language_code == "en":
                text, logprob = self._generate(encoded, tokenizer, most_tokens)
                if logprob > SURE_LOGPROB and _is_fluent(text):
                    return Transcript(text, frozenset(["en"]))

        encoded, tokenizer = self._encode(speech, WINDOW)
        generate = partial(self._generate, encoded, tokenizer, most_tokens)
        text, logprob = generate()
        if logprob < GUESSING_LOGPROB:  # an unclear first word can lead both beams astray
            text, logprob = generate(beams=BEAMS_WHEN_GUESSING)
            if logprob < RESCUED_LOGPROB:
                return Transcript(unclear=True)
        if looped := get_compression_ratio(text) > LOOPING_COMPRESSION:
            text, logprob = generate(no_repeats=True)
        if logprob < GUESSING_LOGPROB or not any(sign.isalnum() for sign in text):
            return Transcript(unclear=True)
        return Transcript(text, frozenset([tokenizer.language_code]), unclear=looped)

    def _encode(self, speech: Samples, window: int) -> tuple[Encoded, Tokenizer]:
        """Also the tokenizer for the language that is spoken."""
        # Padded as sound, as in training: padding the features with zeros costs accuracy.
        encoded = self._whisper.encode(self._features(pad_or_trim(speech, window), padding=0))
        vocabulary = self._whisper.tokenizer
        english = Tokenizer(vocabulary, multilingual=False)
        if self._whisper.config["vocab_size"] < MULTILINGUAL_VOCABULARY:
            return encoded, english
        [logits] = encoded()([[english.sot]], [0])
        likeliest = max(range(english.sot + 1, english.translate), key=logits.item)  # the languages
        language = vocabulary.decode([likeliest], skip_special_tokens=False).strip("<|>")
        return encoded, Tokenizer(vocabulary, True, "transcribe", language)

    def _generate(
        self,
        encoded: Encoded,
        tokenizer: Tokenizer,
        most_tokens: int,
        beams: int = BEAMS,
        no_repeats: bool = False,
    ) -> tuple[str, float]:
        """The text, and the mean log-probability of its tokens and its end."""
        never = list(get_suppressed_tokens(tokenizer, [-1]))

        def forbidden(tokens: tuple[int, ...]) -> list[int]:
            if not tokens:
                return [*never, *tokenizer.encode(" "), tokenizer.eot]
            return never + _repeating(tokens) if no_repeats else never

        prompt = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
        best = search(encoded(), prompt, tokenizer.eot, most_tokens, beams, forbidden)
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


def _repeating(tokens: tuple[int, ...]) -> list[int]:
    """The tokens that would complete a run which has come before."""
    stem = REPEAT_TOKENS - 1
    places = range(stem, len(tokens))
    return [tokens[at] for at in places if tokens[at - stem : at] == tokens[-stem:]]


def _is_fluent(text: str) -> bool:
    words = re.findall(r"[\w']+", text.lower())
    varied = len(set(words)) > 0.75 * len(words)
    return varied and get_compression_ratio(text) < LOOPING_COMPRESSION
