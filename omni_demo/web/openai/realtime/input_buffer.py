"""The client's microphone: sound that waits for a commit, or is cut into turns as it comes."""

from collections.abc import AsyncIterator, Awaitable, Callable

import numpy as np

from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.media.limits import duration
from omni_demo.turns import BySilence, BySpeech, TurnEvent, TurnTaker
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.realtime.schema import Input, ServerVad
from omni_demo.web.openai.realtime.sound import SoundReader, as_sound

MAX_SECONDS = 600


class InputBuffer:
    def __init__(
        self, config: Input, limit_s: float, transcribe: Callable[[Sound], Awaitable[str]]
    ) -> None:
        self.notice = ""  # of how turns are found, where that is not as asked
        self._config = config
        self._limit_s = min(limit_s, MAX_SECONDS)
        self._transcribe = transcribe
        self._reader = SoundReader(config.format)
        self._taker: TurnTaker | None = None
        self._held = bytearray()  # samples that no taker has been given
        self._samples_read = 0

    @property
    def ms(self) -> int:
        """Of all the sound that the session was sent."""
        return 1000 * self._samples_read // SAMPLE_RATE

    async def configure(self, config: Input) -> None:
        """A turn that is under way is kept."""
        if config.format != self._config.format:
            self._reader = SoundReader(config.format)
        if _rule(config) != _rule(self._config):
            self._take_back()
        self._config = config
        await self._open_taker()

    async def append(self, encoded: str, answering: bool) -> AsyncIterator[TurnEvent]:
        samples = self._reader.read(encoded, "audio")
        if self._held_seconds(len(samples)) > self._limit_s:
            why = f"The buffer holds at most {duration(self._limit_s)} of sound."
            raise Refusal(413, why, "input_audio_buffer_full", "audio")
        self._hold(samples)
        await self._open_taker()
        if self._taker:
            async for event in self._taker.feed(self._release(), answering):
                yield event

    def commit(self) -> Sound:
        self._take_back()
        self._hold(self._reader.read("", "audio", last=True))
        sound = as_sound(np.frombuffer(bytes(self._held), np.float32), None)
        self._release()
        return sound

    def clear(self) -> None:
        self._hold(self._reader.read("", "audio", last=True))
        self._release()
        self._taker = None

    async def _open_taker(self) -> None:
        if (rule := _rule(self._config)) and not self._taker:
            start_ms = self.ms - int(1000 * self._held_seconds())
            self._taker = await TurnTaker.open(rule, SAMPLE_RATE, self._transcribe, start_ms)
        self.notice = self._taker.notice if self._taker else ""

    def _take_back(self) -> None:
        taker, self._taker = self._taker, None
        if taker and (utterance := taker.flush()):
            self._held[:0] = utterance.sound.samples.tobytes()

    def _hold(self, samples: Samples) -> None:
        self._held += samples.tobytes()
        self._samples_read += len(samples)

    def _release(self) -> Samples:
        held, self._held = self._held, bytearray()
        return np.frombuffer(held, np.float32)

    def _held_seconds(self, more_samples: int = 0) -> float:
        return (len(self._held) // 4 + more_samples) / SAMPLE_RATE


def _rule(config: Input) -> BySilence | BySpeech | None:
    if isinstance(asked := config.turn_detection, ServerVad):
        return BySilence(
            threshold=asked.threshold,
            prefix_padding_ms=asked.prefix_padding_ms,
            silence_duration_ms=asked.silence_duration_ms,
        )
    return BySpeech(eagerness=asked.eagerness) if asked else None
