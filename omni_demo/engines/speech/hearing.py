"""Turn a conversation's recordings and soundtracks into text, and say what was heard."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Protocol

from omni_demo.conversation import Conversation, Event, Heard, Notice, Turn, Working
from omni_demo.engines.speech.vad import WINDOW, is_audible
from omni_demo.errors import TooLongError
from omni_demo.media import Clip, Media, Sound

NOTHING_ASKED = "I could not hear any words. Please try again, or type your question."


@dataclass(frozen=True)
class Transcript:
    text: str = ""  # as it was spoken, in any language. Empty where nobody speaks
    languages: frozenset[str] = frozenset()
    unclear: bool = False  # some sound was like a voice, but not all of it could be made out
    english: str = ""  # all of `text` in English. Empty where that would only be a guess
    audible: bool = True  # false for a recording of silence

    @property
    def is_translated(self) -> bool:
        """Whether `english` is a translation, since some of the speech is in another language."""
        return bool(self.languages - {"en"})

    @property
    def wordless(self) -> str:
        """All that can be said of a recording with no words."""
        if not self.audible:
            return "The recording is silent."
        return "I hear a sound but no words that I can make out, and I cannot name sounds."

    def then(self, more: "Transcript") -> "Transcript":
        is_whole = all(part.english for part in (self, more) if part.text)
        return Transcript(
            f"{self.text} {more.text}".strip(),
            self.languages | more.languages,
            self.unclear or more.unclear,
            f"{self.english} {more.english}".strip() if is_whole else "",
        )


class Transcriber(Protocol):
    """Speech to text, a passage at a time, with a cache: see `WhisperTranscriber`."""

    def has_heard(self, sound: Sound) -> bool: ...

    def passages(self, sound: Sound) -> Iterator[tuple[Transcript, float]]: ...


def hear(
    transcriber: Transcriber, conversation: Conversation, fits: Callable[[str], bool]
) -> Generator[Event | None, None, dict[str, Transcript]]:
    """Each sound's transcript, by its digest. `fits` says whether the model could read a text."""
    transcripts: dict[str, Transcript] = {}
    every_sound = [sound for turn in conversation.turns for _, sound in sounds(turn)]
    backlog = sum(len(sound.samples) for sound in every_sound if not transcriber.has_heard(sound))
    for number, turn in enumerate(conversation.turns, start=1):
        is_latest = number == len(conversation.turns)
        transcripts |= yield from hear_turn(transcriber, turn, fits, is_latest, backlog)
    return transcripts


def hear_turn(
    transcriber: Transcriber,
    turn: Turn,
    fits: Callable[[str], bool],
    is_latest: bool,
    backlog: int = 0,
) -> Generator[Event | None, None, dict[str, Transcript]]:
    """Only the latest turn gets its words and notices, or is refused where they do not fit.

    `backlog` is all the samples that are still to be heard: many short sounds are slow work too.
    """
    transcripts = {}
    for media, sound in sounds(turn):
        transcript, heard_s = Transcript(), 0.0
        # An earlier turn is unheard if it was stopped, or was opened from a file.
        is_new = is_latest or not transcriber.has_heard(sound)
        is_slow = is_new and max(len(sound.samples), backlog) > WINDOW
        if is_slow:
            yield Working(f"Listening to {media.name}", 0)
        for passage, share in transcriber.passages(sound):
            transcript = transcript.then(passage)
            if not fits(transcript.text):  # now, not an hour of work later
                if not is_latest:
                    break  # it will be dropped, with a notice, when the conversation is fitted
                yield Heard(media.name, transcript.text)
                raise TooLongError(
                    f"{media.name}: too many words for the model. About the first "
                    f"{_clock(heard_s)} of its {_clock(sound.seconds)} would fit."
                )
            heard_s = share * sound.seconds
            yield Working(f"Listening to {media.name}", share) if is_slow else None
        if not transcript.text:
            transcript = replace(transcript, audible=is_audible(sound))
        transcripts[sound.digest] = transcript
        if is_latest:
            yield Heard(media.name, transcript.text)
            yield from _notices(media, sound, transcript)
    return transcripts


def sounds(turn: Turn) -> Iterator[tuple[Media, Sound]]:
    for media in turn.media:
        if isinstance(media, Sound):
            yield media, media
        elif isinstance(media, Clip) and media.soundtrack:
            yield media, media.soundtrack


def _notices(media: Media, sound: Sound, transcript: Transcript) -> Iterator[Notice]:
    if not transcript.text:
        if isinstance(media, Sound) or transcript.unclear:  # many videos have no speech
            yield Notice(f"{media.name}: no words could be made out. This model hears only speech.")
        return
    if len(sound.samples) > WINDOW:
        yield Notice(f"{media.name}: transcribed in parts. The model reads the transcript.")
    if transcript.unclear:
        yield Notice(f"{media.name}: some of it could not be made out, so words may be missing.")


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))
