"""Text to speech: Piper's voices."""

import glob
import json
import time
from pathlib import Path

import numpy as np
from piper import PiperConfig, PiperVoice, SynthesisConfig

from omni_demo.conversation import Speech
from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import reading
from omni_demo.engines.small_models.runtime import default_threads, open_session
from omni_demo.engines.speech.language import Language
from omni_demo.errors import InputError
from omni_demo.profiles.schema import Voices

SENTENCE_PAUSE_S = 0.15
WARM_UP = "One, two, three."


class Voice:
    """Blocking, and for one thread at a time."""

    def __init__(self, name: str, model: Path, threads: int) -> None:
        description = model.with_name(f"{model.name}.json")
        if not (model.is_file() and description.is_file()):
            raise InputError(f"The voice {name} needs both {model} and {description.name}.")
        with reading(description):
            config = json.loads(description.read_bytes())
            settings = PiperConfig.from_dict(config)
        with reading(model):
            self._piper = PiperVoice(open_session(model, threads), settings)
        self.name = name
        code = self._piper.config.espeak_voice.split("-")[0]
        named = config.get("language", {})  # a voice that someone trained at home may not say
        self.language = Language(
            named.get("family", code), named.get("name_english", code), named.get("name_native", "")
        )
        self.work_s_per_character = 0.0  # on this machine, lately
        self.say(WARM_UP)

    def say(self, words: str) -> Speech:
        """`words` are read as they stand: see `speakable` for text that may hold markup."""
        started = time.perf_counter()
        sample_rate = self._piper.config.sample_rate
        sentences = self._piper.synthesize(words, SynthesisConfig(volume=0.9))
        chunks = [sentence.audio_float_array for sentence in sentences]
        pause_s = SENTENCE_PAUSE_S if words.endswith((".", "!", "?")) else 0
        chunks.append(np.zeros(int(pause_s * sample_rate), np.float32))
        cost = (time.perf_counter() - started) / max(len(words), len(WARM_UP))
        self.work_s_per_character = (cost + (self.work_s_per_character or cost)) / 2
        return Speech(np.concatenate(chunks), sample_rate)


def load_voices(voices: Voices, progress: Progress, threads: int | None = None) -> dict[str, Voice]:
    models = fetch_voices(voices, progress)
    progress("Loading the voices", None)
    return {name: Voice(name, path, threads or default_threads()) for name, path in models.items()}


def fetch_voices(voices: Voices, progress: Progress) -> dict[str, Path]:
    patterns = [glob.escape(file) + end for file in voices.files.values() for end in ("", ".json")]
    folder = fetch(voices.model, patterns, progress)
    return {name: folder / file for name, file in voices.files.items()}
