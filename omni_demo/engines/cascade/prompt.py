"""What a writer is told: a conversation as messages, with its files as pictures and text."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from num2words import num2words

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.speech.hearing import Transcript, sounds
from omni_demo.media import Clip, Document, Media, Picture, Pixels, Sound

BREAK = "\0"  # what comes before it is read apart from what follows, so a cache can hold it alone

# For the language model. The model that sees is too small to follow any of this.
ROLE = "You are a helpful voice assistant. Answer briefly, in a full sentence."
HONESTY = (
    "You are offline and have no clock: you cannot look up or sense anything live, such as the "
    "time, news, weather, prices or the user's surroundings. When asked for such things, reply "
    "that you don't have access to them. Never make up facts."
)
NO_FILES = (
    "The user has attached no picture or recording. If they ask about one, reply that there is no "
    "attachment, and ask them to send it."
)
NO_PICTURE = "No picture is attached. If the user asks about one, reply that there is no picture."


@dataclass(frozen=True)
class View:
    """A picture or a frame. Equal pixels make equal views."""

    digest: str
    pixels: Pixels = field(compare=False, repr=False)

    @classmethod
    def of(cls, pixels: Pixels) -> "View":
        return cls(f"{pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}", pixels)


Piece = str | View


@dataclass(frozen=True)
class Message:
    role: str
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, role: str, pieces: Iterable[Piece]) -> "Message":
        """Neighbouring texts become one."""
        joined: list[Piece] = []
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
            alike = list(run)
            joined += ["".join(map(str, alike))] if is_text else alike
        if isinstance(joined[0], str) and role != "system":
            joined[0] = BREAK + joined[0]
        return cls(role, tuple(joined))


class Lettering(Document):
    """The text in a picture. As a document that follows it, it is cut to fit like any other."""

    @property
    def quoted(self) -> str:
        return f'Text in the picture:\n"""\n{self.text}\n"""\n\n'


def is_visual(media: Media) -> bool:
    return isinstance(media, Picture | Clip)


def material(turn: Turn) -> list[Media]:
    """The files that a turn is about. With nothing typed, its recordings are the question."""
    return [media for media in turn.media if turn.text.strip() or not isinstance(media, Sound)]


@dataclass(frozen=True)
class Wording:
    """What a prompt holds besides the conversation."""

    persona: str
    instruction: str
    transcripts: Mapping[str, Transcript]  # by each sound's digest

    def messages(self, conversation: Conversation, sees: bool) -> list[Message]:
        system = self.persona
        if not sees:
            files = [media for turn in conversation.turns for media in material(turn)]
            missing = "" if any(map(is_visual, files)) else NO_PICTURE if files else NO_FILES
            rules = (system or ROLE, self.instruction, HONESTY, missing)
            system = " ".join(filter(None, rules))
        messages = [Message.of("system", [system])] if system else []
        for turn in conversation.turns:
            pieces = self._pieces(turn, sees) if turn.role == "user" else [turn.text]
            messages.append(Message.of(turn.role, pieces))
        return messages

    def question(self, turn: Turn) -> str:
        """What the user typed, or else said."""
        spoken = (self.words_in(media) for media in turn.media if isinstance(media, Sound))
        return turn.text if turn.text.strip() else " ".join(filter(None, spoken))

    def heard_in(self, files: Iterable[Media]) -> list[Transcript]:
        return [self.transcripts[sound.digest] for _, sound in sounds(Turn.question("", files))]

    def words_in(self, media: Media) -> str:
        match media:
            case Document():
                return media.text
            case Sound() as sound:
                return self.transcripts[sound.digest].text
            case Clip(soundtrack=Sound() as sound):
                return self.words_in(sound)
        return ""

    def _pieces(self, turn: Turn, sees: bool) -> Iterator[Piece]:
        files = material(turn)
        for part in turn.parts:
            if isinstance(part, str):
                yield part if turn.text.strip() else ""
            elif part in files:
                yield from self._shown(part, sees)
                yield BREAK
        if not turn.text.strip():  # after the files, wherever the recording was attached
            is_seen = any(map(is_visual, files))
            unasked = "Describe what you see." if is_seen else "Sum this up." if files else ""
            yield self.question(turn) or unasked
        if sees and self.instruction:
            yield f"\n{self.instruction}"

    def _shown(self, media: Media, sees: bool) -> Iterator[Piece]:
        match media:
            case Picture():
                yield View.of(media.pixels) if sees else "(A picture is attached.)\n"
            case Clip():
                yield from _frames(media) if sees else ["(A video is attached.)\n"]
                if words := self.words_in(media):
                    yield f'In the video, someone says: "{words}"\n\n'
            case Sound():
                heard = self.transcripts[media.digest]
                quoted = f'Transcript of the recording:\n"""\n{heard.text}\n"""'
                yield f"{quoted if heard.text else 'The recording holds no speech.'}\n\n"
            case Document():
                yield media.quoted


def _frames(clip: Clip) -> Iterator[Piece]:
    # SmolVLM2's own wording, less its "0:00:06 [H:MM:SS]", which small models recite.
    count, seconds = num2words(len(clip.frames)), max(1, round(clip.seconds))
    yield f"You are provided the following series of {count} frames from a {seconds}-second "
    yield "video.\n"
    for frame, second in zip(clip.frames, clip.times, strict=True):
        yield f"\nFrame from {int(second) // 60:02}:{int(second) % 60:02}:"
        yield View.of(frame)
    yield "\n\n"
