"""`deploy --model` and `--site`: the Space runs what its owner runs."""

import json
import os
import re
import shlex
from unittest.mock import patch

import numpy as np
import pytest
import yaml
from huggingface_hub import SpaceCard
from PIL import ExifTags, Image
from safetensors.numpy import save_file

from omni_demo.engines.omni.sources import Source
from omni_demo.errors import EngineError
from omni_demo.presets import SHIPPED_GALLERIES, load_galleries
from omni_demo.profiles import BUILT_IN, load_profile
from omni_demo.site_file import load_site
from tests.spaces.mock_hub import TOKEN

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=")  # the hub client's own

ADD_TOKEN = "add a read-only token to the Space's secrets, as HF_TOKEN"
GALLERY = "{format: 1, title: %s, presets: {name: %s, title: A, prompt: A}}"


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch, little_to_upload):
    """A hub name's small files are read from the folder of that name in here."""
    folder = tmp_path / "hub"

    class OnTheHub(Source):
        def __init__(self, name):
            if not (folder / name).is_dir():
                raise EngineError(f"Could not download {name}.")
            super().__init__(str(folder / name))
            self.name = name

    monkeypatch.setattr("omni_demo.spaces.model.Source", OnTheHub)
    return folder


def write_adapter(folder, record):
    folder.mkdir(parents=True)
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": record}))
    save_file({"lora_A.weight": np.zeros((1, 3584))}, folder / "adapter_model.safetensors")
    return folder


def write_profile(path, like="qwen2.5-omni-7b", **keys):
    content = yaml.safe_load(BUILT_IN[like].read_text()) | keys
    path.write_text("# a private note\n" + yaml.safe_dump(content))
    return path


def variables_of(hub):
    """Those that the Space's app.py sets before it makes the app."""
    with patch.dict(os.environ, hub.variables, clear=True):
        exec(hub.files["app.py"].partition(b'"""')[0])
        return dict(os.environ)


def test_a_profile_file_goes_with_the_app_and_is_named_before_the_upload(
    hub, deploy, tmp_path, monkeypatch
):
    mine = write_profile(tmp_path / "mine.yaml", title="Bird → Guide", max_tokens=99)
    monkeypatch.setenv("OMNI_MODEL", str(mine))
    said = deploy("ada/omni", "--hardware", "l40sx1").stderr
    assert said.index("It will run Bird → Guide (Qwen/Qwen2.5-Omni-7B).") < said.index("Uploading")
    assert ADD_TOKEN not in said
    space = hub.check_out(tmp_path / "space")
    assert load_profile(space / variables_of(hub)["OMNI_MODEL"]) == load_profile(mine)
    assert not [place for place in hub.files if b"a private note" in hub.files[place]]


def test_a_base_that_is_another_profile_file_goes_as_the_model_that_it_names(hub, deploy, tmp_path):
    base = write_profile(tmp_path / "base.yaml", model="ada/base", revision="v2")
    mine = write_profile(tmp_path / "mine.yaml", model="ada/birds", base=str(base))
    assert "ada/base is not open to all" in deploy("ada/omni", "--model", mine).stderr
    assert yaml.safe_load(hub.files["own/model.yaml"])["base"] == "ada/base@v2"


@pytest.mark.parametrize(
    ("flags", "words", "variables"),
    [
        ([], f"It will run {load_profile('cpu').title}.", {}),
        (["--hardware", "l4x1"], "It will run the best profile that fits its GPU.", {}),
        (
            ["--model", "qwen2.5-omni-3b"],
            "will not start on cpu-basic",
            {"MODEL": "qwen2.5-omni-3b"},
        ),
        (["--model", "ada/birds"], "on the base Qwen/Qwen2.5-Omni-7B.", {"MODEL": "ada/birds"}),
        (
            ["--model", "ada/unread@v'2"],
            "ada/unread@v'2 was not checked",
            {"MODEL": "ada/unread@v'2"},
        ),
        (
            ["--model", "ada/birds", "--base", "qwen2.5-omni-7b"],
            "It will run ada/birds, on the base Qwen/Qwen2.5-Omni-7B.",
            {"MODEL": "ada/birds", "BASE": "qwen2.5-omni-7b"},
        ),
    ],
)
def test_the_space_is_given_the_model_that_deploy_names(
    hub, deploy, checkpoints, flags, words, variables
):
    write_adapter(checkpoints / "ada/birds", "Qwen/Qwen2.5-Omni-7B")
    run = deploy("ada/omni", *flags)
    assert run.returncode == 0 and words in run.stderr, run.stderr
    assert variables_of(hub) == {f"OMNI_{name}": value for name, value in variables.items()}


def test_a_variable_in_the_spaces_settings_stands_until_deploy_names_a_model(hub, deploy):
    deploy("ada/omni")
    hub.variables = {"OMNI_MODEL": "ada/old", "OMNI_BASE": "ada/base", "OMNI_PRESETS": "/data"}
    assert "It will run ada/old, which its variable" in deploy("ada/omni").stderr
    assert "Removing the Space's variable OMNI_MODEL" in deploy("ada/omni", "--model=cpu").stderr
    assert variables_of(hub) == {"OMNI_MODEL": "cpu", "OMNI_PRESETS": "/data"}


@pytest.mark.parametrize("models", [{}, {"ada/birds": "manual"}, {"ada/birds": False}])
def test_a_closed_model_gets_advice_and_never_the_owners_token(hub, deploy, models):
    hub.models = models
    run = deploy("ada/omni", "--model", "ada/birds", "--public")
    assert (run.returncode, ADD_TOKEN in run.stderr) == (0, models.get("ada/birds") is not False)
    assert "HF_TOKEN" not in hub.secrets | hub.variables
    assert not [place for place in hub.files if TOKEN.encode() in hub.files[place]]


@pytest.mark.parametrize("named_by", ["--model", "--base", "`model`", "`voices.model`", "record"])
def test_a_local_checkpoint_gets_the_command_that_puts_it_on_the_hub(
    hub, deploy, tmp_path, checkpoints, named_by
):
    folder = tmp_path / "Ada's birds"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    write_adapter(checkpoints / "ada/birds", str(folder))
    voices = {"model": folder.name, "files": {"A": "a.onnx"}}
    flags = {
        "--model": [folder],
        "--base": ["ada/birds", "--base", folder],
        "`model`": [write_profile(tmp_path / "omni.yaml", model=folder.name)],
        "`voices.model`": [write_profile(tmp_path / "cpu.yaml", "cpu", voices=voices)],
        "record": ["ada/birds"],
    }
    run = deploy("ada/omni", "--model", *flags[named_by])
    assert (run.returncode, hub.files) == (2, None)
    command, advice = re.search(r"`(hf .*?)`(.*)", run.stderr).groups()
    assert shlex.split(command)[:5] == ["hf", "upload", "USER/Ada-s-birds", str(folder), "."]
    assert named_by.replace("record", "--base") in advice


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("cpu", "cannot run on ZeroGPU: only Qwen2.5-Omni"),
        ("qwen2.5-omni-7b-fp8", "cannot run on ZeroGPU: the torch host takes only unquantized"),
        (
            "Qwen/Qwen2.5-Omni-7B-AWQ",
            "cannot run on ZeroGPU: the torch host takes only unquantized",
        ),
        ("ada/llama", "it is a model of type llama"),
    ],
)
def test_what_the_space_could_not_run_is_refused_before_it_is_made(
    hub, deploy, checkpoints, model, words
):
    (checkpoints / "ada/llama").mkdir(parents=True)
    (checkpoints / "ada/llama/config.json").write_text('{"model_type": "llama"}')
    run = deploy("ada/omni", "--hardware", "zero-a10g", "--model", model)
    assert run.returncode and words in run.stderr and hub.files is None


@pytest.mark.parametrize(
    ("kind", "words"),
    [("qwen2_5_omni", "non-commercial use only"), ("qwen3_omni_moe", "cannot run on ZeroGPU")],
)
def test_a_whole_fine_tune_is_judged_as_the_published_model_of_its_shapes(
    hub, deploy, checkpoints, kind, words
):
    (folder := checkpoints / "ada/tuned").mkdir(parents=True)
    config = {"model_type": f"{kind}_thinker", "text_config": {"hidden_size": 2048}}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"lm_head.weight": np.zeros(1)}, folder / "model.safetensors")
    assert words in deploy("ada/omni", "--hardware", "zero-a10g", "--model", "ada/tuned").stderr


def test_a_long_description_with_no_spaces_is_shortened_and_not_emptied(hub, deploy, tmp_path):
    (tmp_path / "site.yaml").write_text(f"format: 1\ndescription: {'鸟' * 70}", "utf-8")
    deploy("ada/omni", "--site", tmp_path / "site.yaml")
    assert SpaceCard(hub.files["README.md"].decode()).data.short_description == "鸟" * 59 + "…"


@pytest.mark.parametrize(
    ("galleries", "has_presets", "titles"),
    [
        ("[owls.yaml, sound]", True, ["Owls", "Sound", "Gulls"]),
        ("", True, ["Pictures", "Gulls"]),
        ("[]", False, []),
    ],
)
def test_the_site_goes_with_its_logo_and_only_the_galleries_that_were_named(
    hub, deploy, tmp_path, monkeypatch, galleries, has_presets, titles
):
    for name in ("owls", "gulls/gulls", "private/private"):
        path = tmp_path / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(GALLERY % (path.stem.title(), path.stem))
    monkeypatch.setattr("omni_demo.spaces.contents.SHIPPED_GALLERIES", SHIPPED_GALLERIES[:1])
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Ada at home"
    Image.new("RGB", (8, 8)).save(tmp_path / "Bird.JPG", exif=exif)
    (tmp_path / "site.yaml").write_text(
        f"format: 1\ntitle: 'Birds: 1.10'\ndescription: {'Ask about any bird. ' * 9}\n"
        f"logo: Bird.JPG\nlinks: {{Paper: 'https://example.org'}}\npersona: no\nvoice: Ethan\n"
        f"galleries: {galleries}\n"
    )
    monkeypatch.setenv("OMNI_SITE", str(tmp_path / "site.yaml"))
    monkeypatch.setenv("OMNI_PRESETS", str(tmp_path / "private"))
    run = deploy("ada/omni", *(["--presets", tmp_path / "gulls"] * has_presets))
    assert "Its page is Birds: 1.10" in run.stderr

    space, own = hub.check_out(tmp_path / "space"), load_site(tmp_path / "site.yaml")
    there = load_site(space / variables_of(hub)["OMNI_SITE"])
    paths = {"logo", "galleries"}
    assert there.model_dump(exclude=paths) == own.model_dump(exclude=paths)
    assert there.logo.is_relative_to(space) and b"Ada" not in there.logo.read_bytes()
    shown = load_galleries([space / "presets"] if there.galleries else [])
    assert ([gallery.title for gallery in shown[0]], shown[1]) == (titles, [])
    assert (space / "presets").is_dir() and (space / "assets").is_dir()  # pyproject.toml's parts
    card = SpaceCard(hub.files["README.md"].decode()).data
    assert card.title == own.title and len(card["short_description"]) <= 60
