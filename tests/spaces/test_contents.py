import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement

from omni_demo.presets import BUILT_IN_GALLERIES, SHIPPED_GALLERIES
from omni_demo.profiles import BUILT_IN
from omni_demo.spaces.contents import contents, for_zero_gpu

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def space():
    return contents([])


def test_the_space_holds_the_whole_package(space):
    files = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "omni_demo").rglob("[!.]*.*")
        if path.suffix != ".pyc"
    }
    assert files <= space.keys()


def test_every_gallery_of_the_project_is_named_as_shipped():
    assert sorted(BUILT_IN_GALLERIES.glob("[0-9]-*.yaml")) == list(SHIPPED_GALLERIES)


def test_every_built_in_profile_is_uploaded(space):
    assert {f"omni_demo/profiles/{name}.yaml" for name in BUILT_IN} <= space.keys()


def test_stray_files_in_a_checkout_stay_behind(space, tmp_path):
    for part in {place.partition("/")[0] for place in space}:
        (shutil.copytree if (ROOT / part).is_dir() else shutil.copy)(ROOT / part, tmp_path / part)
    in_package = [".env", "key.pem", "keys.yaml", "chat.py~", ".venv/site.py", "notes.html"]
    in_package += ["profiles/mine.yaml"]
    strays = ["docs/notes.md", "assets/me.jpg", "presets/mine.yaml"]
    for name in [*strays, *(f"omni_demo/{name}" for name in in_package)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            "{format: 1, title: A, presets: {name: a, title: A, prompt: A}}"
        )
    script = "from omni_demo.spaces.contents import *; print(PROJECT, *contents([]), sep='\\n')"
    listed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert set(listed.splitlines()) == {str(tmp_path.resolve()), *space}


def test_the_space_the_image_and_the_wheel_hold_the_same_parts_of_the_project(space):
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    in_space = {place.partition("/")[0] for place in space}
    assert in_space == {line[1:] for line in ignored if line.startswith("!")}
    assert in_space == {"omni_demo", *build["targets"]["wheel"]["force-include"]}


def test_the_readme_describes_a_docker_space_on_the_images_port(space):
    card = SpaceCard(space["README.md"].decode()).data
    assert card.sdk == "docker"
    assert f"EXPOSE {card.app_port}\n" in (ROOT / "Dockerfile").read_text()
    assert len(card["short_description"]) <= 60  # the hub refuses more


def test_a_gradio_spaces_requirements_allow_what_spaces_installs_beside_them(space):
    files = for_zero_gpu(space, None)
    card = SpaceCard(files["README.md"].decode()).data
    assert (card.sdk, card.python_version, card.app_file) == ("gradio", "3.12", "app.py")
    lines = files["requirements.txt"].decode().splitlines()
    ours = {each.name: each.specifier for each in map(Requirement, lines)}
    assert "vllm" not in ours
    [pydantic] = re.findall(r"pydantic<=([\d.]+)\S*; extra == 'mcp'", "\n".join(requires("gradio")))
    theirs = {
        "gradio": card.sdk_version,
        "pydantic": pydantic,
        "torch": "2.13.0",
        "spaces": "0.51.3",
    }
    assert [name for name, version in theirs.items() if version not in ours[name]] == []


def test_the_image_keeps_no_symbolic_links_on_a_spaces_storage():
    assert "export HOME=/data HF_HUB_DISABLE_SYMLINKS=1;" in (ROOT / "Dockerfile").read_text()
