"""A server's responses, and the events that they stand for. Other keys are passed over."""

import base64
import io
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import soundfile
from pydantic import Base64Bytes, BaseModel, Field, field_validator

from omni_demo.conversation import Event, Heard, Notice, Speech, Text, Working
from omni_demo.errors import EngineError

PCM_RATE = 24_000
NOT_AN_API = "The model's server does not answer as OpenAI's API does. Check the profile's url."
BROKEN = "The connection to the model's server broke before the answer was finished. Try again."


class Model(BaseModel):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    voices: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.owned_by == "omni-demo"


class Models(BaseModel):
    data: list[Model] = Field(min_length=1)


class VoiceList(BaseModel):
    voices: list[object]


class Problem(BaseModel):
    message: str
    type: str | None = None


class Failure(BaseModel):
    error: Problem


class Audio(BaseModel):
    transcript: str | None = None
    data: Base64Bytes | None = None

    @field_validator("data")
    @classmethod
    def _whole_samples(cls, pcm: bytes | None) -> bytes | None:
        if pcm and len(pcm) % 2:
            raise ValueError("not 16-bit samples")
        return pcm


class Remarks(BaseModel):
    """What our own server adds to an answer."""

    notices: list[str] = []
    heard: list[Heard] = []

    def events(self) -> list[Event]:
        return [*self.heard, *map(Notice, self.notices)]


class Delta(Remarks):
    content: str | None = None
    refusal: str | None = None
    audio: Audio | None = None


class Choice(BaseModel):
    delta: Delta = Delta()
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Chunk(BaseModel):
    choices: list[Choice] = []
    modality: str | None = None  # vLLM-Omni's
    progress: Working | None = None
    speech_speed: float | None = None
    preview: Remarks = Remarks()  # as they happen: the last delta repeats them all
    usage: Usage | None = None
    error: Problem | None = None


class SpeechChunk(Chunk):
    """An event of our own server's /v1/audio/speech."""

    type: str = ""
    audio: Base64Bytes = b""
    notices: list[str] = []


class StreamReader:
    """Turns the chunks of one answer into events, and keeps how it ended."""

    def __init__(self, known_notices: Iterable[str]) -> None:
        self.usage = Usage()
        self._known = [Notice(text) for text in known_notices]
        self._previewed: list[Event] = []
        self._reasons: set[str] = set()  # vLLM-Omni may give one for each modality
        self._has_audio_chunks = False

    def read(self, chunk: Chunk) -> Iterator[Event]:
        self.usage = chunk.usage or self.usage
        if chunk.progress:
            yield chunk.progress
        remarks = chunk.preview.events()
        self._previewed += remarks
        for choice in chunk.choices:
            remarks += [each for each in choice.delta.events() if each not in self._previewed]
            if choice.finish_reason:
                self._reasons.add(choice.finish_reason)
        yield from (remark for remark in remarks if remark not in self._known)
        for choice in chunk.choices:
            if chunk.modality == "audio":
                self._has_audio_chunks = True
                yield from _wav_speech(choice.delta.content)
            else:
                yield from _text_and_speech(choice.delta, chunk.speech_speed)

    def finish(self, max_tokens: int, context_tokens: int | None) -> Literal["stop", "length"]:
        if not self._reasons:
            raise EngineError(BROKEN)
        if others := self._reasons - {"stop", "length"}:
            raise EngineError(f"The model's server ended the answer early ({min(others)[:40]!r}).")
        if context_tokens:
            max_tokens = min(max_tokens, context_tokens - self.usage.prompt_tokens)
        # Newer vLLM-Omni gives only the speech's reason, so a cut text shows only in its count.
        is_cut = self._has_audio_chunks and self.usage.completion_tokens >= max_tokens
        return "length" if is_cut or "length" in self._reasons else "stop"


def _text_and_speech(delta: Delta, speed: float | None) -> Iterator[Text | Speech]:
    audio = delta.audio or Audio()
    yield from (Text(text) for text in (delta.content, delta.refusal, audio.transcript) if text)
    if audio.data:
        yield pcm_speech(audio.data, speed)


def pcm_speech(pcm: bytes, speed: float | None = None) -> Speech:
    return Speech((np.frombuffer(pcm, "<i2") / 32768).astype(np.float32), PCM_RATE, speed)


def _wav_speech(content: str | None) -> Iterator[Speech]:
    """vLLM-Omni sends each piece of speech as a whole WAV file in base64, where text would be."""
    if not content:
        return
    try:
        file = io.BytesIO(base64.b64decode(content))
        samples, sample_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (ValueError, soundfile.SoundFileError) as error:
        raise EngineError("The model's server sent speech that cannot be read as WAV.") from error
    if len(samples):
        yield Speech(samples.mean(axis=1), sample_rate)
