"""Telling a plain request to translate a recording, which the adapter serves, from any other."""

import re
from collections.abc import Mapping

from omni_demo.conversation import Turn
from omni_demo.engines.speech.language import ENGLISH

REQUEST = re.compile(
    r"((can|could|would|will) you )?translate"
    r"( (this|that|it|these|them|the|my))?( (recording|audio|speech|clip|video|message|file)s?)?"
    r" (in)?to (?P<language>"
    r"english|french|german|spanish|portuguese|italian|japanese|chinese|mandarin)"
)


def translating(turn: Turn, persona: str, words: Mapping[str, str]) -> str | None:
    """The adapter's instruction, if all that is asked for is a translation that it has learnt.

    `words` holds each recording's transcript, by its digest.
    """
    transcripts = [text for media in turn.media if (text := words[media.digest])]
    typed = [word for word in re.findall(r"\w+", turn.text.casefold()) if word != "please"]
    request = REQUEST.fullmatch(" ".join(typed))
    if not request or not transcripts or persona.strip():
        return None
    language = request["language"].title()
    if language != ENGLISH.name and any(map(ENGLISH.is_foreign, transcripts)):
        return None  # it learnt only into English and out of it
    return f"translate the speech to {language}"
