"""`omni-demo deploy`, through the real huggingface_hub, against a mock of the hub."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import SpaceCard

from omni_demo.presets import BUILT_IN_GALLERIES, load_galleries
from tests.spaces.conftest import SECRETS, without_location
from tests.spaces.mock_hub import TOKEN

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=")  # the hub client's own

ROOT = Path(__file__).parents[2]
OURS = {"omni_demo/__init__.py": b"old"}
GALLERY = """\
format: 1
title: Ours → theirs
presets:
  - name: own
    title: "12.40"
    files: [../elsewhere/a photo.jpg, ../another/a photo.jpg]
    needs: [pictures]
    settings: {speak: false, temperature: 0}
    follow_ups: [{prompt: "no", files: ../elsewhere/a photo.jpg, expect: "null"}]
"""


@pytest.fixture
def own(tmp_path):
    """A folder with a gallery whose files lie outside it, among files that it does not name."""
    for folder, asset in [("own", "sign"), ("elsewhere", "menu"), ("another", "chart")]:
        (tmp_path / folder).mkdir()
        shutil.copy(ROOT / f"assets/{asset}.jpg", tmp_path / folder / "a photo.jpg")
        (tmp_path / folder / ".env").write_text("SECRET=1")
    (tmp_path / "own/gallery.yaml").write_text(GALLERY)
    return tmp_path / "own"


def as_shown(content_of, *folders):
    """Galleries, with each file as its name and content, wherever it lies."""

    def shown(value):
        match value:
            case Path():
                return value.name, content_of(value)
            case dict():
                return {key: shown(each) for key, each in value.items()}
            case tuple():
                return tuple(map(shown, value))
        return value

    galleries, problems = load_galleries(folders)
    assert not problems
    return [(each.title, [shown(p.model_dump()) for p in each.presets]) for each in galleries]


def test_a_new_space_is_private_and_gets_the_app_and_every_gallery_with_its_media(
    hub, deploy, own, tmp_path
):
    run = deploy("ada/omni", "--hardware", "l40sx1", "--presets", own)
    assert (run.returncode, run.stdout) == (0, f"{hub.url}/spaces/ada/omni\n"), run.stderr
    wanted = {"sdk": "docker", "type": "space", "visibility": "private", "hardware": "l40sx1"}
    assert wanted.items() <= hub.settings.items()
    assert hub.secrets == {}  # the hub's own sign-in takes the header that our key would need
    hub.check_out(tmp_path / "space")
    assert as_shown(Path.read_bytes, tmp_path / "space/presets") == as_shown(
        without_location, BUILT_IN_GALLERIES, own
    )
    assert len([place for place in hub.files if place.startswith("assets/own/")]) == 2
    assert not [place for place, content in hub.files.items() if bytes(tmp_path) in content]
    assert hub.files["Dockerfile"] == (ROOT / "Dockerfile").read_bytes()


@pytest.mark.parametrize(
    ("before", "stored", "flags", "after", "secrets"),
    [
        (None, {}, ["--public"], "public", SECRETS),
        (None, {}, ["--private"], "private", {}),
        ("private", {}, [], "private", {}),
        ("private", {}, ["--public"], "private", SECRETS),
        ("public", {}, ["--private"], "private", {}),
        ("public", {"OMNI_AUTH": "a:b"}, [], "public", SECRETS | {"OMNI_AUTH": "a:b"}),
        ("public", {"OMNI_AUTH": "a:b"}, ["--public"], "public", SECRETS),
    ],
)
@pytest.mark.usefixtures("little_to_upload")
def test_only_a_new_space_is_made_public_and_never_before_it_has_its_secrets(
    hub, deploy, before, stored, flags, after, secrets
):
    if before:
        hub.files, hub.settings, hub.secrets = dict(OURS), {"visibility": before}, dict(stored)
    run = deploy("ada/omni", *flags)
    assert run.returncode == 0, run.stderr
    assert (hub.settings["visibility"], hub.secrets_at_commit) == (after, secrets)
    assert f"ada/omni is {after}." in run.stderr
    assert ("OMNI_API_KEY as a secret" in run.stderr) == bool(secrets)


@pytest.mark.parametrize(
    ("before", "flags", "sdk"),
    [
        (None, ["--hardware", "zero-a10g"], "gradio"),
        ("zero-a10g", [], "gradio"),
        ("l4x1", ["--hardware", "zero-a10g"], "gradio"),
        ("zero-a10g", ["--hardware", "l4x1"], "docker"),
    ],
)
@pytest.mark.usefixtures("little_to_upload")
def test_a_space_on_zero_gpu_is_a_gradio_space(hub, deploy, before, flags, sdk):
    if before:
        assert deploy("ada/omni", "--hardware", before).returncode == 0
    run = deploy("ada/omni", *flags)
    assert run.returncode == 0, run.stderr
    assert SpaceCard(hub.files["README.md"].decode()).data.sdk == sdk
    assert before or hub.settings["sdk"] == sdk
    is_free = sdk == "gradio"
    assert (hub.settings["hardware"] == "zero-a10g") == is_free
    assert ("It will run Qwen2.5-Omni-7B." in run.stderr) == is_free
    assert ("Dockerfile" in hub.files) == ("billed" in run.stderr) == (not is_free)


def test_nothing_is_uploaded_if_the_secrets_are_refused(hub, deploy):
    hub.refusals = {"secrets": (403, "No")}
    assert deploy("ada/omni", "--public").returncode == 1
    assert "app.py" not in hub.files


def test_a_public_space_with_no_secrets_is_said_to_be_open(deploy):
    assert "no sign-in or key" in deploy("ada/omni", "--public", secrets={}).stderr


@pytest.mark.parametrize(
    ("before", "flags", "sleep_s"),
    [
        (None, ["--hardware", "l40sx1"], 1800),
        (None, [], None),
        (None, ["--hardware", "zero-a10g"], None),
        ({"hardware": "cpu-basic"}, ["--hardware", "l40sx1"], 1800),
        ({"hardware": "l40sx1"}, [], 1800),
        ({"hardware": "l4x1", "sleepTimeSeconds": 300}, ["--hardware", "l40sx1"], 300),
    ],
)
@pytest.mark.usefixtures("little_to_upload")
def test_paid_hardware_sleeps_when_idle(hub, deploy, before, flags, sleep_s):
    if before:
        hub.files, hub.settings = dict(OURS), hub.settings | before
    run = deploy("ada/omni", *flags)
    assert (run.returncode, hub.settings.get("sleepTimeSeconds")) == (0, sleep_s)
    assert ("sleeps after" in run.stderr) == bool(sleep_s)


def test_a_redeploy_removes_only_what_the_last_one_listed(hub, deploy, own):
    deploy("ada/omni", "--presets", own)
    theirs = ["omni_demo/profiles/mine.yaml", "omni_demo/mine.py", "presets/099.yaml"]
    hub.files |= dict.fromkeys(theirs, b"theirs")
    before = set(hub.files)
    run = deploy("ada/omni")
    assert run.returncode == 0, run.stderr
    gallery, *photos = sorted(before - hub.files.keys(), reverse=True)
    assert (gallery, [Path(each).name for each in photos]) == (
        "presets/005.yaml",
        ["a photo.jpg"] * 2,
    )
    assert "Removing presets/005.yaml" in run.stderr


def test_with_no_list_only_modules_and_generated_galleries_are_removed(hub, deploy):
    outdated = {"omni_demo/gone.py", "presets/009.yaml", "assets/own/7/photo.jpg"}
    theirs = {"omni_demo/profiles/mine.yaml", "presets/mine.yaml", "assets/a.jpg", "docs/a.md"}
    hub.files = OURS | dict.fromkeys(outdated | theirs, b"old")
    assert deploy("ada/omni").returncode == 0
    assert hub.files.keys() & (outdated | theirs) == theirs
    assert hub.files["omni_demo/__init__.py"] != b"old"


def test_a_space_that_holds_another_app_is_left_alone(hub, deploy):
    hub.files = {"app.py": b"theirs"}
    run = deploy("ada/other", "--private")
    assert run.returncode == 2
    assert "holds another app" in run.stderr
    assert (hub.files, hub.settings) == ({"app.py": b"theirs"}, {"visibility": "public"})


def test_a_dry_run_needs_no_token_and_sends_nothing(hub, deploy):
    run = deploy("ada/omni", "--dry-run", token="")
    assert run.returncode == 0, run.stderr
    assert {"Dockerfile", "assets/receipt.jpg"} <= set(run.stdout.splitlines())
    assert not hub.requests


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        (["ada/omni"], "", "There is no Hugging Face token. Run `hf auth login`"),
        (["ada/omni", "--public", "--private"], TOKEN, "not both"),
        (["omni"], TOKEN, "USER/SPACE"),
        (["ada/my space"], TOKEN, "ada/my space"),
        (["ada/omni", "--model", "mine.yaml"], TOKEN, "mine.yaml: neither a profile file"),
        (["ada/omni", "--base", "ada/base"], TOKEN, "name that with --model"),
        (["ada/omni", "--site", "no-site.yaml"], TOKEN, "no-site.yaml: No such file"),
        (["ada/omni", "--hardware", "abacus"], TOKEN, "Choose from cpu-basic, cpu-upgrade"),
        (["ada/omni", "--presets", "no-such-folder"], TOKEN, "no-such-folder: No such file"),
    ],
)
def test_bad_input_is_refused_before_any_request(hub, deploy, arguments, token, words):
    run = deploy(*arguments, token=token)
    assert run.returncode == 2
    assert words in run.stderr.splitlines()[-1]
    assert not hub.requests


@pytest.mark.parametrize(
    ("token", "refusals", "line"),
    [
        (
            "wrong",
            {},
            "Could not look up ada/omni: Invalid credentials in Authorization header. Run",
        ),
        (
            TOKEN,
            {"hardware": (402, "Add a\npayment method")},
            "Could not set the hardware of ada/omni, though its files are uploaded: "
            "Add a payment method. A Docker Space needs a paid plan",
        ),
        (
            TOKEN,
            {"create": (429, "Slow down")},
            "Could not create ada/omni: Slow down. The hub has had too many requests",
        ),
    ],
)
def test_a_refusal_is_one_plain_line(hub, deploy, token, refusals, line):
    hub.refusals = refusals
    run = deploy("ada/omni", "--hardware", "l4x1", token=token)
    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith(line)
