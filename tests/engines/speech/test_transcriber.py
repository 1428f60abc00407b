import numpy as np
import pytest

from omni_demo.engines.speech.transcriber import WhisperTranscriber, _repeating
from omni_demo.engines.speech.vad import WINDOW, next_speech
from omni_demo.media import SAMPLE_RATE, Sound
from tests.engines.cascade.asking import ASSETS, read

SECONDS = np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE


@pytest.fixture(scope="module")
def sentence():
    return read(ASSETS / "dictation.mp3").samples


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(1),
        0 * SECONDS,
        np.random.default_rng(0).normal(0, 0.2, len(SECONDS)),
        0.5 * np.sin(2 * np.pi * 440 * SECONDS),
    ],
    ids=["one sample", "silence", "hiss", "tone"],
)
def test_sound_without_speech_has_no_words(pipeline, samples):
    assert pipeline.transcriber.transcribe(Sound("x", samples.astype(np.float32))).text == ""


def test_a_murmur_after_a_long_silence_is_heard(pipeline, sentence):
    murmur = np.pad(sentence / 500, (40 * SAMPLE_RATE, 0))
    assert "long walks by the river" in pipeline.transcriber.transcribe(Sound("x", murmur)).text


def test_long_speech_is_cut_in_a_pause(sentence):
    sentence_start = WINDOW - len(sentence) // 2
    samples = np.concatenate([np.pad(sentence, (0, sentence_start - len(sentence))), sentence])
    _, length = next_speech(samples)
    assert len(sentence) <= length <= sentence_start + SAMPLE_RATE // 5


def test_speech_with_no_pause_is_cut_where_it_is_quietest(sentence):
    speech, _ = next_speech(sentence)
    samples = np.resize(speech[SAMPLE_RATE // 2 : -SAMPLE_RATE // 2], 2 * WINDOW)
    samples[24 * SAMPLE_RATE :][: SAMPLE_RATE // 4] /= 20  # too short to count as a pause
    _, length = next_speech(samples)
    assert 24 <= length / SAMPLE_RATE <= 24.25


def test_a_loop_is_decoded_again_without_repeats_and_marked(pipeline, sentence, monkeypatch):
    generate = WhisperTranscriber._generate

    def loops_unless_forbidden(self, *args, **options):
        return generate(self, *args, **options) if options else ("the river " * 50, -0.1)

    monkeypatch.setattr(WhisperTranscriber, "_generate", loops_unless_forbidden)
    transcript = pipeline.transcriber.transcribe(Sound("x", sentence * 0.7))
    assert transcript.unclear and transcript.text.count("river") == 1


def test_only_a_token_that_would_repeat_a_run_of_four_is_forbidden():
    assert _repeating((1, 2, 3, 4, 9, 2, 3, 5, 1, 2, 3)) == [4]


@pytest.mark.parametrize(("logprob", "text"), [(-0.5, "Words."), (-0.95, "")])
def test_a_guess_is_decoded_again_with_more_beams_and_must_then_be_clearly_better(
    pipeline, sentence, monkeypatch, logprob, text
):
    def guesses_with_few(*args, beams=2):
        return ("Words.", logprob) if beams > 2 else ("A guess.", -1.5)

    monkeypatch.setattr(WhisperTranscriber, "_generate", guesses_with_few)
    assert pipeline.transcriber._decode(sentence).text == text


@pytest.mark.parametrize(
    ("quick", "stands"),
    [
        (("Quick words.", -0.1), True),
        (("Quick words.", -0.5), False),
        (("Quick words. Quick words.", -0.1), False),
    ],
    ids=["sure", "unsure", "stammering"],
)
def test_a_short_window_stands_only_where_whisper_is_sure(pipeline, monkeypatch, quick, stands):
    results = iter([quick, ("Careful words.", -0.1)])
    monkeypatch.setattr(WhisperTranscriber, "_generate", lambda *args: next(results))
    heard = pipeline.transcriber._decode(read(ASSETS / "question.mp3").samples).text
    assert heard == ("Quick words." if stands else "Careful words.")
