"""Converting a model, and what becomes of a model's damaged files."""

import re
import shutil
from functools import partial

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from omni_demo.engines.small_models import convert
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint
from omni_demo.engines.speech.voices import PiperVoice, fetch_voices
from omni_demo.engines.speech.whisper import OnnxWhisper
from omni_demo.errors import EngineError
from tests.engines.cascade.asking import PROFILE, quiet


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    return tmp_path


def converted(checkpoint, load=lambda folder: folder):
    return convert.load_converted("smolvlm", str(checkpoint), load, quiet)


def cut_short(path):
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size * 2 // 3)


@pytest.mark.slow
def test_a_failed_conversion_gives_its_cause_and_leaves_nothing_behind(checkpoint):
    with pytest.raises(EngineError, match=r"Could not convert .* no attribute 'text_config'"):
        converted(checkpoint)
    assert not any(path.is_dir() for path in (checkpoint / "cache/omni-demo").iterdir())


def test_a_checkpoint_is_converted_once_and_again_when_it_changes(checkpoint, monkeypatch):
    runs = []
    monkeypatch.setattr(convert, "_run_converter", lambda kind, _, to: runs.append(to.mkdir()))
    first = converted(checkpoint)
    assert converted(checkpoint) == first and len(runs) == 1
    (checkpoint / "config.json").write_text("{}")
    assert converted(checkpoint) != first and len(runs) == 2


def test_a_full_disk_says_what_to_do(checkpoint, monkeypatch):
    def fill(*args):
        raise ChildProcessError("OSError: [Errno 28] No space left on device")

    monkeypatch.setattr(convert, "_run_converter", fill)
    with pytest.raises(EngineError, match=r"is full\. Free some space"):
        converted(checkpoint)


@pytest.mark.parametrize("name", ["encoder.onnx", "encoder.weights", "tokenizer.json"])
def test_a_converted_model_that_is_cut_short_is_converted_again(tmp_path, monkeypatch, name):
    whole = convert.load_converted("whisper", PROFILE.listener, lambda folder: folder, quiet)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(convert, "_run_converter", lambda kind, _, to: shutil.copytree(whole, to))
    copy = convert.load_converted("whisper", PROFILE.listener, lambda folder: folder, quiet)
    cut_short(copy / name)
    convert.load_converted("whisper", PROFILE.listener, partial(OnnxWhisper, threads=1), quiet)
    assert (copy / name).stat().st_size == (whole / name).stat().st_size
    shutil.rmtree(copy)  # pytest would keep it


def test_a_model_that_converting_again_does_not_mend_is_named(checkpoint, monkeypatch):
    monkeypatch.setattr(convert, "_run_converter", lambda kind, _, to: to.mkdir())
    with pytest.raises(EngineError, match=r"^Could not load .*smolvlm.*anew: .*config\.json'\.$"):
        converted(checkpoint, partial(OnnxWhisper, threads=1))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_checkpoints_file_that_is_cut_short_is_named_with_what_it_links_to(checkpoint, name):
    save_file({"weight": np.zeros(100)}, checkpoint / "model.safetensors")
    blob = (checkpoint / name).rename(checkpoint / "blob")
    (checkpoint / name).symlink_to(blob)
    assert fetch_checkpoint(str(checkpoint), quiet) == checkpoint
    cut_short(blob)
    with pytest.raises(EngineError, match=rf"^{name} is damaged .* Delete {re.escape(str(blob))} "):
        fetch_checkpoint(str(checkpoint), quiet)


@pytest.mark.parametrize("name", ["voice.onnx", "voice.onnx.json"])
def test_a_voice_that_is_cut_short_is_named(tmp_path, name):
    model = fetch_voices(PROFILE.voices, quiet)["John"]
    for ending in ("", ".json"):
        shutil.copyfile(f"{model}{ending}", tmp_path / f"voice.onnx{ending}")
    cut_short(tmp_path / name)
    with pytest.raises(EngineError, match=rf"^{name} is damaged or cut short\. Delete .*\.$"):
        PiperVoice("John", tmp_path / "voice.onnx", 1)
