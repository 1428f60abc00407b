"""The files of a Space. Only what is named here, or by a gallery, leaves the machine."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from omni_demo.errors import InputError
from omni_demo.presets import ASSETS, SHIPPED_GALLERIES, Gallery, load_galleries
from omni_demo.spaces.location import without_location

Contents = dict[str, bytes]  # by each file's path in the Space

PROJECT = ASSETS.parent  # the checkout, or the wheel's copy of these parts of it
PACKAGE = Path(__file__).resolve().parents[1]
TOP_FILES = ("Dockerfile", "LICENSE", "README.md", "app.py", "pyproject.toml", "requirements.txt")
# By name, since people keep their own copies beside these.
PROFILES = (
    *("cpu", "granite-speech-3.3-2b", "granite-speech-3.3-8b", "qwen2.5-omni-3b"),
    *("qwen2.5-omni-7b", "qwen2.5-omni-7b-awq", "qwen2.5-omni-7b-fp8"),
)
PACKAGE_FILES = (
    "**/*.py",
    "measure/evaluation/page.html",
    *(f"profiles/{name}.yaml" for name in PROFILES),
    *(f"web/**/*.{suffix}" for suffix in ("html", "css", "js", "svg")),
)


def contents(gallery_folders: Sequence[Path]) -> Contents:
    galleries, problems = load_galleries([*SHIPPED_GALLERIES, *gallery_folders])
    if problems:
        raise InputError(" ".join(problems))
    files = {name: (PROJECT / name).read_bytes() for name in TOP_FILES}
    for path in (path for pattern in PACKAGE_FILES for path in PACKAGE.glob(pattern)):
        place = path.relative_to(PACKAGE.parent)
        if not any(part.startswith(".") or part == "bundled" for part in place.parts):
            files[place.as_posix()] = path.read_bytes()
    return files | _rewritten(galleries)


def _rewritten(galleries: Sequence[Gallery]) -> Contents:
    """A gallery's media may lie anywhere. In the Space, it all lies under assets/."""
    places: dict[Path, str] = {}

    def represent_file(dumper: yaml.SafeDumper, path: Path) -> yaml.Node:
        if path.is_relative_to(ASSETS):
            places[path] = path.relative_to(PROJECT).as_posix()
        # A folder each, as the page shows a file's name, and two may have the same.
        return dumper.represent_str(
            f"../{places.setdefault(path, f'assets/own/{len(places)}/{path.name}')}"
        )

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    Dumper.add_multi_representer(Path, represent_file)
    Dumper.add_representer(frozenset, lambda dumper, items: dumper.represent_list(sorted(items)))

    written: Contents = {}
    for number, gallery in enumerate(galleries, start=1):
        presets = [preset.model_dump(exclude_defaults=True) for preset in gallery.presets]
        document = {"format": 1, "title": gallery.title, "presets": presets}
        text = yaml.dump(document, Dumper=Dumper, allow_unicode=True, sort_keys=False)
        written[f"presets/{number:03}.yaml"] = text.encode()
    return written | {place: without_location(path) for path, place in places.items()}
