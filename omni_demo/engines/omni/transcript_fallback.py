"""Text in place of sound that the thinker cannot use: too long for its context, or empty."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

from omni_demo.conversation import Conversation, Event, Notice, Part, Turn, Working
from omni_demo.engines.admission import Request
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.speech.hearing import Transcriber, hear_turn, sounds
from omni_demo.engines.speech.vad import with_emptiness_told
from omni_demo.media import Clip, Media

Fits = Callable[[Turn], bool]
Steps = Generator[Event | Turn | None, None, None]


class TranscriptFallback:
    def __init__(self, source: str) -> None:
        self._source = source
        # Whisper serves one at a time. Requests take turns, a passage each, and can be cancelled
        # between two.
        self._thread = ThreadPoolExecutor(1, "transcriber")

    async def apply(self, request: Request, fits: Fits) -> Conversation:
        """Emits news of the latest turn. The transcripts of earlier ones come from a cache."""
        conversation, notices = await asyncio.to_thread(with_emptiness_told, request.conversation)
        for notice in notices:
            request.emit(notice)
        turns = []
        for number, turn in enumerate(conversation.turns, start=1):
            is_latest = number == len(conversation.turns)
            if any(sounds(turn)) and not await asyncio.to_thread(fits, turn):
                steps = self._transcribed(turn, fits, is_latest)
                with request.stopwatch.stage("listen"):
                    while not isinstance(step := await self._next(steps), Turn):
                        if step and (is_latest or isinstance(step, Working)):
                            request.emit(step)
                turn = step
            turns.append(turn)
        return Conversation(tuple(turns))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    @cached_property
    def _transcriber(self) -> Transcriber:
        from omni_demo.engines.speech.transcriber import WhisperTranscriber  # few ever need it

        return WhisperTranscriber(self._source, no_progress)

    async def _next(self, steps: Steps) -> Event | Turn | None:
        return await asyncio.wrap_future(self._thread.submit(next, steps))

    def _transcribed(self, turn: Turn, fits: Fits, is_latest: bool) -> Steps:
        """Replace the longest sounds until the turn fits. The last thing yielded is the turn."""
        muted = turn
        for media, _ in sounds(turn):
            muted = _swapped(muted, media, "")
        # If it is too large even without sound, no transcript helps, and it is refused as it is.
        recordings = sorted(sounds(turn), key=lambda pair: pair[1].seconds) if fits(muted) else []
        while recordings and not fits(turn):
            media, sound = recordings.pop()
            yield Notice(
                f"{media.name}: too long for the model to hear, so Whisper transcribes it."
            )
            if "_transcriber" not in vars(self):
                yield Working("Loading Whisper, after a download if this is its first use", 0)
            heard = yield from hear_turn(
                self._transcriber,
                Turn.question("", [media]),
                lambda text: fits(replace(muted, parts=(*muted.parts, text))),
                is_latest,
            )
            turn = _swapped(
                turn, media, f'(Transcript of the sound: "{heard[sound.digest].text}")\n'
            )
        yield turn


def _swapped(turn: Turn, media: Media, text: str) -> Turn:
    """The turn with `text` for the sound of `media`. A clip keeps its frames."""
    kept: list[Part] = [replace(media, soundtrack=None)] if isinstance(media, Clip) else []
    parts = (new for part in turn.parts for new in ([*kept, text] if part is media else [part]))
    return replace(turn, parts=tuple(parts))
