"""Sound as events carry it: base64 of 16-bit samples at 24 kHz, or of G.711 at 8 kHz."""

import base64
import io

import numpy as np
import soundfile
import soxr

from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.realtime.schema import G711, Pcm

SUBTYPES = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
SHORTEST_MS = 100
NO_SAMPLES: Samples = np.empty(0, np.float32)


class SoundReader:
    """A stream in the client's format becomes samples at SAMPLE_RATE."""

    def __init__(self, audio_format: Pcm | G711) -> None:
        self._format = audio_format
        self._resampler = soxr.ResampleStream(audio_format.rate, SAMPLE_RATE, 1)
        self._half_sample = b""

    def read(self, encoded: str, param: str, last: bool = False) -> Samples:
        """The resampler holds a few milliseconds back, until the `last` piece."""
        try:
            data = self._half_sample + base64.b64decode(encoded, validate=True)
        except ValueError as error:
            raise Refusal(400, f"{param}: this is not base64.", "invalid_base64", param) from error
        odd = isinstance(self._format, Pcm) and len(data) % 2
        self._half_sample = data[-1:] if odd else b""
        raw = _raw(self._format)
        samples, _ = soundfile.read(io.BytesIO(data), dtype="float32", channels=1, **raw)
        samples = self._resampler.resample_chunk(samples, last)
        if last:
            self._resampler.clear()
            self._half_sample = b""
        return samples.clip(-1, 1)


class SoundWriter:
    """A stream of samples in the client's format. Resampled apart, its pieces would click."""

    def __init__(self, audio_format: Pcm | G711, sample_rate: int) -> None:
        self._format = audio_format
        self._resampler = soxr.ResampleStream(sample_rate, audio_format.rate, 1)

    def write(self, samples: Samples, last: bool = False) -> str:
        samples = self._resampler.resample_chunk(samples, last).clip(-1, 1)
        soundfile.write(file := io.BytesIO(), samples, **_raw(self._format))
        return base64.b64encode(file.getvalue()).decode()


def as_sound(samples: Samples, param: str | None) -> Sound:
    if (ms := 1000 * len(samples) // SAMPLE_RATE) < SHORTEST_MS:
        why = f"There are {ms} ms of sound, and a message needs at least {SHORTEST_MS}."
        raise Refusal(400, why, "input_audio_buffer_commit_empty", param)
    return Sound("speech", samples)


def _raw(audio_format: Pcm | G711) -> dict[str, object]:
    subtype = SUBTYPES[audio_format.type]
    return {
        "format": "RAW",
        "subtype": subtype,
        "endian": "LITTLE",
        "samplerate": audio_format.rate,
    }
