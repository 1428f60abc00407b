"""What we read of a server's responses. Other keys are passed over."""

import numpy as np
from pydantic import Base64Bytes, BaseModel, Field, field_validator

from omni_demo.conversation import Event, Heard, Notice, Speech, Text, Working

PCM_RATE = 24_000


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


class Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    audio: Audio | None = None
    notices: list[str] = []
    heard: list[Heard] = []

    def events(self) -> list[Event]:
        audio = self.audio or Audio()
        texts = (self.content, self.refusal, audio.transcript)
        events: list[Event] = [*self.heard, *map(Notice, self.notices)]
        events += [Text(text) for text in texts if text]
        if audio.data:
            samples = (np.frombuffer(audio.data, "<i2") / 32768).astype(np.float32)
            events.append(Speech(samples, PCM_RATE))
        return events


class Choice(BaseModel):
    delta: Delta = Delta()
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Chunk(BaseModel):
    choices: list[Choice] = []
    progress: Working | None = None
    usage: Usage | None = None
    error: Problem | None = None
