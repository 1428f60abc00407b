import io
import json
import unicodedata
import zipfile
from pathlib import Path

import pytest

from omni_demo.conversation import Heard
from tests.media.make import pdf
from tests.web.line import connected

VERSION_1 = Path(__file__).with_name("conversation-1.zip")


def archive_of(index):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("conversation.json", json.dumps(index))
    return file.getvalue()


def index_of(content):
    return json.loads(zipfile.ZipFile(io.BytesIO(content)).read("conversation.json"))


def test_a_version_1_file_opens_and_saves_again_unchanged(server, engine):
    with connected(server) as line:
        assert line.upload(VERSION_1.read_bytes(), route="conversation").status_code == 204
        first, second = line.exchanges
        assert first.answer.heard == [Heard("note.wav", "What colour is this?")]
        assert first.speech_path.read_bytes().startswith(b"RIFF")
        assert second.answer.notices == ["A notice."]
        assert index_of(line.get("conversation.zip").content) == index_of(VERSION_1.read_bytes())
        assert [past.interrupted for past in line.exchanges] == [False, True]
        line.ask("Go on")
    turns = engine.asked[-1][0].turns
    assert [turn.text for turn in turns] == ["", "Red.", "Et en français ?", "Rou", "Go on"]
    assert [media.name for media in turns[0].media] == ["carré rouge.png", "note.wav"]
    assert turns[0].media[0].pixels[0, 0].tolist() == [255, 0, 0]


def zipped_again(rename=str, encoding="utf-8", extra=(), without=None):
    """As zip programs write it: compressed, and with no word on the names' encoding."""

    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(errors="surrogateescape"), self.flag_bits

    file = io.BytesIO()
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(file, "w") as new:
        for name in extra:
            new.writestr(name, "")
        for name in set(old.namelist()) - {without}:
            content = old.read(name)
            if name == "conversation.json":
                content = content.decode().replace("\n", "\r\n").encode(encoding)
            new.writestr(Unflagged(rename(name)), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


ZIPPED_AGAIN = {
    "macos": zipped_again(
        lambda name: unicodedata.normalize("NFD", f"Mon café/{name}"),
        extra=["__MACOSX/Mon café/._conversation.json", "Mon café/.DS_Store", "Mon café/1/"],
    ),
    "windows": zipped_again(lambda name: f"chat/{name}".replace("/", "\\"), "utf-8-sig"),
    "code-page": zipped_again(lambda name: name.encode("cp1252").decode(errors="surrogateescape")),
    "dot-and-utf-16": zipped_again(lambda name: f"./a/b/{name}", "utf-16"),
}


@pytest.mark.parametrize("how", ZIPPED_AGAIN)
def test_a_file_that_was_unpacked_and_zipped_again_opens_whole(server, how):
    with connected(server) as line, zipfile.ZipFile(VERSION_1) as original:
        assert line.upload(ZIPPED_AGAIN[how], route="conversation").text == ""
        again = zipfile.ZipFile(io.BytesIO(line.get("conversation.zip").content))
        assert not all(name.isascii() for name in original.namelist())
        for name in original.namelist():
            assert again.read(name) == original.read(name)


SILENT = {"question": "", "answer": ""}
OUTSIDE = {"question": "", "answer": "", "files": [{"name": "a", "member": str(VERSION_1)}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a saved conversation"),
        (VERSION_1.read_bytes()[:-30], "damaged"),
        (archive_of({"format": 2, "turns": []}), "a newer version"),
        (archive_of({"format": 1, "exchanges": [{"question": "a"}]}), "exchanges.0.answer"),
        (archive_of({"format": 1, "exchanges": [OUTSIDE]}), "conversation-1.zip is missing"),
        (zipped_again(without="1/answer.wav"), "1/answer.wav is missing"),
        (zipped_again(without="conversation.json"), "holds no conversation.json"),
        (zipped_again("a/{}".format, extra=["b/conversation.json"]), "one conversation alone"),
        (zipped_again(encoding="cp1252"), "conversation.json is not in UTF-8"),
        (archive_of({"format": 1, "exchanges": [SILENT] * 501}), "limit of 500 questions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "zip",
)
def test_a_bad_file_is_refused_by_name_and_the_chat_is_kept(server, content, cause):
    with connected(server) as line:
        line.ask("Hello")
        refusal = line.upload(content, "old.zip", route="conversation").json()["detail"]
        assert refusal.startswith("old.zip")
        assert cause in refusal
        assert len(line.exchanges) == 1


def test_a_document_is_saved_and_opens_again_as_one(server, engine):
    with connected(server) as line:
        line.upload(pdf("Deposit: 1340"), name="lease.pdf")
        line.ask("How much?")
        saved = line.get("conversation.zip").content
    with connected(server) as line:
        assert line.upload(saved, route="conversation").status_code == 204
        line.ask("Sure?")
    [document] = engine.asked[-1][0].turns[0].media
    assert (document.name, document.text) == ("lease.pdf", "Deposit: 1340")
