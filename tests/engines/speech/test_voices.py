"""Kokoro's voices on the real weights, and which voice is the default."""

import shutil
import subprocess
import tarfile

import jiwer
import pytest
import soxr
from pydantic import ValidationError

from omni_demo.engines.protocol import no_progress
from omni_demo.engines.speech import voices as module
from omni_demo.engines.speech.voices import load_voices
from omni_demo.errors import InputError
from omni_demo.measure.check.speech import as_spoken
from omni_demo.media import SAMPLE_RATE, Sound
from omni_demo.profiles import load_profile
from omni_demo.profiles.schema import Voices

BUILT_IN = load_profile("cpu").voices


def profile(files_from, default=None, **files):
    kokoro = {"model": BUILT_IN.kokoro.model, "files": files or BUILT_IN.kokoro.files}
    return Voices(
        model=BUILT_IN.model,
        files={"Linda": BUILT_IN.files["Linda"]},
        kokoro={**kokoro, "files_from": str(files_from)},
        default=default,
    )


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The voices as Kokoro's makers publish them on npm: not every mirror of the hub has them."""
    if not shutil.which("npm"):
        pytest.skip("npm is missing")
    folder = tmp_path_factory.mktemp("kokoro")
    subprocess.run(["npm", "pack", "kokoro-js@1.2.1"], cwd=folder, check=True, capture_output=True)
    with tarfile.open(folder / "kokoro-js-1.2.1.tgz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "package"


@pytest.fixture(scope="module")
def voices(package):
    files = {**BUILT_IN.kokoro.files, "Dora": "voices/ef_dora.bin"}
    return load_voices(profile(package, "Linda", **files), no_progress)


def recorded(speech):
    return Sound("x", soxr.resample(speech.samples, speech.sample_rate, SAMPLE_RATE))


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN.kokoro.files)
def test_kokoro_is_understood_and_starts_at_once(voices, transcriber, name):
    words = "The train leaves after lunch, so please bring a coat."
    speech = voices[name].say(words)
    heard = transcriber.transcribe(recorded(speech)).text
    assert jiwer.wer(as_spoken(words), as_spoken(heard)) <= 0.1
    assert abs(speech.samples[: speech.sample_rate // 5]).max() > 0.003


@pytest.mark.slow
def test_spanish_speech_is_transcribed_and_translated(voices, transcriber):
    speech = voices["Dora"].say("Mi hermana vive en una casa grande con su perro.")
    heard = transcriber.transcribe(recorded(speech))
    assert heard.is_translated and "casa" in heard.text
    assert "house" in heard.english and "dog" in heard.english


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threads", "allowed_s", "default"), [(4, 1e3, "Heart"), (4, 0, "Linda"), (2, 1e3, "Linda")]
)
def test_kokoro_is_the_default_only_where_it_keeps_up(
    package, monkeypatch, threads, allowed_s, default
):
    open_session = module.open_session
    monkeypatch.setattr(module, "open_session", lambda path, _: open_session(path, 1))
    monkeypatch.setattr(module, "TRIAL", "Hi.")
    monkeypatch.setattr(module, "TRIAL_S", allowed_s)
    first, *others = load_voices(profile(package), no_progress, threads)
    assert first == default and {first, *others} == {"Linda", "Heart", "Michael", "Emma"}


def test_without_its_files_kokoro_is_left_out_with_a_warning_and_cannot_be_the_default(
    tmp_path, caplog
):
    with pytest.raises(InputError, match=r"The default voice, Heart, is not one of Linda\."):
        load_voices(profile(tmp_path, "Heart"), no_progress)
    assert "left out" in caplog.text and "has no voices/af_heart.bin" in caplog.text


def test_two_voices_may_not_share_a_name(tmp_path):
    with pytest.raises(ValidationError, match="two voices are called Linda"):
        profile(tmp_path, Linda="voices/af_heart.bin")
