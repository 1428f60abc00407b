"""What a model would be given, as a description and as files."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from omni_demo.errors import InputError
from omni_demo.media.forms import SAMPLE_RATE, Clip, Document, Media, Picture, Sound, stills
from omni_demo.media.sound import is_silent, write_wav

KEYS = ("kind", "width", "height", "seconds", "frames", "has_sound", "pages", "text", "notices")
SAVED_NAME = re.compile(r"frame-\d{3,}\.png|sound\.wav")
# Each saved file says so in its header, and only such a file is ever replaced or deleted.
MARK = "Saved by omni-demo inspect"
MARK_WITHIN_BYTES = 128


def describe(media: Media) -> dict[str, object]:
    """The object that `omni-demo inspect --json` prints. A key that does not apply is None."""
    facts: dict[str, object] = dict.fromkeys(KEYS) | {"notices": list(media.notices)}
    match media:
        case Picture():
            facts.update(kind="image", width=media.width, height=media.height)
        case Sound():
            facts.update(kind="audio", seconds=round(media.seconds, 3))
            facts.update(has_sound=not is_silent(media.samples))
        case Clip():
            facts.update(kind="video", width=media.width, height=media.height)
            facts.update(seconds=round(media.seconds, 3), frames=len(media.frames))
            facts.update(has_sound=media.soundtrack is not None)
        case Document():
            facts.update(kind="document", pages=media.page_count, text=media.text)
            facts.update(frames=len(media.scans))
    return facts


def save(media: Media, folder: Path, source: Path) -> list[Path]:
    """Writes frame-000.png, frame-001.png, … and sound.wav, in place of those saved before.

    `source` is the file that was read. Returns others' files of such names, which are left alone.
    """
    contents = dict(_encoded(media))
    folder.mkdir(parents=True, exist_ok=True)
    present = sorted(path for path in folder.iterdir() if SAVED_NAME.fullmatch(path.name))
    earlier = [path for path in present if _was_saved_here(path)]
    for path in [*earlier, *(folder / name for name in contents)]:
        if path.exists() and path.samefile(source):
            raise InputError(f"{source}: saving in {folder} would replace it. Use another folder.")
        if os.path.lexists(path) and path not in earlier:
            raise InputError(
                f"{path}: saving would replace this file, which has no mark of `inspect`. "
                "Move it, or use another folder."
            )
    for path in earlier:
        path.unlink()
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return [path for path in present if path not in earlier]


def _was_saved_here(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(MARK_WITHIN_BYTES)


def _encoded(media: Media) -> Iterator[tuple[str, bytes]]:
    if isinstance(media, Sound):
        write_wav(file := io.BytesIO(), [media.samples], SAMPLE_RATE, comment=MARK)
        yield "sound.wav", file.getvalue()
        return
    tags = PngInfo()
    tags.add_text("Comment", MARK)
    frames = media.frames if isinstance(media, Clip) else [each.pixels for each in stills(media)]
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(file := io.BytesIO(), "PNG", pnginfo=tags)
        yield f"frame-{number:03}.png", file.getvalue()
    if isinstance(media, Clip) and media.soundtrack:
        yield from _encoded(media.soundtrack)
