from pathlib import Path

import numpy as np
import pytest

from omni_demo.engines.speech.vad import is_noise
from omni_demo.media import SAMPLE_RATE, Reader, Sound
from omni_demo.profiles import load_profile
from tests.engines.omni.inputs import sound

ASSETS = Path(__file__).parents[3] / "assets"


def hiss(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, round(seconds * SAMPLE_RATE))


def recorded(name):
    profile = load_profile("cpu")
    return Reader(profile.media, profile.limits).read(ASSETS / name).samples


def noise(samples):
    return is_noise(Sound("", samples.astype(np.float32)))


@pytest.mark.parametrize(
    "samples",
    [
        hiss(0.05),
        hiss(5, 1e-4),
        hiss(30.01),
        np.convolve(hiss(8), np.ones(50) / 50, "same"),
        0.3 * np.sin(2 * np.pi * 50 * np.arange(64_000) / SAMPLE_RATE) + hiss(4, 0.003),
    ],
    ids=["click", "empty room", "long hiss", "rumble", "hum"],
)
def test_steady_sound_with_no_voice_is_noise(samples):
    assert noise(samples)


def test_speech_is_not_noise_even_when_brief_and_in_hiss():
    speech = recorded("what-is-this.mp3")
    late = hiss(58, 0.02)
    late[-len(speech) :] += speech
    assert not noise(speech)
    assert not noise(late)


def test_sound_in_which_something_happens_is_left_to_the_model():
    assert not noise(recorded("mystery.mp3"))
    assert not noise(sound().samples)
