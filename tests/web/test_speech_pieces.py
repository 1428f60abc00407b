import base64
import io

import numpy as np
import pytest
import soundfile
import soxr

from omni_demo.conversation import Speech
from omni_demo.media import SAMPLE_RATE
from omni_demo.web.ui.speech_pieces import pieces
from tests.web.browser import VOICE, recording_of

# An engine's pieces: shorter than a frame of Opus, not whole frames, and longer than one of ours.
CUTS = [1, 130, 2531, 9000, 40_000]


def spoken(rate):
    samples = soxr.resample(recording_of(VOICE), SAMPLE_RATE, rate)
    return samples, [Speech(part, rate) for part in np.split(samples, CUTS)]


def sent_as_it_is_made(speech, opus):
    sent = []
    for count in range(1, len(speech) + 1):
        sent += pieces(speech[:count], sent[-1]["end"] if sent else 0, opus)
        assert sent[-1]["end"] == sum(len(part.samples) for part in speech[:count])
    return sent


def heard(sent, late_by=0):
    parts = []
    for piece in sent:
        samples, rate = soundfile.read(io.BytesIO(base64.b64decode(piece["data"])))
        samples = soxr.resample(samples, rate, piece["rate"])[piece["lead"] + late_by :]
        parts.append(samples[: piece["end"] - piece["start"]])
    return np.concatenate(parts)


def decibels_above_error(samples, copy):
    return 10 * np.log10(np.sum(samples**2) / np.sum((samples - copy) ** 2))


@pytest.mark.parametrize("rate", [22_050, 24_000])
@pytest.mark.parametrize(("opus", "decibels"), [(True, 15), (False, 60)])
def test_every_sample_is_sent_as_soon_as_it_is_made(rate, opus, decibels):
    samples, speech = spoken(rate)
    sent = sent_as_it_is_made(speech, opus)
    assert decibels_above_error(samples, heard(sent)) > decibels
    assert decibels_above_error(samples, heard(sent, late_by=5)) < 15


def test_speech_can_be_taken_up_at_any_sample():
    samples, speech = spoken(24_000)
    assert decibels_above_error(samples[12_345:], heard(pieces(speech, 12_345, False))) > 60
    assert not list(pieces(speech, len(samples), True))


def test_opus_takes_a_third_of_a_200_kbit_link():
    samples, speech = spoken(24_000)
    sent = sent_as_it_is_made(speech, opus=True)
    assert 8 * sum(len(piece["data"]) for piece in sent) / (len(samples) / 24_000) < 200_000 / 3
