"""Text to speech: Piper's voices, which are quick, and Kokoro's, which sound better."""

import glob
import json
import logging
import textwrap
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import piper
from onnxruntime import InferenceSession
from piper.phonemize_espeak import EspeakPhonemizer

from omni_demo.conversation import Speech
from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import reading
from omni_demo.engines.small_models.runtime import default_threads, open_session
from omni_demo.engines.speech.language import ENGLISH, Language
from omni_demo.engines.speech.speakable import speakable
from omni_demo.errors import EngineError, InputError
from omni_demo.profiles.schema import KokoroVoices, Voices

SENTENCE_PAUSE_S = 0.15
WARM_UP = "1, 2, 3."
SHORTEST_CLAUSE = 16  # characters: a shorter one takes about as long

# Kokoro keeps up if it says this within the time, about a quarter of what it lasts. That leaves
# the cores to the model that writes, and the first sound within 2 s.
TRIAL, TRIAL_S = "The capital of Japan is Tokyo,", 0.55
FEWEST_TRIAL_THREADS = 4  # on fewer, the trial would only slow the start

KOKORO_WEIGHTS = "onnx/model.onnx"  # its 8-bit form is no quicker
KOKORO_VOCABULARY = "tokenizer.json"
KOKORO_RATE = 24_000
KOKORO_STYLE_WIDTH = 256
KOKORO_MOST_PHONEMES = 500
KOKORO_MARGIN = KOKORO_RATE // 12  # kept of the long silence before and after what it says
# By the first letter of a voice's file: espeak's name for its accent, and its language.
KOKORO_ACCENTS = {
    "a": ("en-us", ENGLISH),
    "b": ("en-gb-x-rp", ENGLISH),
    "e": ("es", Language("es", "Spanish", "Español")),
    "f": ("fr", Language("fr", "French", "Français")),
    "i": ("it", Language("it", "Italian", "Italiano")),
    "p": ("pt-br", Language("pt", "Portuguese", "Português")),
}

log = logging.getLogger(__name__)


class Voice(ABC):
    """Blocking, and for one thread at a time."""

    def __init__(self, name: str, language: Language, sample_rate: int) -> None:
        self.name = name
        self.language = language
        self.work_s_per_character = 0.0  # on this machine, lately
        self._sample_rate = sample_rate

    def say(self, words: str) -> Speech:
        """`words` are read as they stand: see `speakable` for text that may hold markup."""
        started = time.perf_counter()
        pause_s = SENTENCE_PAUSE_S if words.endswith((".", "!", "?")) else 0
        chunks = [*self._synthesize(words), np.zeros(int(pause_s * self._sample_rate), np.float32)]
        cost = (time.perf_counter() - started) / max(len(words), SHORTEST_CLAUSE)
        self.work_s_per_character = (cost + (self.work_s_per_character or cost)) / 2
        return Speech(np.concatenate(chunks), self._sample_rate)

    @abstractmethod
    def _synthesize(self, words: str) -> Iterable[np.ndarray]: ...


class PiperVoice(Voice):
    def __init__(self, name: str, model: Path, threads: int) -> None:
        description = model.with_name(f"{model.name}.json")
        if not (model.is_file() and description.is_file()):
            raise InputError(f"The voice {name} needs both {model} and {description.name}.")
        with reading(description):
            config = json.loads(description.read_bytes())
            settings = piper.PiperConfig.from_dict(config)
        with reading(model):
            self._piper = piper.PiperVoice(open_session(model, threads), settings)
        code = settings.espeak_voice.split("-")[0]
        named = config.get("language", {})  # a voice that someone trained at home may not say
        language = Language(
            named.get("family", code), named.get("name_english", code), named.get("name_native", "")
        )
        super().__init__(name, language, settings.sample_rate)
        self.say(speakable(WARM_UP, language.code))

    def _synthesize(self, words: str) -> Iterable[np.ndarray]:
        sentences = self._piper.synthesize(words, piper.SynthesisConfig(volume=0.9))
        return (sentence.audio_float_array for sentence in sentences)


class Kokoro:
    """The one model behind all of its voices. It takes no memory until one of them speaks."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._espeak = EspeakPhonemizer()
        with reading(path := folder / KOKORO_VOCABULARY):
            self._ids: dict[str, int] = json.loads(path.read_bytes())["model"]["vocab"]

    @cached_property
    def _session(self) -> InferenceSession:
        with reading(path := self._folder / KOKORO_WEIGHTS):
            return open_session(path, self._threads)

    def synthesize(self, words: str, accent: str, styles: np.ndarray) -> Iterable[np.ndarray]:
        phonemes = " ".join(map("".join, self._espeak.phonemize(accent, words)))
        phonemes = phonemes.replace("\N{MODIFIER LETTER SMALL J}", "j")  # as it was trained
        for part in textwrap.wrap(phonemes, KOKORO_MOST_PHONEMES):
            ids = [self._ids[sign] for sign in part if sign in self._ids]
            inputs = {
                "input_ids": np.array([[0, *ids, 0]], np.int64),
                "style": styles[len(ids)],
                "speed": np.ones(1, np.float32),
            }
            [[samples]] = self._session.run(None, inputs)
            first, last = np.flatnonzero(np.abs(samples) >= np.abs(samples).max() / 100)[[0, -1]]
            yield samples[max(0, first - KOKORO_MARGIN) : last + KOKORO_MARGIN]


class KokoroVoice(Voice):
    def __init__(self, name: str, file: Path, kokoro: Kokoro) -> None:
        if file.name[0] not in KOKORO_ACCENTS:
            raise InputError(
                f"The voice {name} cannot be used: the name of a Kokoro voice's file must start "
                f"with one of the letters {', '.join(KOKORO_ACCENTS)}, for its language."
            )
        self._accent, language = KOKORO_ACCENTS[file.name[0]]
        with reading(file):  # a style for each count of phonemes
            self._styles = np.fromfile(file, np.float32).reshape(510, 1, KOKORO_STYLE_WIDTH)
        self._kokoro = kokoro
        super().__init__(name, language, KOKORO_RATE)

    def _synthesize(self, words: str) -> Iterable[np.ndarray]:
        return self._kokoro.synthesize(words, self._accent, self._styles)


def load_voices(voices: Voices, progress: Progress, threads: int | None = None) -> dict[str, Voice]:
    """By name. The first is the default."""
    threads = threads or default_threads()
    models = fetch_voices(voices, progress)
    kokoros = _load_kokoro(voices.kokoro, progress, threads) if voices.kokoro else []
    progress("Loading the voices", None)
    loaded = [*(PiperVoice(name, path, threads) for name, path in models.items()), *kokoros]
    if voices.default:
        default = next((voice for voice in loaded if voice.name == voices.default), None)
        if default is None:
            names = ", ".join(voice.name for voice in loaded)
            raise InputError(f"The default voice, {voices.default}, is not one of {names}.")
        default.say(WARM_UP)
    elif kokoros and threads >= FEWEST_TRIAL_THREADS and _keeps_up(kokoros[0]):
        default = kokoros[0]
    else:
        default = loaded[0]
    return {voice.name: voice for voice in [default, *loaded]}


def fetch_voices(voices: Voices, progress: Progress) -> dict[str, Path]:
    """Piper's."""
    patterns = [glob.escape(file) + end for file in voices.files.values() for end in ("", ".json")]
    folder = fetch(voices.model, patterns, progress)
    return {name: folder / file for name, file in voices.files.items()}


def _load_kokoro(voices: KokoroVoices, progress: Progress, threads: int) -> list[KokoroVoice]:
    """None where they cannot be had, which is no reason not to start: Piper can speak."""
    source, files = voices.files_from or voices.model, voices.files.values()
    try:
        # With a file that is sure to be there, a later start need not ask the hub again.
        folder = fetch(source, [KOKORO_VOCABULARY, *map(glob.escape, files)], progress)
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise EngineError(f"{source} has no {missing[0]}.")
        model = fetch(voices.model, [KOKORO_VOCABULARY, KOKORO_WEIGHTS], progress)
    except EngineError as error:
        log.warning("Kokoro's voices are left out (see docs/speech.md). %s", error)
        return []
    kokoro = Kokoro(model, threads)
    return [KokoroVoice(name, folder / file, kokoro) for name, file in voices.files.items()]


def _keeps_up(voice: Voice) -> bool:
    voice.say(WARM_UP)
    started = time.perf_counter()
    voice.say(TRIAL)
    return time.perf_counter() - started <= TRIAL_S
