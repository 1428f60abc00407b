"""What goes into an engine (turns and settings) and what comes out (events, and their Answer)."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from omni_demo.media import SAMPLE_RATE, Media, Samples

Part = str | Media
# What to do with the last turn. It is one recording to transcribe, or to translate into English,
# and it is text alone to say.
Task = Literal["answer", "transcribe", "translate", "say"]


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]

    @classmethod
    def question(cls, text: str, media: Iterable[Media] = ()) -> "Turn":
        """Files first, then the words about them: the order that the models were trained on."""
        return cls("user", (*media, text) if text.strip() else tuple(media))

    @classmethod
    def reply(cls, text: str) -> "Turn":
        return cls("assistant", (text,))

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(part for part in self.parts if not isinstance(part, str))

    @property
    def notices(self) -> list[str]:
        """What was left out or shortened as its files were read."""
        return [notice for media in self.media for notice in media.notices]


@dataclass(frozen=True)
class Conversation:
    turns: tuple[Turn, ...] = ()

    def then(self, turn: Turn) -> "Conversation":
        return Conversation((*self.turns, turn))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Choices for one answer. None stands for the profile's default."""

    task: Task = "answer"
    voice: str | None = None
    speak: bool = True
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None  # None draws anew each time
    persona: str = ""
    language: str | None = None  # of a recording to transcribe, in ISO 639. None detects it
    hear_videos: bool = True
    trace: bool = False


@dataclass(frozen=True)
class Text:
    """The next piece of the written answer."""

    text: str


@dataclass(frozen=True, eq=False)
class Speech:
    """The next piece of the spoken answer."""

    samples: Samples
    sample_rate: int
    speed: float | None = None  # seconds of speech now made in a second, where that is measured
    text_end: int | None = None  # characters of the written answer said by its end, where known

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate


@dataclass(frozen=True)
class Heard:
    """The words in one recording or soundtrack of the latest turn."""

    name: str
    text: str


@dataclass(frozen=True)
class Segment:
    """A sentence of a transcription, or part of a long one, and when it was said."""

    text: str
    start_s: float
    end_s: float
    language: str | None = None  # that was spoken, where the model tells


@dataclass(frozen=True)
class Notice:
    """Something was left out, shortened or done otherwise than asked."""

    text: str


@dataclass(frozen=True)
class Working:
    """How far a slow step before the answer has come."""

    step: str
    share: float


@dataclass(frozen=True, eq=False)
class Trace:
    """What one stage chose. Sent before Done when Settings.trace asks for it."""

    stage: str
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    rows: np.ndarray | None = None  # one for each token: what the stage handed to the next


@dataclass(frozen=True)
class Span:
    stage: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Gaps:
    """The pauses in an answer's playback, made by speech that came too late."""

    count: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Seconds from the question. None where the thing never happened."""

    first_text_s: float | None
    first_sound_s: float | None
    text_done_s: float | None
    total_s: float
    spans: tuple[Span, ...]
    playback_wait_s: float = 0.0  # from the first sound until the page plays it
    gaps: Gaps = Gaps()


@dataclass(frozen=True, kw_only=True)
class Done:
    """The last event of an answer that was not cancelled."""

    timings: Timings
    given: Conversation  # what the model was shown, after anything was dropped to fit
    prompt_tokens: int
    reply_tokens: int
    finish: Literal["stop", "length"]
    # By digest: the width and height at which the model read a picture, or a clip's frames.
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    def cut_notice(self, max_tokens: int, how_to_raise: str) -> str:
        """What a front end says of an answer that ended at its length."""
        if 0 < self.reply_tokens < max_tokens:  # by the context, so allowing more would not help
            return f"The answer was cut at the model's length limit, {self.reply_tokens:,} tokens."
        return f"The answer was cut at its length limit, {max_tokens:,} tokens. {how_to_raise}"


Event = Text | Speech | Heard | Segment | Notice | Working | Trace | Done


@dataclass
class Answer:
    """The events of one answer so far, added up."""

    text: str = ""
    speech: list[Speech] = field(default_factory=list)
    heard: list[Heard] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    done: Done | None = None  # None while it runs, and for good if it was stopped

    def add(self, event: Event) -> None:
        match event:
            case Text(text):
                self.text += text
            case Speech():
                self.speech.append(event)
            case Heard():
                self.heard.append(event)
            case Segment():
                self.segments.append(event)
            case Notice(text):
                self.notices.append(text)
            case Trace():
                self.traces.append(event)
            case Done():
                self.done = event

    @classmethod
    async def of(cls, events: AsyncGenerator[Event, None]) -> "Answer":
        answer = cls()
        async with aclosing(events):
            async for event in events:
                answer.add(event)
        return answer

    @property
    def speech_seconds(self) -> float:
        return sum(piece.seconds for piece in self.speech)

    def save_speech(self, path: Path) -> None:
        from omni_demo.media import write_wav  # an engine needs no library of sound files

        sample_rate = self.speech[0].sample_rate if self.speech else SAMPLE_RATE
        write_wav(path, [piece.samples for piece in self.speech], sample_rate)
