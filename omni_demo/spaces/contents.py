"""The files of a Space. Only what is named here, or by the owner, leaves the machine."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import yaml

from omni_demo.errors import InputError
from omni_demo.presets import ASSETS, SHIPPED_GALLERIES, Gallery, load_galleries
from omni_demo.site_file import SiteFile
from omni_demo.spaces.location import without_location
from omni_demo.spaces.model import SpaceModel

Contents = dict[str, bytes]  # by each file's path in the Space

PROJECT = ASSETS.parent  # the checkout, or the wheel's copy of these parts of it
PACKAGE = Path(__file__).resolve().parents[1]
TOP_FILES = ("Dockerfile", "LICENSE", "README.md", "app.py", "pyproject.toml", "requirements.txt")
# By name, since people keep their own copies beside these.
PROFILES = (
    *("cpu", "cpu-large", "granite-speech-3.3-2b", "granite-speech-3.3-8b", "qwen2.5-omni-3b"),
    *("qwen2.5-omni-7b", "qwen2.5-omni-7b-awq", "qwen2.5-omni-7b-fp8"),
    *("qwen3-omni-30b", "qwen3-omni-30b-fp8"),
)
PACKAGE_FILES = (
    "**/*.py",
    "engines/cascade/intents.yaml",
    "measure/evaluation/page.html",
    *(f"profiles/{name}.yaml" for name in PROFILES),
    *(f"web/**/*.{suffix}" for suffix in ("html", "css", "js", "svg")),
)
DESCRIPTION = "Photos, video and voice in; streamed speech and text out"
SITE = "own/site.yaml"


def contents(
    gallery_folders: Sequence[Path], site: SiteFile | None = None, model: SpaceModel | None = None
) -> Contents:
    """Those of a Docker Space."""
    names_galleries = site and "galleries" in site.model_fields_set
    shown = site.galleries if site and names_galleries else SHIPPED_GALLERIES
    galleries, problems = load_galleries([*shown, *gallery_folders])
    if problems:
        raise InputError(" ".join(problems))
    files = {name: (PROJECT / name).read_bytes() for name in TOP_FILES}
    for path in (path for pattern in PACKAGE_FILES for path in PACKAGE.glob(pattern)):
        place = path.relative_to(PACKAGE.parent)
        if not any(part.startswith(".") or part == "bundled" for part in place.parts):
            files[place.as_posix()] = path.read_bytes()
    files |= _rewritten(galleries)
    for folder in ("assets/", "presets/"):  # the package does not install without them
        if not any(place.startswith(folder) for place in files):
            files[f"{folder}.keep"] = b""

    variables: dict[str, str] = {}
    if model:
        files |= model.files
        variables |= model.variables
    if site:
        files |= _site_files(site, has_galleries=bool(galleries))
        variables["OMNI_SITE"] = SITE
    files["app.py"] = _setting(variables) + files["app.py"]
    return files | {"README.md": _readme(site, sdk="docker", app_port=7860)}


def for_zero_gpu(files: Contents, site: SiteFile | None) -> Contents:
    """The same app as a Gradio Space, which Spaces installs with pip and starts by itself."""
    [gradio] = re.findall(r"^gradio==(\S+)", files["requirements.txt"].decode(), re.MULTILINE)
    project = tomllib.loads(files["pyproject.toml"].decode())["project"]
    # Ranges, not our pins: the same command installs gradio[oauth,mcp], whose limits are tighter.
    required = [*project["dependencies"], *project["optional-dependencies"]["zero-gpu"]]
    readme = _readme(
        site,
        sdk="gradio",
        sdk_version=gradio,
        python_version="3.12",
        app_file="app.py",
        startup_duration_timeout="1h",  # the port opens only once the weights are loaded
    )
    changed = {"README.md": readme, "requirements.txt": "\n".join([*required, ""]).encode()}
    return {place: files[place] for place in files if place != "Dockerfile"} | changed


def _readme(site: SiteFile | None, **settings: object) -> bytes:
    """Its front matter holds the Space's settings."""
    site = site or SiteFile()
    words = " ".join((site.description or DESCRIPTION).split())
    card = {
        "title": site.title,
        "emoji": "🗣️",
        # The hub refuses a longer one. The page shows it whole.
        "short_description": words if len(words) <= 60 else f"{words[:59]}…",
        "license": "apache-2.0",
    }
    return b"---\n%s---\n\n%s" % (_as_yaml(card | settings), (PROJECT / "README.md").read_bytes())


def _setting(variables: dict[str, str]) -> bytes:
    """Lines for the top of app.py, so that one commit changes both the app and what it runs."""
    lines = [f"os.environ.setdefault({name!r}, {value!r})" for name, value in variables.items()]
    opening = ["# From `omni-demo deploy`. The Space's own variables outrank these.", "import os"]
    return "\n".join([*opening, *lines, "\n"]).encode() if variables else b""


def _site_files(site: SiteFile, has_galleries: bool) -> Contents:
    """In the Space, presets/ holds just the galleries that show, so the file need name none."""
    document = {"format": 1} | site.model_dump(exclude_defaults=True, exclude={"galleries"})
    files = {}
    if logo := site.logo:
        document["logo"] = name = f"logo{logo.suffix.lower()}"
        files[f"own/{name}"] = logo.read_bytes() if name == "logo.svg" else without_location(logo)
    return files | {SITE: _as_yaml(document | ({} if has_galleries else {"galleries": []}))}


def _as_yaml(document: dict, dumper: type[yaml.SafeDumper] = yaml.SafeDumper) -> bytes:
    return yaml.dump(document, Dumper=dumper, allow_unicode=True, sort_keys=False).encode()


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
        written[f"presets/{number:03}.yaml"] = _as_yaml(document, Dumper)
    return written | {place: without_location(path) for path, place in places.items()}
