"""Leave out of a conversation what the server cannot take, and say so."""

from collections.abc import AsyncIterator
from dataclasses import replace

from omni_demo.conversation import Conversation, Notice, Part
from omni_demo.engines.fitting import fit
from omni_demo.engines.relay import in_thread
from omni_demo.media import Clip
from omni_demo.profiles.schema import RemoteProfile

# Only the server can count tokens. These set no limit: they say how much each try leaves out.
CHARACTERS_PER_FILE = 2000
SHARE_KEPT = 0.6


def within_skills(
    conversation: Conversation, profile: RemoteProfile
) -> tuple[Conversation, list[Notice]]:
    """A video loses its sound for a model that cannot hear, and its frames for a blind one."""
    hears = bool(profile.skills & {"speech", "sounds"})

    def usable(part: Part) -> Part:
        if not isinstance(part, Clip) or not part.soundtrack or (hears and profile.sees):
            return part
        return replace(part, soundtrack=None) if profile.sees else part.soundtrack

    lost = "sound" if profile.sees else "pictures"
    notices = [
        Notice(f"{media.name}: its {lost} cannot be used by this model.")
        for media in conversation.turns[-1].media
        if usable(media) is not media
    ]
    turns = (replace(turn, parts=tuple(map(usable, turn.parts))) for turn in conversation.turns)
    return Conversation(tuple(turns)), notices


async def ever_shorter(
    conversation: Conversation,
) -> AsyncIterator[tuple[Conversation, list[Notice]]]:
    """The conversation, then with less and less of its past, down to its latest turn."""
    latest = _size(Conversation(conversation.turns[-1:]))
    shorter = conversation
    yield shorter, []
    while past := _size(shorter) - latest:
        steps = fit(conversation, _size, latest + int(past * SHARE_KEPT))
        shorter, notices = await in_thread(steps, lambda event: None)
        yield shorter, notices


def _size(conversation: Conversation) -> int:
    return sum(
        len(turn.text) + len(turn.media) * CHARACTERS_PER_FILE for turn in conversation.turns
    )
