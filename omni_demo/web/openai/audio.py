"""Speech in OpenAI's terms: its voices' names, and its formats, all at 24 kHz."""

import io
from collections.abc import Sequence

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
CONTAINER_AND_CODEC = {
    "mp3": ("mp3", "libmp3lame"),
    "flac": ("flac", "flac"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
}


def voice_for(request: ChatRequest, voices: tuple[str, ...]) -> str | None:
    if not request.speaks:
        return None
    if not voices:
        message = 'This server answers in text alone. Leave "audio" out of modalities.'
        raise Refusal(400, message, "unsupported_parameter", "modalities")
    asked = request.audio.voice.id if request.audio and request.audio.voice else None
    return voice_named(asked, voices, "audio.voice")


def voice_named(asked: str | None, voices: tuple[str, ...], param: str) -> str | None:
    """By its own name, or by one of OpenAI's."""
    try:
        return choose_voice(asked, voices)
    except InputError as error:
        if (place := OPENAI_VOICES.get(str(asked).strip().casefold())) is None:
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
        container_name, codec = CONTAINER_AND_CODEC[audio_format]
        with av.open(file, "w", container_name) as container:
            stream = container.add_stream(codec, SAMPLE_RATE, layout="mono")
            assert isinstance(stream, av.AudioStream)
            frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
