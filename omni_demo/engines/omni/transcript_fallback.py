"""Text in place of sound that the thinker cannot use: too long for its context, or empty."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from omni_demo.conversation import Conversation, Event, Notice, Part, Turn, Working
from omni_demo.engines.admission import Request
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.hearing import hear_turn, sounds
from omni_demo.engines.speech.transcription import WhisperOnDemand
from omni_demo.engines.speech.vad import with_emptiness_told
from omni_demo.media import Clip, Media

Fits = Callable[[Turn], bool]


async def hearable(request: Request, fits: Fits, whisper: WhisperOnDemand) -> Conversation:
    """Emits news of the latest turn. The transcripts of earlier ones come from a cache."""

    def progress_alone(event: Event) -> None:
        if isinstance(event, Working):
            request.emit(event)

    conversation, notices = await asyncio.to_thread(with_emptiness_told, request.conversation)
    for notice in notices:
        request.emit(notice)
    turns = []
    for number, turn in enumerate(conversation.turns, start=1):
        is_latest = number == len(conversation.turns)
        if any(sounds(turn)) and not await asyncio.to_thread(fits, turn):
            steps = _transcribed(turn, fits, is_latest, whisper)
            emit = request.emit if is_latest else progress_alone
            with request.stopwatch.stage("listen"):
                turn = await whisper.worker.run(steps, emit)
        turns.append(turn)
    return Conversation(tuple(turns))


def _transcribed(turn: Turn, fits: Fits, is_latest: bool, whisper: WhisperOnDemand) -> Steps[Turn]:
    """Replace the longest sounds until the turn fits."""
    muted = turn
    for media, _ in sounds(turn):
        muted = _swapped(muted, media, "")
    # If it is too large even without sound, no transcript helps, and it is refused as it is.
    recordings = sorted(sounds(turn), key=lambda pair: pair[1].seconds) if fits(muted) else []
    while recordings and not fits(turn):
        media, sound = recordings.pop()
        yield Notice(f"{media.name}: too long for the model to hear, so Whisper transcribes it.")
        heard = yield from hear_turn(
            (yield from whisper.load()),
            Turn.question("", [media]),
            lambda text: fits(replace(muted, parts=(*muted.parts, text))),
            is_latest,
        )
        turn = _swapped(turn, media, f'(Transcript of the sound: "{heard[sound.digest].text}")\n')
    return turn


def _swapped(turn: Turn, media: Media, text: str) -> Turn:
    """The turn with `text` for the sound of `media`. A clip keeps its frames."""
    kept: list[Part] = [replace(media, soundtrack=None)] if isinstance(media, Clip) else []
    parts = (new for part in turn.parts for new in ([*kept, text] if part is media else [part]))
    return replace(turn, parts=tuple(parts))
