"""A visitor's file, with previews that any browser can show."""

import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from PIL import Image

from omni_demo.media import (
    SAMPLE_RATE,
    Clip,
    Document,
    Media,
    Picture,
    Pixels,
    Reader,
    Sound,
    decoded_bytes,
    write_wav,
)
from omni_demo.media.limits import safe_file_name
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder

ORIGINAL = "original"
Kind = Literal["picture", "sound", "clip", "document"]


@dataclass(frozen=True, eq=False)
class Attachment:
    """Holds no pixels or samples: those stay in the Reader's cache, which is bounded."""

    name: str
    kind: Kind
    folder: Folder
    seconds: float | None
    decoded_bytes: int
    notices: tuple[str, ...]
    # The seconds that it took to arrive, by stage, until an answer's See inside takes them.
    arrival_s: dict[str, float] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.folder.path.name

    @property
    def path(self) -> Path:
        return self.folder.path / ORIGINAL

    @property
    def file_name(self) -> str:
        return safe_file_name(self.name)

    def media(self, reader: Reader, cancelled: threading.Event) -> Media:
        return reader.read(self.path, self.name, cancelled)

    def link_by_name(self, parent: Path) -> Path:
        link = Path(tempfile.mkdtemp(dir=parent)) / self.file_name
        link.hardlink_to(self.path)
        return link


def read_attachment(read: Read, folder: Folder, name: str) -> Attachment:
    """Decode the file that was put in `folder`, and write its previews beside it. Blocks."""
    started = time.perf_counter()
    attachment = attachment_of(read(folder.path / ORIGINAL, name), folder, name)
    attachment.arrival_s["decode"] = time.perf_counter() - started
    return attachment


def attachment_of(media: Media, folder: Folder, name: str) -> Attachment:
    if isinstance(media, Sound):
        write_wav(folder.path / "sound.wav", [media.samples], SAMPLE_RATE)
    elif not isinstance(media, Document):
        write_thumbnail(folder.path / "thumbnail.jpg", still(media), side=720)
    if isinstance(media, Clip):
        (folder.path / "video.mp4").hardlink_to(folder.path / ORIGINAL)  # served as a video
    seconds = media.seconds if isinstance(media, Sound | Clip) else None
    return Attachment(name, kind_of(media), folder, seconds, decoded_bytes(media), media.notices)


def kind_of(media: Media) -> Kind:
    if isinstance(media, Picture):
        return "picture"
    if isinstance(media, Document):
        return "document"
    return "sound" if isinstance(media, Sound) else "clip"


def still(media: Picture | Clip) -> Pixels:
    return media.pixels if isinstance(media, Picture) else media.frames[len(media.frames) // 2]


def write_thumbnail(destination: Path | BinaryIO, pixels: Pixels, side: int) -> None:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    image.save(destination, "JPEG", quality=85)
