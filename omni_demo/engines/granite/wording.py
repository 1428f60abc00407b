"""What Granite is told in each pass, and which requests its adapter serves by translating."""

import re
from collections.abc import Mapping
from dataclasses import replace

from omni_demo.conversation import Conversation, Notice, Part, Turn
from omni_demo.engines.speech.language import ENGLISH
from omni_demo.media import Clip, Document, Media, Sound

Message = tuple[str, str]  # a role, and its text

# The model card's, to the letter: given wording that it does not know, the adapter echoes it.
LISTENING_SYSTEM = (
    "Knowledge Cutoff Date: April 2024.\nToday's Date: April 9, 2025.\n"
    "You are Granite, developed by IBM. You are a helpful AI assistant"
)
TRANSCRIBE = "can you transcribe the speech into a written format?"
TRANSLATE = "translate the speech to {language}"
WRITING_SYSTEM = (
    "Knowledge Cutoff Date: April 2024.\n"
    "You are Granite, developed by IBM. You are a helpful AI assistant."
)
TRANSLATION_REQUEST = re.compile(
    r"((can|could|would|will) you )?translate"
    r"( (this|that|it|these|them|the|my))?( (recording|audio|speech|clip|video|message|file)s?)?"
    r" (in)?to (?P<language>"
    r"english|french|german|spanish|portuguese|italian|japanese|chinese|mandarin)"
)


def only_sound(conversation: Conversation) -> tuple[Conversation, list[Notice]]:
    """Each video becomes its soundtrack. What has none is left out."""

    def audible(part: Part) -> Part:
        if isinstance(part, str | Sound | Document):
            return part
        if isinstance(part, Clip) and part.soundtrack:
            return replace(part.soundtrack, name=part.name)
        notices.append(Notice(f"{part.name}: left out, as the model takes only sound and text."))
        return "(A picture or video was here.)"

    notices = [
        Notice(f"{media.name}: the model hears its sound, but does not see its pictures.")
        for media in conversation.turns[-1].media
        if isinstance(media, Clip) and media.soundtrack
    ]
    turns = [replace(turn, parts=tuple(map(audible, turn.parts))) for turn in conversation.turns]
    return Conversation(tuple(turns)), notices


def translating(turn: Turn, persona: str, words: Mapping[str, str]) -> str | None:
    """The adapter's instruction, if all that is asked for is a translation that it has learnt.

    `words` holds each recording's transcript, by its digest.
    """
    if any(isinstance(media, Document) for media in turn.media):
        return None
    transcripts = [text for media in turn.media if (text := words[media.digest])]
    typed = [word for word in re.findall(r"\w+", turn.text.casefold()) if word != "please"]
    request = TRANSLATION_REQUEST.fullmatch(" ".join(typed))
    if not request or not transcripts or persona.strip():
        return None
    language = request["language"].title()
    if language != ENGLISH.name and any(map(ENGLISH.is_foreign, transcripts)):
        return None  # it learnt only into English and out of it
    return TRANSLATE.format(language=language)


def messages(conversation: Conversation, persona: str, words: Mapping[str, str]) -> list[Message]:
    """The second pass's chat. `words` holds each recording's transcript, by its digest."""
    system = f"{WRITING_SYSTEM}\n{persona.strip()}".strip()
    return [("system", system), *((turn.role, _worded(turn, words)) for turn in conversation.turns)]


def _worded(turn: Turn, words: Mapping[str, str]) -> str:
    recordings = [media for media in turn.media if not isinstance(media, Document)]

    def quoted(media: Media) -> str:
        if isinstance(media, Document):
            return media.quoted.strip()
        number = recordings.index(media) + 1
        recording = f"Recording {number}" if len(recordings) > 1 else "The recording"
        if not (heard := words[media.digest]):
            return f"{recording} holds no speech."
        # With nothing typed, the recording is the question itself.
        return f'{recording} says: "{heard}"' if turn.text.strip() else heard

    return "\n\n".join(part if isinstance(part, str) else quoted(part) for part in turn.parts)
