"""The rules that hold the package together."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from omni_demo.library import Model
from omni_demo.profiles import load_profile
from omni_demo.profiles.schema import CommonProfile

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "omni_demo"


def imports(path):
    for file in path.rglob("*.py") if path.is_dir() else [path]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_requirements_pin_every_dependency_of_the_gpu_set():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (ROOT / "requirements.txt").read_text().splitlines())
    for wanted in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["gpu"]
    ):
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted}: run `make requirements`"


@pytest.mark.parametrize(
    ("layer", "above"),
    [
        ("media", ["conversation", "engines", "web", "measure", "cli"]),
        ("conversation.py", ["engines", "web", "measure", "cli"]),
        ("hosts", ["conversation", "media", "engines", "web", "measure", "cli"]),
        ("profiles", ["hosts", "engines", "chat", "web", "measure", "cli"]),
        ("engines", ["chat", "turns", "web", "measure", "cli"]),
        ("turns", ["chat", "web", "measure", "cli"]),
        ("chat.py", ["web", "measure", "cli"]),
        ("measure", ["web", "cli"]),
        ("web", ["measure", "cli"]),
    ],
)
def test_imports_point_one_way(layer, above):
    forbidden = tuple(f"omni_demo.{name}" for name in above) + ("gradio",) * (layer != "web")
    assert not [name for name in imports(PACKAGE / layer) if name.startswith(forbidden)]


def test_only_its_host_and_the_models_that_it_loads_touch_vllm():
    users = {
        file.name if file.name == "vllm_model.py" else file.parent
        for file in PACKAGE.rglob("*.py")
        for name in imports(file)
        if name.startswith("vllm")
    }
    assert users == {PACKAGE / "hosts/vllm", "vllm_model.py"}


def test_the_command_line_and_the_page_load_no_torch():
    script = "import sys, omni_demo.cli, omni_demo.web.server; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "omni_demo.web.server" in loaded.stdout.split()
    assert not {"torch", "vllm", "transformers"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.stem
)
def test_every_link_in_the_docs_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{target}#{anchor}"


def test_the_architecture_guides_engine_answers():
    example = {}
    exec(
        (ROOT / "docs/architecture.md").read_text().split("```")[1].removeprefix("python"), example
    )
    common = load_profile("qwen2.5-omni-7b").model_dump(include=set(CommonProfile.model_fields))
    engine = example["EchoEngine"](example["EchoProfile"](engine="echo", **common), print)
    with Model(load_profile("cpu"), engine) as model:
        *words, done = model.chat().ask("Look", ROOT / "assets/sign.jpg")
    assert ([word.text for word in words], done.finish) == (["Look ", "sign.jpg "], "stop")
