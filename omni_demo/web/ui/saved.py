"""A conversation with its media as one zip file. docs/page.md describes the format."""

import json
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from shutil import copyfileobj
from typing import IO, Literal

from pydantic import BaseModel, Field, ValidationError

from omni_demo.chat import MAX_CHARACTERS, Question
from omni_demo.conversation import Answer, Heard
from omni_demo.engines.admission import check_size
from omni_demo.errors import InputError
from omni_demo.media import Limits
from omni_demo.presets import PresetSettings
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder
from omni_demo.web.ui.attachments import ORIGINAL, read_attachment
from omni_demo.web.ui.exchanges import PageExchange, passed_limit
from omni_demo.yaml_files import describe

INDEX = "conversation.json"
MAX_INDEX_BYTES = 8 * MAX_CHARACTERS
MAX_ANSWER_CHARACTERS = 200_000  # more than any model here can write
NUMBERED = re.compile(r"\d+/\d+-")  # how `_pack` begins the name of an attachment's member


class SavedFile(BaseModel):
    name: str
    member: str


class SavedExchange(BaseModel):
    question: str
    files: list[SavedFile] = []
    new_topic: bool = False
    answer: str = Field(max_length=MAX_ANSWER_CHARACTERS)
    speech: str | None = None
    interrupted: bool = False
    heard: list[Heard] = []
    notices: list[str] = []
    settings: PresetSettings = Field(PresetSettings(), exclude_if=lambda held: not held.overrides())


class SavedChat(BaseModel):
    format: Literal[1]
    exchanges: list[SavedExchange]


def write_chat(destination: Path, exchanges: Sequence[PageExchange]) -> None:
    with zipfile.ZipFile(destination, "w") as archive:
        saved = [_pack(archive, exchange, place) for place, exchange in enumerate(exchanges, 1)]
        archive.writestr(INDEX, SavedChat(format=1, exchanges=saved).model_dump_json(indent=2))


def saved_exchange(exchange: PageExchange, members: Mapping[Path, str]) -> SavedExchange:
    question = exchange.question
    return SavedExchange(
        question=question.text,
        files=[SavedFile(name=f.name, member=members[f.path]) for f in question.attachments],
        new_topic=question.new_topic,
        answer=exchange.answer.text,
        speech=members.get(exchange.speech_path),
        interrupted=exchange.interrupted or exchange.running,
        heard=exchange.answer.heard,
        notices=exchange.answer.notices,
        settings=PresetSettings(**question.overrides),
    )


def read_chat(
    read: Read, source: Path, name: str, *, into: Folder, room_bytes: int, limits: Limits
) -> list[PageExchange]:
    """Members are copied to names of our own, so the archive chooses no path. Blocks."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = Members(archive)
            saved = _read_index(members).exchanges
            named = [file.member for past in saved for file in past.files]
            named += [past.speech for past in saved if past.speech]
            if sum(members.find(member).file_size for member in named) > room_bytes:
                raise InputError(f"it unpacks to more than the limit of {room_bytes:,} bytes.")
            exchanges: list[PageExchange] = []
            for past in saved:
                check_size(past.question, len(past.files), limits)
                exchanges.append(_unpack(members, past, into, read))
                if limit := passed_limit(exchanges):
                    raise InputError(f"it is past the limit of {limit}.")
            return exchanges
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError) as error:
        raise InputError(f"{name} is not a saved conversation, or it is damaged.") from error


class Members:
    """An archive's files by the names in its index, even if it was unpacked and zipped again."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._files = {_plain(info.filename): info for info in archive.infolist()}
        indexes = [name for name in self._files if name.rpartition("/")[2] == INDEX]
        if not indexes:
            raise InputError(f"it holds no {INDEX}, so it is not a saved conversation.")
        first, *others = sorted(indexes, key=lambda name: name.count("/"))
        if others and others[0].count("/") == first.count("/"):
            raise InputError(f"it holds both {first} and {others[0]}. Zip one conversation alone.")
        self._folder = first.removesuffix(INDEX)

    def find(self, member: str) -> zipfile.ZipInfo:
        if info := self._files.get(self._folder + _plain(member)):
            return info
        # Zip programs write other letters in a code page that they do not name. The numbers last.
        if not member.isascii() and (numbers := NUMBERED.match(member)):
            alike = [name for name in self._files if name.startswith(self._folder + numbers[0])]
            if len(alike) == 1:
                return self._files[alike[0]]
        raise InputError(f"{member} is missing from it.")

    def open(self, member: str) -> IO[bytes]:
        try:
            return self._archive.open(self.find(member))
        except RuntimeError as error:
            raise InputError(
                f"{member} has a password or an unusual compression. Zip it again without."
            ) from error


def _plain(member: str) -> str:
    """Windows may write backslashes, and macOS splits accents from their letters."""
    return unicodedata.normalize("NFC", member.replace("\\", "/"))


def _read_index(members: Members) -> SavedChat:
    if members.find(INDEX).file_size > MAX_INDEX_BYTES:
        raise InputError(f"{INDEX} is past the limit of {MAX_INDEX_BYTES:,} bytes.")
    with members.open(INDEX) as file:
        content = file.read()
    try:
        return SavedChat.model_validate_json(content.decode(json.detect_encoding(content)))
    except UnicodeError as error:
        raise InputError(f"{INDEX} is not in UTF-8. Save it again as that.") from error
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise InputError("it is not in format 1: a newer version may open it.") from error
        raise InputError(f"{INDEX}: {describe(error)}.") from error


def _pack(archive: zipfile.ZipFile, exchange: PageExchange, place: int) -> SavedExchange:
    files = enumerate(exchange.question.attachments, 1)
    members = {file.path: f"{place}/{index}-{file.file_name}" for index, file in files}
    if exchange.speech_path.exists():
        members[exchange.speech_path] = f"{place}/answer.wav"
    for path, member in members.items():
        archive.write(path, member)
    return saved_exchange(exchange, members)


def _unpack(members: Members, past: SavedExchange, into: Folder, read: Read) -> PageExchange:
    def copy(member: str, destination: Path) -> None:
        with members.open(member) as packed, destination.open("wb") as file:
            copyfileobj(packed, file)

    attachments = []
    for file in past.files:
        folder = into.child()
        copy(file.member, folder.path / ORIGINAL)
        attachments.append(read_attachment(read, folder, file.name))
        if limit := passed_limit([], attachments):
            raise InputError(f"it is past the limit of {limit}.")
    overrides = past.settings.overrides()
    question = Question(past.question, tuple(attachments), past.new_topic, overrides)
    exchange = PageExchange(question, into)
    exchange.answer = Answer(past.answer, heard=past.heard, notices=past.notices)
    exchange.interrupted = past.interrupted
    if past.speech:
        copy(past.speech, exchange.speech_path)
    return exchange
