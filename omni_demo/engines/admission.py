"""What every engine does before it answers: check the request, and find it a place."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from omni_demo.conversation import Conversation, Part, Settings, Turn
from omni_demo.errors import BusyError, InputError
from omni_demo.media import Clip, Limits, Media, Sound
from omni_demo.profiles.schema import CommonProfile


def check_size(text: str, files: int, limits: Limits) -> None:
    """Front ends call this before they decode anything, so that a refusal is quick."""
    if files > limits.files_per_turn:
        raise InputError(f"{files} files in one message: the limit is {limits.files_per_turn}.")
    if len(text) > limits.characters_per_turn:
        raise InputError(
            f"The message has {len(text):,} characters: "
            f"the limit is {limits.characters_per_turn:,}."
        )


def check_request(conversation: Conversation, settings: Settings, limits: Limits) -> None:
    turn = conversation.turns[-1] if conversation.turns else Turn.question("")
    if turn.role != "user":
        raise InputError("The conversation must end with the user's turn.")
    if not turn.media and not turn.text.strip():
        raise InputError("The message is empty: type a question, or attach a file.")
    check_size(turn.text, len(turn.media), limits)
    if settings.max_tokens is not None and settings.max_tokens < 1:
        raise InputError(f"The length must be at least 1 token, not {settings.max_tokens}.")
    if settings.temperature is not None and not (
        math.isfinite(settings.temperature) and 0 <= settings.temperature <= 2
    ):
        raise InputError(f"The temperature must be from 0 to 2, not {settings.temperature}.")


def check_kind(media: Media, profile: CommonProfile) -> None:
    """A model that cannot see still hears a video's soundtrack."""
    if profile.sees or isinstance(media, Sound) or (isinstance(media, Clip) and media.soundtrack):
        return
    kind = "a video with no sound" if isinstance(media, Clip) else "a picture"
    raise InputError(
        f"{media.name}: this is {kind}, and {profile.title} takes only sound and text."
    )


def choose_voice(asked: str | None, voices: tuple[str, ...]) -> str | None:
    """None where the engine answers in text alone."""
    if not voices:
        return None
    if asked is None:
        return voices[0]
    for voice in voices:
        if voice.casefold() == asked.strip().casefold():
            return voice
    raise InputError(f"There is no voice {asked!r}: choose from {', '.join(voices)}.")


def as_heard(conversation: Conversation, settings: Settings) -> Conversation:
    """The conversation without its videos' soundtracks, if the settings leave those out."""
    if settings.hear_videos:
        return conversation

    def muted(part: Part) -> Part:
        return replace(part, soundtrack=None) if isinstance(part, Clip) else part

    return Conversation(
        tuple(replace(turn, parts=tuple(map(muted, turn.parts))) for turn in conversation.turns)
    )


class Places:
    """So many answers run at once, so many more wait in order, and the rest are refused."""

    def __init__(self, running: int, waiting: int) -> None:
        self._running = asyncio.Semaphore(running)
        self._capacity = running + waiting
        self.taken = 0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self.taken >= self._capacity:
            raise BusyError("Too many people are waiting for an answer. Try again in a moment.")
        self.taken += 1
        try:
            async with self._running:
                yield
        finally:
            self.taken -= 1
