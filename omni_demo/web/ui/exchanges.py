"""A question and its answer as the page keeps and draws them, and the bounds on a chat's size."""

import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omni_demo.cases import Rating
from omni_demo.chat import MAX_CHARACTERS, MAX_DECODED_BYTES, MAX_EXCHANGES, Exchange, Question
from omni_demo.conversation import Speech, Working
from omni_demo.errors import InputError
from omni_demo.web.folders import Folder
from omni_demo.web.ui.attachments import Attachment
from omni_demo.web.ui.markup import render

CLOSING_TAGS = re.compile(r"(\s?</\w+>){1,8}\s*\Z")

Message = dict[str, Any]  # as gr.Chatbot's front end takes it

_numbers = itertools.count(time.time_ns() // 1_000_000)  # they rise even across a restart


@dataclass(eq=False)
class PageExchange(Exchange):
    question: Question[Attachment]
    chat_folder: Folder
    number: int = field(default_factory=lambda: next(_numbers), init=False)
    is_preset: bool = field(default=False, init=False)  # a preset asked it, and nobody typed it
    working: Working | None = field(default=None, init=False)
    error: str = field(default="", init=False)
    rating: Rating | None = field(default=None, init=False)
    inside: str = field(default="", init=False)  # HTML
    drawn: list[Message] | None = field(default=None, init=False)  # until it next changes
    spoken: list[Speech] = field(default_factory=list, init=False)  # until the page has played it

    def __post_init__(self) -> None:
        self.folder = self.chat_folder.child()

    @property
    def speech_path(self) -> Path:
        return self.folder.path / "answer.wav"

    @property
    def characters(self) -> int:
        texts = [self.question.text, self.answer.text, self.inside, *self.answer.notices]
        return sum(map(len, texts)) + sum(len(heard.text) for heard in self.answer.heard)

    @property
    def spoken_samples(self) -> int:
        return sum(len(speech.samples) for speech in self.spoken)

    def messages(self) -> list[Message]:
        """The browser redraws only the parts that differ, so a player or an open panel stays."""
        if self.drawn is None:
            question, reply, remarks, actions = (
                render(part, exchange=self) for part in ("question", "reply", "remarks", "actions")
            )
            # Gradio sends only the new end of a text that has grown. Browsers close tags unasked.
            reply = CLOSING_TAGS.sub("", reply)
            self.drawn = [
                _message("user", question),
                _message("assistant", reply, remarks, actions),
            ]
        return self.drawn


def _message(role: str, *parts: str) -> Message:
    return {"role": role, "content": [{"type": "text", "text": html} for html in parts]}


def passed_limit(
    exchanges: Sequence[PageExchange], attachments: Sequence[Attachment] = ()
) -> str | None:
    files = [*attachments, *(file for past in exchanges for file in past.question.attachments)]
    if len(exchanges) > MAX_EXCHANGES:
        return f"{MAX_EXCHANGES:,} questions"
    if sum(exchange.characters for exchange in exchanges) > MAX_CHARACTERS:
        return f"{MAX_CHARACTERS:,} characters"
    if sum(file.decoded_bytes for file in files) > MAX_DECODED_BYTES:
        return f"{MAX_DECODED_BYTES / 1e9:g} GB of decoded media"
    return None


def check_room(exchanges: Sequence[PageExchange], attachments: Sequence[Attachment] = ()) -> None:
    if limit := passed_limit(exchanges, attachments):
        raise InputError(
            f"This conversation is full: the limit is {limit}. "
            "Save it if you want to keep it, and start a new chat."
        )
