"""One visitor's conversation, and the bounds on its size."""

import itertools
import secrets
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from omni_demo.conversation import Conversation, Heard, Settings, Turn, Working
from omni_demo.errors import InputError
from omni_demo.web.attachments import Attachment
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder
from omni_demo.web.upload_queue import UploadQueue

MAX_EXCHANGES = 500
MAX_CHARACTERS = 2_000_000
MAX_DECODED_BYTES = 2_000_000_000

_numbers = itertools.count(1)


@dataclass(frozen=True)
class Question:
    text: str
    attachments: tuple[Attachment, ...] = ()
    new_topic: bool = False  # the model is shown nothing from before it
    live: bool = False  # spoken in live talk

    def turn(self, read: Read) -> Turn:
        media = [read(file.path, file.name) for file in self.attachments]
        return Turn.question(self.text, media)


@dataclass(eq=False)
class Exchange:
    """A question, and as much of its answer as there is so far."""

    question: Question
    folder: Folder
    settings: Settings = field(default_factory=Settings)
    number: int = field(default_factory=lambda: next(_numbers))
    reply: str = ""
    heard: list[Heard] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    running: bool = False
    working: Working | None = None
    interrupted: bool = False
    error: str = ""
    inside: str = ""  # HTML

    @property
    def speech_path(self) -> Path:
        return self.folder.path / "answer.wav"

    @property
    def characters(self) -> int:
        texts = [self.question.text, self.reply, self.inside, *self.notices]
        return sum(map(len, texts)) + sum(len(heard.text) for heard in self.heard)


class Chat:
    def __init__(self, folder: Folder) -> None:
        self.key = secrets.token_urlsafe(32)  # whoever knows it is this chat's owner
        self.folder = folder
        self.exchanges: list[Exchange] = []
        self.draft: list[Attachment] = []
        self.untold: deque[str] = deque(maxlen=8)  # messages that must outlive a dead connection
        self.uploads = UploadQueue()
        self.left_at = time.monotonic()

    def find(self, number: int) -> int:
        for place, exchange in enumerate(self.exchanges):
            if exchange.number == number:
                return place
        raise InputError("That message is no longer in the conversation.")


def passed_limit(
    exchanges: Sequence[Exchange], attachments: Sequence[Attachment] = ()
) -> str | None:
    files = [*attachments, *(file for past in exchanges for file in past.question.attachments)]
    if len(exchanges) > MAX_EXCHANGES:
        return f"{MAX_EXCHANGES:,} questions"
    if sum(exchange.characters for exchange in exchanges) > MAX_CHARACTERS:
        return f"{MAX_CHARACTERS:,} characters"
    if sum(file.decoded_bytes for file in files) > MAX_DECODED_BYTES:
        return f"{MAX_DECODED_BYTES / 1e9:g} GB of decoded media"
    return None


def check_room(exchanges: Sequence[Exchange], attachments: Sequence[Attachment] = ()) -> None:
    if limit := passed_limit(exchanges, attachments):
        raise InputError(
            f"This conversation is full: the limit is {limit}. "
            "Save it if you want to keep it, and start a new chat."
        )


def conversation_of(read: Read, history: Sequence[Exchange], question: Question) -> Conversation:
    """What the model is asked: the current topic, then `question`. Blocks, if it must decode."""
    turns = [question.turn(read)]
    for past in reversed(history):
        if question.new_topic:
            break
        question = past.question
        turns[:0] = [question.turn(read), Turn.reply(past.reply)]
    return Conversation(tuple(turns))
