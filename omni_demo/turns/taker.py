"""Follow a microphone's stream, a window at a time, and say whose turn it is.

    quiet ─ a voice ─► Started ─► Paused ─► Ended
      │                  ▲  ▲        │
      │ over an answer   │  └ Resumed┘
      └─► Overlap ─ words┘
             └─► Backchannel

All is counted in the stream's own time, so a slow link or a busy machine changes no verdict.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import soxr

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.protocol import Engine
from omni_demo.errors import EngineError, OmniError
from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.turns.smart_turn import MISSING, smart_turn
from omni_demo.turns.voice_activity import WINDOW_MS, WINDOW_SAMPLES, VoiceActivity
from omni_demo.turns.words import has_words, is_unfinished

CHANGE_MS = 96  # of voice or of silence, before it counts: a click, or a stop in a word, is shorter
SILENCE_SHARE = 0.7  # of the threshold. In between, a voice goes on and so does a silence
JUDGED_MS = 192  # into a pause, as Smart Turn was trained
OVERLAP_GAP_MS = 256  # longer than that within "uh-huh"
SURELY_WORDS_MS = 1200  # of voice over an answer
KEPT_BACKCHANNEL_MS = 2000  # Whisper may make nothing of a word until it hears the next one too
KEPT_BACKCHANNELS = 3  # in a row
LONGEST_READ_MS = 10_000  # the transcript of a longer turn could hold its answer up
TRANSCRIPT_PATIENCE_S = 5
KEPT_PAUSE_MS = 448  # of one within a turn. After a longer one, Whisper may hear another language
LONGEST_TURN_MS = 60_000

log = logging.getLogger(__name__)

Transcribe = Callable[[Sound], Awaitable[str]]


class Patience(NamedTuple):
    """The silence that ends a turn, by how finished it seems."""

    finished_ms: int  # by its sound and by its words
    question_ms: int  # it does not sound so, but reads as a whole question
    unfinished_ms: int


PATIENCE = {
    "low": Patience(800, 3200, 6000),
    "medium": Patience(416, 1200, 3200),
    "auto": Patience(416, 1200, 3200),
    "high": Patience(192, 600, 1600),
}


@dataclass(frozen=True)
class BySilence:
    threshold: float = 0.5  # the chance of a voice, above which somebody is speaking
    prefix_padding_ms: int = 300  # kept from before that, for the first syllable
    silence_duration_ms: int = 500


@dataclass(frozen=True)
class BySpeech:
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


SILENCE_ALONE = BySilence(silence_duration_ms=700)


@dataclass(frozen=True, eq=False)
class Utterance:
    sound: Sound
    start_ms: int
    end_ms: int


@dataclass(frozen=True)
class Overlap:
    """A voice over an answer, not yet known to be words."""


@dataclass(frozen=True)
class Backchannel:
    """That was only a cough or "mm-hm", so the answer goes on. A voice soon after may join it."""


@dataclass(frozen=True)
class Started:
    """A turn has begun, so any answer stops."""

    start_ms: int
    words: str = ""  # if it took a transcript to tell them from a murmur


@dataclass(frozen=True)
class Paused:
    """This may be the whole turn, so its answer can start, unseen."""

    utterance: Utterance


@dataclass(frozen=True)
class Resumed:
    """It was not."""


@dataclass(frozen=True)
class Ended:
    utterance: Utterance


TurnEvent = Overlap | Backchannel | Started | Paused | Resumed | Ended


async def transcribed(engine: Engine, sound: Sound) -> str:
    asked = Conversation((Turn.question("", [sound]),))
    return (await Answer.of(engine.answer(asked, Settings(task="transcribe")))).text


class TurnTaker:
    @classmethod
    async def open(
        cls, rule: BySilence | BySpeech, sample_rate: int, transcribe: Transcribe, start_ms: int = 0
    ) -> Self:
        """`start_ms` is where in the stream the first sample lies. The first call loads models."""
        return await asyncio.to_thread(cls, rule, sample_rate, transcribe, start_ms)

    def __init__(
        self, rule: BySilence | BySpeech, sample_rate: int, transcribe: Transcribe, start_ms: int
    ) -> None:
        self.notice = ""
        self.now_ms = start_ms  # the end of the last window
        self.start_ms = start_ms  # of this turn, or of one that began now
        self._rule = rule if isinstance(rule, BySilence) else SILENCE_ALONE
        self._patience = Patience(*[self._rule.silence_duration_ms] * 3)
        self._judge = smart_turn() if isinstance(rule, BySpeech) else None
        if isinstance(rule, BySpeech) and self._judge:
            self._patience = PATIENCE[rule.eagerness]
        elif isinstance(rule, BySpeech):
            self.notice = MISSING
        self._transcribe: Transcribe | None = transcribe
        self._activity = VoiceActivity()
        self._resample: Callable[[Samples], Samples] = np.asarray
        if sample_rate != SAMPLE_RATE:
            stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality="LQ")
            self._resample = stream.resample_chunk
        self._pending: Samples = np.zeros(0, np.float32)
        self._reading: asyncio.Task[str | None] | None = None
        self._reset()

    def _reset(self) -> None:
        self._state: Literal["quiet", "overlap", "turn"] = "quiet"
        self._windows: list[Samples] = []
        self._backchannels: list[Utterance] = []  # the latest, which go before the windows
        self._speaking = False
        self._change_ms = 0  # for which the sound has disagreed with `_speaking`
        self._voice_ms = self._pause_ms = 0
        self._forget_pause()

    def _forget_pause(self) -> None:
        self._paused: Utterance | None = None
        self._sounds_finished: bool | None = None  # None until it has been judged
        if self._reading:
            self._reading.cancel()
        self._reading = None

    async def feed(self, samples: Samples, answering: bool) -> AsyncIterator[TurnEvent]:
        """`answering` says whether an answer was being made or heard at the time of `samples`."""
        self._pending = np.concatenate([self._pending, self._resample(samples)])
        while len(self._pending) >= WINDOW_SAMPLES:
            window, self._pending = np.split(self._pending, [WINDOW_SAMPLES])
            self._listen(window)
            if self._state == "quiet" and self._speaking:
                self._state = "overlap" if answering else "turn"
                yield Overlap() if answering else Started(self.start_ms)
            if self._state == "overlap" and (verdict := await self._follow_overlap()):
                yield verdict
            if self._state == "turn":
                async for event in self._follow_turn():
                    yield event
            await asyncio.sleep(0)  # minutes of sound may come at once

    def flush(self) -> Utterance | None:
        """End the turn here, if there is one."""
        utterance = None if self._state == "quiet" else self._paused or self._utterance()
        self._reset()
        return utterance

    def _listen(self, window: Samples) -> None:
        self.now_ms += WINDOW_MS
        self._windows.append(window)
        if self._state == "quiet":
            del self._windows[: -((self._rule.prefix_padding_ms + CHANGE_MS) // WINDOW_MS)]
            if (kept := self._backchannels) and self.now_ms - kept[-1].end_ms > KEPT_BACKCHANNEL_MS:
                kept.clear()
            self.start_ms = kept[0].start_ms if kept else self._windows_start_ms()
        elif self._judge and not self._speaking and self._pause_ms >= KEPT_PAUSE_MS:
            del self._windows[-KEPT_PAUSE_MS // 2 // WINDOW_MS]
        chance, threshold = self._activity.probability(window), self._rule.threshold
        disagrees = chance < SILENCE_SHARE * threshold if self._speaking else chance > threshold
        self._change_ms = self._change_ms + WINDOW_MS if disagrees else 0
        self._voice_ms += WINDOW_MS * self._speaking
        self._pause_ms += WINDOW_MS
        if self._change_ms >= CHANGE_MS:
            self._speaking, self._change_ms, self._pause_ms = not self._speaking, 0, CHANGE_MS

    def _windows_start_ms(self) -> int:
        return self.now_ms - WINDOW_MS * len(self._windows)

    def _has_paused(self, for_ms: int) -> bool:
        """Not while a voice may be starting again."""
        return not self._speaking and not self._change_ms and self._pause_ms >= for_ms

    async def _follow_overlap(self) -> Started | Backchannel | None:
        transcript = None
        if self._voice_ms < SURELY_WORDS_MS:
            if not self._has_paused(OVERLAP_GAP_MS):
                return None
            transcript = await self._transcript(self._utterance())
            if transcript is not None and not has_words(transcript):
                last = Utterance(_sound(self._windows), self._windows_start_ms(), self.now_ms)
                kept = [*self._backchannels, last][-KEPT_BACKCHANNELS:]
                self._reset()
                self._backchannels = kept
                return Backchannel()
        self._state = "turn"
        return Started(self.start_ms, transcript or "")

    async def _follow_turn(self) -> AsyncIterator[Paused | Resumed | Ended]:
        if self._speaking and self._paused:
            self._forget_pause()
            yield Resumed()
        elif not self._speaking and not self._paused:
            self._paused = self._utterance()
            yield Paused(self._paused)
        if self.now_ms - self.start_ms >= LONGEST_TURN_MS or await self._has_finished():
            utterance = self._paused or self._utterance()
            self._reset()
            yield Ended(utterance)

    async def _has_finished(self) -> bool:
        """The words count too: "What is the capital of" can sound like a whole question."""
        if self._has_paused(self._patience.unfinished_ms):
            return True
        if not (self._judge and self._paused and self._has_paused(JUDGED_MS)):
            return False
        if self._sounds_finished is None:
            samples = np.concatenate(self._windows)
            self._sounds_finished = (
                await asyncio.to_thread(self._judge.chance_of_end, samples) > 0.5
            )
        if not (self._sounds_finished or self._has_paused(self._patience.question_ms)):
            return False
        # Not awaited yet: most pauses end before their transcript is needed.
        self._reading = self._reading or asyncio.create_task(self._transcript(self._paused))
        if not self._has_paused(self._patience.finished_ms):
            return False
        words = await self._reading or ""
        is_question = words.endswith(("?", "\N{FULLWIDTH QUESTION MARK}"))
        return (self._sounds_finished or is_question) and not is_unfinished(words)

    async def _transcript(self, utterance: Utterance) -> str | None:
        """None if there is none to be had. Then the sound alone decides."""
        if self._transcribe and 1000 * utterance.sound.seconds <= LONGEST_READ_MS:
            try:
                async with asyncio.timeout(TRANSCRIPT_PATIENCE_S):
                    return await self._transcribe(utterance.sound)
            except (OmniError, TimeoutError) as error:
                log.warning("A turn was judged without its words: %r", error)
                if type(error) is EngineError:  # no Whisper: each turn would wait for that news
                    self._transcribe = None
        return None

    def _utterance(self) -> Utterance:
        kept = [each.sound.samples for each in self._backchannels]
        return Utterance(_sound([*kept, *self._windows]), self.start_ms, self.now_ms)


def _sound(pieces: list[Samples]) -> Sound:
    # In 16 bits, so that it is the same sound, to an engine's caches, after a WAV file.
    return Sound("voice.wav", (np.concatenate(pieces) * 32768).round().clip(-32768, 32767) / 32768)
