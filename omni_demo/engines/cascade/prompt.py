"""What a writer is told, and its layout as SmolVLM was trained to read it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from pathlib import Path

from num2words import num2words
from tokenizers import Tokenizer

from omni_demo.conversation import Conversation, Turn
from omni_demo.media import Clip, Document, Picture, Pixels, Sound

CONTROLS = ("<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>")


@dataclass(frozen=True)
class View:
    """A picture or a frame. Equal pixels make equal views."""

    digest: str
    pixels: Pixels = field(compare=False, repr=False)

    @classmethod
    def of(cls, pixels: Pixels) -> "View":
        return cls(f"{pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}", pixels)


Piece = str | int | View  # text, a control token, or a picture
Position = int | tuple[View, int]  # a token, or one of a picture's rows


@dataclass(frozen=True)
class Wording:
    """What a prompt holds besides the conversation."""

    persona: str
    instruction: str
    transcripts: Mapping[str, str]  # by each sound's digest


class Layout:
    def __init__(self, folder: Path, picture_tokens: int) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # a control token that is typed stays text
        self._picture_tokens = picture_tokens
        ids: dict[str, int] = self.tokenizer.get_vocab()
        self._start, self.end, self._border, self._whole = (ids[name] for name in CONTROLS)

    def positions(self, conversation: Conversation, wording: Wording) -> list[Position]:
        positions: list[Position] = []
        for piece in joined(self._pieces(conversation, wording)):
            match piece:
                case str():
                    positions += self.tokenizer.encode(piece).ids
                case View():
                    rows = [(piece, row) for row in range(self._picture_tokens)]
                    positions += [self._border, self._whole, *rows, self._border]
                case int():
                    positions.append(piece)
        return positions

    def _pieces(self, conversation: Conversation, wording: Wording) -> Iterator[Piece]:
        yield self._start
        if wording.persona:
            yield from (f"System: {wording.persona}", self.end, "\n")
        for turn in conversation.turns:
            if turn.role == "user":
                yield "User:" if turn.parts and isinstance(turn.parts[0], Picture) else "User: "
                yield from question(turn, wording)
            else:
                yield f"Assistant: {turn.text}"
            yield from (self.end, "\n")
        yield "Assistant:"


def joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Neighbouring texts as one, since a tokenizer may merge across their seam."""
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
        if is_text:
            yield "".join(map(str, run))
        else:
            yield from run


def question(turn: Turn, wording: Wording) -> Iterator[Piece]:
    typed = bool(turn.text.strip())
    spoken = []
    for part in turn.parts:
        match part:
            case Picture():
                yield View.of(part.pixels)
            case Clip():
                yield from _frames(part)
                if part.soundtrack and (words := wording.transcripts[part.soundtrack.digest]):
                    yield f'In the video, someone says: "{words}"\n\n'
            case Sound():
                words = wording.transcripts[part.digest]
                if not words:
                    yield "The recording holds no speech.\n\n"
                elif typed:
                    yield f'In the recording, someone says: "{words}"\n\n'
                else:
                    spoken.append(words)
            case Document():
                yield part.quoted
            case str() if typed:
                yield part
    if not typed:  # after the pictures, wherever the recording was attached
        sees = any(not isinstance(media, Sound) for media in turn.media)
        yield " ".join(spoken) or ("Describe what you see." if sees else "")
    if wording.instruction:
        yield f"\n{wording.instruction}"


def _frames(clip: Clip) -> Iterator[Piece]:
    # SmolVLM's own wording, from its processor. Any other model can follow it too.
    count, length = num2words(len(clip.frames)), timedelta(seconds=int(clip.seconds))
    yield f"You are provided the following series of {count} frames from a {length} [H:MM:SS] "
    yield "video.\n"
    for frame, second in zip(clip.frames, clip.times, strict=True):
        yield f"\nFrame from {int(second) // 60:02}:{int(second) % 60:02}:"
        yield View.of(frame)
    yield "\n\n"
