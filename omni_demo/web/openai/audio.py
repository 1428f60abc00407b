"""Speech in OpenAI's terms: its voices' names, and its formats, all at 24 kHz."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple

import av
import numpy as np
import soxr

from omni_demo.conversation import Speech
from omni_demo.engines.admission import choose_voice
from omni_demo.errors import InputError
from omni_demo.media import Samples, write_wav
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.schema import AudioFormat, ChatRequest
from omni_demo.web.pcm import pcm16

SAMPLE_RATE = 24_000
# Which of our voices stands in for each of OpenAI's. The built-in profiles have a woman's first.
OPENAI_VOICES = {
    **dict.fromkeys(("alloy", "coral", "marin", "nova", "sage", "shimmer"), 0),
    **dict.fromkeys(("ash", "ballad", "cedar", "echo", "fable", "onyx", "verse"), 1),
}
QWEN_VOICES = {"cherry": 0, "chelsie": 0, "serena": 0, "ethan": 1}  # those in its sample code


class Format(NamedTuple):
    container: str
    codec: str
    media_type: str


FORMATS = {
    "mp3": Format("mp3", "libmp3lame", "audio/mpeg"),
    "flac": Format("flac", "flac", "audio/flac"),
    "opus": Format("ogg", "libopus", "audio/ogg"),
    "aac": Format("adts", "aac", "audio/aac"),
    "wav": Format("wav", "pcm_s16le", "audio/wav"),
    "pcm": Format("s16le", "pcm_s16le", "audio/pcm"),
}
# Hold nothing back, and write no tags: many clients take a WAV header to be 44 bytes.
STREAMING = {"flush_packets": "1", "fflags": "+bitexact"}
OGG_STREAMING = STREAMING | {"page_duration": "20000"}  # microseconds


def voice_for(request: ChatRequest, voices: tuple[str, ...]) -> str | None:
    if not request.speaks:
        return None
    if not voices:
        message = 'This server answers in text alone. Leave "audio" out of modalities.'
        raise Refusal(400, message, "unsupported_parameter", "modalities")
    asked = request.audio.voice.id if request.audio and request.audio.voice else None
    return voice_named(asked, voices, "audio.voice")


def voice_named(asked: str | None, voices: tuple[str, ...], param: str) -> str | None:
    """By its own name, or by one of OpenAI's or Qwen's."""
    try:
        return choose_voice(asked, voices)
    except InputError as error:
        if (place := (OPENAI_VOICES | QWEN_VOICES).get(str(asked).strip().casefold())) is None:
            raise Refusal(400, str(error), param=param) from error
        return voices[place % len(voices)]


class Resampler:
    """One answer's speech at SAMPLE_RATE. Resampled apart, its pieces would click at the joins.

    Each piece holds a multiple of three samples, whose base64 has no padding: OpenAI's stream
    helpers join the pieces as text.
    """

    def __init__(self) -> None:
        self._stream: soxr.ResampleStream | None = None
        self._held = np.empty(0, np.float32)

    def add(self, speech: Speech) -> Samples:
        self._stream = self._stream or soxr.ResampleStream(speech.sample_rate, SAMPLE_RATE, 1)
        samples = np.concatenate([self._held, self._stream.resample_chunk(speech.samples)])
        ready, self._held = np.split(samples, [len(samples) // 3 * 3])
        return ready

    def finish(self) -> Samples:
        if self._stream is None:
            return self._held
        tail = self._stream.resample_chunk(np.empty(0, np.float32), last=True)
        return np.concatenate([self._held, tail])


def encode(chunks: Sequence[Samples], audio_format: AudioFormat) -> bytes:
    """Blocks, but for pcm16."""
    samples = np.concatenate(chunks).clip(-1, 1)
    if audio_format == "pcm16":
        return pcm16(samples)
    file = io.BytesIO()
    if audio_format == "wav":
        write_wav(file, [samples], SAMPLE_RATE)
    elif len(samples):
        container_name, codec, _ = FORMATS[audio_format]
        with av.open(file, "w", container_name) as container:
            stream = container.add_stream(codec, SAMPLE_RATE, layout="mono")
            assert isinstance(stream, av.AudioStream)
            frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


class StreamEncoder:
    """One file at SAMPLE_RATE, a piece at a time. Blocks. `speed` leaves the pitch as it is."""

    def __init__(self, audio_format: str, sample_rate: int, speed: float) -> None:
        container_name, codec, _ = FORMATS[audio_format]
        self._file = io.BytesIO()
        # libsndfile cannot read a FLAC whose header lacks its length, so that one comes whole.
        self._is_held = audio_format == "flac"
        # With no `seek`, a muxer never goes back to what has been sent.
        target: Any = self._file if self._is_held else SimpleNamespace(write=self._file.write)
        options = OGG_STREAMING if container_name == "ogg" else STREAMING
        self._container = av.open(target, "w", container_name, options)
        stream = self._container.add_stream(codec, SAMPLE_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        self._stream, self._sample_rate, self._samples_added = stream, sample_rate, 0
        self._filters = graph = av.filter.Graph()
        halves = [] if speed == 1 else [str(math.sqrt(speed))] * 2  # one takes only 0.5 to 2 well
        graph.link_nodes(
            graph.add_abuffer(None, sample_rate, "flt", "mono", time_base=Fraction(1, sample_rate)),
            *(graph.add("atempo", half) for half in halves),
            graph.add("abuffersink"),
        ).configure()

    def add(self, samples: Samples) -> bytes:
        frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1)[np.newaxis], "flt", "mono")
        frame.sample_rate, frame.pts = self._sample_rate, self._samples_added
        self._samples_added += len(samples)
        self._encode(frame)
        return b"" if self._is_held else self._take()

    def finish(self) -> bytes:
        self._encode(None)
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._take()

    def _take(self) -> bytes:
        unsent = self._file.getvalue()
        self._file.seek(self._file.truncate(0))
        return unsent

    def _encode(self, frame: av.AudioFrame | None) -> None:
        self._filters.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # how a graph says that it has no more
            while isinstance(filtered := self._filters.pull(), av.AudioFrame):
                self._container.mux(self._stream.encode(filtered))
