"""A session's conversation: the items that its client sees, and the turns that a model is asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from omni_demo.chat import MAX_CHARACTERS
from omni_demo.conversation import Conversation, Part, Turn
from omni_demo.engines.admission import check_kind, check_size
from omni_demo.media import Picture, Sound, decoded_bytes
from omni_demo.web.openai.completion import Json
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.messages import decode_parts
from omni_demo.web.openai.realtime.alignment import Alignment
from omni_demo.web.openai.realtime.outbox import new_id
from omni_demo.web.openai.realtime.schema import G711, Message, Pcm
from omni_demo.web.openai.realtime.sound import SoundReader, as_sound
from omni_demo.web.openai.schema import MAX_MESSAGES, ContentPart
from omni_demo.web.site import Site

MAX_MEDIA_BYTES = 128_000_000  # decoded: 33 minutes of the user's speech
# A picture and then a spoken question are one turn. An engine never cuts the latest turn to fit,
# so a camera's stream of pictures must not all join it.
ITEMS_PER_TURN = 4
OPENING = "Hello."


@dataclass(eq=False)
class Item:
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    id: str = field(default_factory=lambda: new_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    transcripts: dict[int, str] = field(default_factory=dict)  # by the places of its sounds
    speech: Alignment | None = None  # of a spoken answer
    given_up: bool = False  # an answer that failed, or that the client cancelled

    @property
    def text(self) -> str:
        """Of a spoken answer, the words that were heard."""
        text = "\n".join(part for part in self.parts if isinstance(part, str))
        return self.speech.heard(text) if self.speech else text

    @property
    def media_bytes(self) -> int:
        return sum(decoded_bytes(part) for part in self.parts if not isinstance(part, str))

    def json(self) -> Json:
        content = [self._content(index, part) for index, part in enumerate(self.parts)]
        head = {"id": self.id, "object": "realtime.item", "type": "message"}
        return head | {"role": self.role, "status": self.status, "content": content}

    def _content(self, index: int, part: Part) -> Json:
        if self.speech:
            return {"type": "output_audio", "transcript": self.text}
        if isinstance(part, str):
            kind = "output_text" if self.role == "assistant" else "input_text"
            return {"type": kind, "text": part}
        if isinstance(part, Sound):
            return {"type": "input_audio", "transcript": self.transcripts.get(index)}
        return {"type": "input_image"}


class History:
    def __init__(self) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []

    def find(self, item_id: str, action: str, param: str = "item_id") -> Item:
        for item in self.items:
            if item.id == item_id:
                return item
        message = f"{param}: the conversation has no item {item_id}."
        raise Refusal(400, message, f"item_{action}_invalid_item_id", param)

    def add(self, item: Item, after: str | None = None) -> None:
        if any(each.id == item.id for each in self.items):
            message = f"item.id: the conversation already has an item {item.id}."
            raise Refusal(400, message, "item_create_duplicate_item_id", "item.id")
        place = 0 if after == "root" else len(self.items)
        if after and after != "root":
            place = self.items.index(self.find(after, "create", "previous_item_id")) + 1
        self.items.insert(place, item)

    def id_before(self, item: Item) -> str | None:
        place = self.items.index(item)
        return self.items[place - 1].id if place else None

    def drop_oldest(self) -> list[Item]:
        """Until the rest is within bounds. System messages go last."""
        characters = sum(map(_characters, self.items))
        media_bytes = sum(item.media_bytes for item in self.items)
        dropped = []
        for item in sorted(self.items, key=lambda item: item.role == "system"):
            is_short = len(self.items) <= MAX_MESSAGES and characters <= MAX_CHARACTERS
            if is_short and media_bytes <= MAX_MEDIA_BYTES:
                break
            characters, media_bytes = characters - _characters(item), media_bytes - item.media_bytes
            self.items.remove(item)
            dropped.append(item)
        return dropped


def _characters(item: Item) -> int:
    texts = [*item.parts, *item.transcripts.values()]
    return sum(len(text) for text in texts if isinstance(text, str))


def as_asked(items: Sequence[Item], instructions: str, cue: str = "") -> tuple[Conversation, str]:
    """The conversation and the persona.

    A model answers only a user. A client that wants it to speak first, or again, says how in a
    last system message or in that response's own instructions, the `cue`.
    """
    # With an answer of which nothing was heard left out, a question that went on is one turn.
    # One that was given up parts its question from the next. With no next, this is a retry.
    last_asked = max((at for at, item in enumerate(items) if item.role == "user"), default=0)
    said = [
        item
        for at, item in enumerate(items)
        if item.role == "user" or item.text or (item.given_up and at < last_asked)
    ]
    turns = []
    for role, run in groupby((i for i in said if i.role != "system"), lambda item: item.role):
        alike = list(run)
        if role == "assistant":
            turns.append(Turn.reply(" ".join(item.text for item in alike if item.text)))
            continue
        for end in reversed(range(len(alike), 0, -ITEMS_PER_TURN)):
            turns.append(_question(alike[max(0, end - ITEMS_PER_TURN) : end]))
    if turns and turns[0].role == "assistant":  # some chat templates refuse that
        turns.insert(0, Turn.question(OPENING))
    if not turns or turns[-1].role == "assistant":
        last_word = said.pop().text if said and said[-1].role == "system" else ""
        turns.append(Turn.question(last_word or cue.strip() or ("Go on." if turns else OPENING)))
    persona = [instructions, *(item.text for item in said if item.role == "system")]
    return Conversation(tuple(turns)), "\n\n".join(filter(None, persona))


def _question(items: Sequence[Item]) -> Turn:
    media = [part for item in items for part in item.parts if not isinstance(part, str)]
    return Turn.question("\n".join(filter(None, (item.text for item in items))), media)


async def read_item(message: Message, place: str, audio_format: Pcm | G711, site: Site) -> Item:
    """`place` is where the message stands in its event."""
    item = Item(message.role, [], message.id or new_id("item"))
    texts = "".join(f"{part.text or ''}{part.transcript or ''}" for part in message.content)
    files = sum(bool(part.audio or part.image_url) for part in message.content)
    check_size(texts, files, site.profile.limits)
    for index, part in enumerate(message.content):
        param = f"{place}.content[{index}]"
        if part.type == "input_image" and part.image_url and item.role == "user":
            item.parts.append(await _read_picture(part.image_url, param, site))
        elif part.type == "input_audio" and part.audio and item.role == "user":
            samples = SoundReader(audio_format).read(part.audio, f"{param}.audio", last=True)
            item.parts.append(as_sound(samples, f"{param}.audio"))
            item.transcripts |= {index: part.transcript} if part.transcript else {}
        elif (text := part.text if part.type.endswith("text") else part.transcript) is not None:
            item.parts.append(text)
        else:
            why = "it holds no words, and only a user's message can hold sound or a picture"
            raise Refusal(400, f"{param}: {why}.", "invalid_value", param)
        check_media_bytes([item], place)
    return item


def check_media_bytes(items: Sequence[Item], param: str) -> None:
    if sum(item.media_bytes for item in items) > MAX_MEDIA_BYTES:
        message = f"{param}: past the limit of {MAX_MEDIA_BYTES / 1e6:g} MB of decoded media."
        raise Refusal(413, message, "request_too_large", param)


async def _read_picture(url: str, param: str, site: Site) -> Picture:
    files = {param: ContentPart.model_validate({"type": "image_url", "image_url": url})}
    (picture,) = await site.decoder.in_turn(decode_parts, files, site.files.path)
    if not isinstance(picture, Picture):
        raise Refusal(400, f"{param}: this is not a still picture.", "invalid_media", param)
    check_kind(picture, site.profile)
    return picture
