"""Galleries of ready-made questions, one YAML file each. docs/presets.md gives the format."""

import hashlib
import mimetypes
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, PositiveInt, ValidationError, model_validator

from omni_demo.conversation import Settings
from omni_demo.errors import InputError
from omni_demo.profiles.schema import CommonProfile, Skill
from omni_demo.yaml_files import Entry, File, Words, mistakes_in, one_or_many, read_mapping

_PACKAGE = Path(__file__).resolve().parent
_IN_A_WHEEL = _PACKAGE / "bundled" / "presets"
BUILT_IN_GALLERIES = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _PACKAGE.parent / "presets"
ASSETS = BUILT_IN_GALLERIES.parent / "assets"
# Any other gallery in that folder is somebody's own, which `deploy` and `check` keep private.
SHIPPED_GALLERIES = [
    BUILT_IN_GALLERIES / f"{name}.yaml" for name in ("1-pictures", "2-sound", "3-video", "4-mixed")
]


class PresetSettings(Entry):
    """What a preset overrides. None leaves the person's own choice."""

    voice: str | None = None
    speak: bool | None = None
    max_tokens: PositiveInt | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    persona: str | None = None
    hear_videos: bool | None = None

    def overrides(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, **self.overrides())


class FollowUp(Entry):
    """One turn of the person's. A right answer to it holds one of `expect`."""

    prompt: str = ""
    files: Annotated[tuple[File, ...], one_or_many] = ()
    expect: Annotated[tuple[Words, ...], one_or_many] = ()

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.prompt.strip() or self.files):
            raise ValueError("needs a prompt or files")
        return self


class Preset(FollowUp):
    """The turn that opens a conversation, its card, and the turns that follow it."""

    name: Words
    title: Words
    cover: File | None = None
    needs: Annotated[frozenset[Skill], one_or_many] = frozenset()
    settings: PresetSettings = PresetSettings()
    follow_ups: Annotated[tuple[FollowUp, ...], one_or_many] = ()

    @property
    def caption(self) -> str:
        """What its card says under the title."""
        if self.prompt.strip():
            return self.prompt
        spoken = any(_media_type(file).startswith("audio/") for file in self.files)
        return "The recording asks the question." if spoken else "Sent with no typed question."

    def lacking(self, profile: CommonProfile) -> list[Skill]:
        """What it needs and the profile lacks. It may hold a picture and not say so."""
        files = (file for turn in (self, *self.follow_ups) for file in turn.files)
        lacking = set(self.needs - profile.skills)
        if not profile.sees and any(_media_type(file).startswith("image/") for file in files):
            lacking.add("pictures")
        return sorted(lacking)


def _media_type(file: Path) -> str:
    return mimetypes.guess_type(file, strict=False)[0] or ""


class _GalleryFile(Entry):
    title: Words
    presets: Annotated[tuple[Preset, ...], one_or_many]


@dataclass(frozen=True)
class Gallery:
    title: str
    presets: tuple[Preset, ...]


def load_galleries(folders: Sequence[Path]) -> tuple[list[Gallery], list[str]]:
    """The galleries that load, in the order of their file names, and one line for each problem.

    A gallery's own file may stand in place of a folder.
    """
    paths: dict[Path, Path] = {}  # by where it really is, so that a file named twice loads once
    problems: list[str] = []
    for folder in folders:
        try:
            paths |= {path.resolve(): path for path in _gallery_files(folder.expanduser())}
        except InputError as error:
            problems.append(str(error))

    galleries: list[Gallery] = []
    owners: dict[str, Path] = {}  # the file in which each preset's name stands
    for path in paths.values():
        try:
            gallery = _read_gallery(path)
            owners |= _claim_names(gallery, path, owners)
        except* InputError as mistakes:
            problems += map(str, mistakes.exceptions)
        else:
            galleries.append(gallery)
            problems += _unreadable_files(gallery, path)
    return galleries, problems


def _gallery_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    try:
        paths = [
            path
            for path in folder.iterdir()
            # Editors and macOS leave hidden files with the same extension.
            if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
        ]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from error
    if not paths:
        raise InputError(f"{folder}: holds no .yaml file.")
    return sorted(paths, key=lambda path: path.name.casefold())


def _read_gallery(path: Path) -> Gallery:
    content = read_mapping(path, as_text=True)
    if content.pop("format", None) != "1":
        raise InputError(f"{path}: format: this version reads galleries with `format: 1`.")
    if not content.get("presets"):
        raise InputError(f"{path}: presets: a gallery needs at least one.")
    try:
        checked = _GalleryFile.model_validate(content, context={"folder": path.parent})
    except ValidationError as error:
        lines = mistakes_in(content, "preset", error)
        raise ExceptionGroup(str(path), [InputError(f"{path}: {m}") for m in lines]) from error
    return Gallery(checked.title, checked.presets)


def _unreadable_files(gallery: Gallery, path: Path) -> Iterator[str]:
    """Such a file spoils only its own preset, so the gallery still loads."""
    from omni_demo.media.reader import check_format  # it loads the libraries that read files

    for preset in gallery.presets:
        files = [file for turn in (preset, *preset.follow_ups) for file in turn.files]
        for file in filter(None, [preset.cover, *files]):
            try:
                check_format(file)
            except InputError as error:
                yield f"{path}: preset {preset.name!r}: {error}"


def _claim_names(gallery: Gallery, path: Path, owners: Mapping[str, Path]) -> dict[str, Path]:
    claimed: dict[str, Path] = {}
    for preset in gallery.presets:
        if owner := owners.get(preset.name) or claimed.get(preset.name):
            raise InputError(f"{path}: preset {preset.name!r}: name: already used in {owner}.")
        claimed[preset.name] = path
    return claimed


def write_preset(
    destination_zip: Path,
    title: str,
    turns: Sequence[tuple[str, Sequence[Path]]],
    settings: Settings,
) -> None:
    """Save prompts and their files as a gallery of one preset. Such zips can share a folder."""
    files = [file for _, of_turn in turns for file in of_turn]
    if not all(prompt.strip() or of_turn for prompt, of_turn in turns):
        raise InputError("There is nothing to save: a preset needs a prompt or files.")
    title = title.strip() or "Saved preset"
    changed = {
        key: getattr(settings, key)
        for key in PresetSettings.model_fields
        if getattr(settings, key) != getattr(Settings(), key)
    }
    outline = [(prompt, len(of_turn)) for prompt, of_turn in turns]
    fingerprint = hashlib.sha256(repr((title, outline, changed)).encode())
    for file in files:
        try:
            with file.open("rb") as content:
                fingerprint.update(hashlib.file_digest(content, "sha256").digest())
        except OSError as error:
            raise InputError(f"{file.name}: {error.strerror}.") from error

    name = f"{_slug(title)}-{fingerprint.hexdigest()[:6]}"
    members = {
        f"{name}/{number}-{_slug(file.stem)}.{_slug(file.suffix)}": file
        for number, file in enumerate(files, start=1)
    }
    unused = iter(members)
    first, *later = [
        {"prompt": prompt, "files": [next(unused) for _ in of_turn]} for prompt, of_turn in turns
    ]
    preset = {"name": name, "title": title, **first, "settings": changed, "follow_ups": later}
    gallery = {"format": 1, "title": title, "presets": [preset]}
    with zipfile.ZipFile(destination_zip, "w", strict_timestamps=False) as archive:
        text = yaml.safe_dump(gallery, allow_unicode=True, sort_keys=False)
        archive.writestr(f"{name}.yaml", text)
        for member, file in members.items():
            archive.write(file, member)


def _slug(text: str) -> str:
    """Safe in a link, and as a file name on any system."""
    return "-".join(re.findall(r"\w+", text.lower()))[:40] or "untitled"
