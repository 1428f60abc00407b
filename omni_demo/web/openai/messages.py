"""From a request's messages to a conversation. Media comes as data: nothing is fetched."""

import base64
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from omni_demo.chat import MAX_CHARACTERS, MAX_DECODED_BYTES
from omni_demo.conversation import Conversation, Part, Settings, Turn
from omni_demo.engines.admission import check_request, check_size
from omni_demo.errors import InputError
from omni_demo.media import Document, FileError, Media, decoded_bytes
from omni_demo.web.decoding import Read
from omni_demo.web.openai.errors import Refusal, past_limit
from omni_demo.web.openai.schema import Address, ContentPart, File, InputAudio, Message
from omni_demo.web.site import Site

FRAMES_PER_SECOND = 2  # of a list of frames, as Qwen assumes
NOT_DATA = (
    "this server fetches no URL and opens no path. "
    "Send the file's content, as in data:image/png;base64,iVBORw0K..."
)


async def read_messages(
    messages: Sequence[Message], site: Site, transcripts: Mapping[str, str]
) -> tuple[Conversation, str]:
    """The conversation and the persona. `transcripts` has recent spoken answers, by their ids."""
    messages = [_with_transcript(message, transcripts) for message in messages]
    _check(messages, site)
    turns: list[Turn] = []
    persona, held_bytes, last_turn = [], 0, "messages"
    for number, message in enumerate(messages):
        files = {
            f"messages[{number}].content[{index}]": part
            for index, part in enumerate(message.content)
            if part.type != "text"
        }
        media = await site.decoder.in_turn(decode_parts, files, site.files.path) if files else []
        if (held_bytes := held_bytes + sum(map(decoded_bytes, media))) > MAX_DECODED_BYTES:
            raise past_limit(f"{MAX_DECODED_BYTES / 1e9:g} GB of decoded media")
        parts: list[Part] = []
        for part in message.content:
            if part.type != "text":
                parts.append(media.pop(0))
            elif parts and isinstance(parts[-1], str):
                parts[-1] += f"\n{part.text}"
            else:
                parts.append(part.text or "")
        if message.role == "user" or message.role == "assistant":
            if not message.calls_tool or _text(message).strip():
                turns.append(Turn(message.role, tuple(parts)))
            last_turn = f"messages[{number}]"
        elif message.is_tool_result:  # it joins the question that it serves
            asked = turns.pop().parts if turns and turns[-1].role == "user" else ()
            turns.append(Turn("user", (*asked, f"\n(A tool returned: {_text(message)})")))
        else:
            persona.append(_text(message))
    conversation = Conversation(tuple(turns))
    with _blaming(last_turn):
        check_request(conversation, Settings(), site.profile)
    return conversation, "\n\n".join(persona)


def _with_transcript(message: Message, transcripts: Mapping[str, str]) -> Message:
    """A spoken answer's id stands for its words."""
    if not message.audio or _text(message):
        return message
    words = transcripts.get(message.audio.id, message.audio.transcript)
    if words is None:
        raise Refusal(
            400,
            "An audio.id is unknown or has expired. Send its transcript as the message's content.",
            "audio_not_found",
            "messages",
        )
    return message.model_copy(update={"content": [ContentPart(type="text", text=words)]})


def _check(messages: Sequence[Message], site: Site) -> None:
    """All that can be refused before anything is decoded."""
    for number, message in enumerate(messages):
        for index, part in enumerate(message.content):
            place = f"messages[{number}].content[{index}]"
            if getattr(part, part.type) is None:
                raise Refusal(400, f"{place}.{part.type}: needs a value.", param=place)
            if part.type != "text" and message.role != "user":
                raise Refusal(400, f"{place}: only a user's message can hold media.", param=place)
        files = sum(part.type != "text" for part in message.content)
        with _blaming(f"messages[{number}].content"):
            check_size(_text(message), files, site.profile.limits)
    if sum(len(_text(message)) for message in messages) > MAX_CHARACTERS:
        raise past_limit(f"{MAX_CHARACTERS:,} characters")


def _text(message: Message) -> str:
    return "\n".join(part.text or "" for part in message.content if part.type == "text")


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(400, str(error), param=param) from error


def decode_parts(read: Read, files: Mapping[str, ContentPart], parent: Path) -> list[Media]:
    """`files` has one message's parts, by their places in the request."""
    whole = {place: part for place, part in files.items() if not part.frames}
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        names = [_write(part, place, Path(folder, place)) for place, part in whole.items()]
        try:
            read_whole = read.all([Path(folder, place) for place in whole], names)
        except FileError as error:
            raise Refusal(400, str(error), "invalid_media", list(whole)[error.index]) from error
        media = [
            read_whole.pop(0) if place in whole else _video(read, part, place, Path(folder, place))
            for place, part in files.items()
        ]
    for (place, part), each in zip(files.items(), media, strict=True):
        if isinstance(each, Document) and part.type != "file":
            message = f"{place}: it is no media of a known format. Send it as a `file` part."
            raise Refusal(400, message, "invalid_media", place)
    return media


def _video(read: Read, part: ContentPart, place: str, stem: Path) -> Media:
    paths = []
    for number, url in enumerate(part.frames or ()):
        paths.append(path := Path(f"{stem}.{number}"))
        path.write_bytes(_content_at(url, place))
    try:
        return read.reader.read_frames(paths, part.fps or FRAMES_PER_SECOND, place, read.cancelled)
    except FileError as error:
        raise Refusal(400, str(error), "invalid_media", place) from error


def _write(part: ContentPart, place: str, path: Path) -> str:
    """Returns what notices and errors should call the file."""
    match getattr(part, part.type):
        case Address(url=url):
            path.write_bytes(_content_at(url, place))
        case InputAudio(data=data):
            path.write_bytes(_content(data, place))
        case File(file_data=data, filename=filename):
            path.write_bytes(_content(data, place))
            return filename or place
    return place


def _content_at(url: str, place: str) -> bytes:
    if not url.startswith("data:"):
        raise Refusal(400, f"{place}: {NOT_DATA}", "url_not_fetched", place)
    return _content(url, place)


def _content(source: str, place: str) -> bytes:
    encoded = source.partition(",")[2] if source.startswith("data:") else source
    try:
        # The `base64` command breaks its lines.
        return base64.b64decode(encoded.encode().translate(None, b" \r\n"), validate=True)
    except ValueError as error:
        message = f"{place}: this is not base64, and {NOT_DATA}"
        raise Refusal(400, message, "invalid_base64", place) from error
