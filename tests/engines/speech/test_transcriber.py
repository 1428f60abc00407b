import re
from dataclasses import replace

import numpy as np
import pytest

from omni_demo.conversation import Turn
from omni_demo.engines.speech.hearing import Transcript, hear_turn
from omni_demo.engines.speech.transcriber import SHORT_WINDOW, WhisperTranscriber, _repeating
from omni_demo.engines.speech.vad import MARGIN, WINDOW, next_passage
from omni_demo.media import SAMPLE_RATE, Sound
from tests.engines.cascade.asking import ASSETS, read
from tests.shared import SHARED, needs_shared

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
def test_sound_without_speech_has_no_words(transcriber, samples):
    assert transcriber.transcribe(Sound("x", samples.astype(np.float32))).text == ""


def test_a_murmur_after_a_long_silence_is_heard(transcriber, sentence):
    murmur = np.pad(sentence / 500, (40 * SAMPLE_RATE, 0))
    assert "long walks by the river" in transcriber.transcribe(Sound("x", murmur)).text


def test_long_speech_is_cut_in_a_pause(sentence):
    sentence_start = WINDOW - len(sentence) // 2
    samples = np.concatenate([np.pad(sentence, (0, sentence_start - len(sentence))), sentence])
    length = len(next_passage(samples).samples)
    assert len(sentence) <= length <= sentence_start + SAMPLE_RATE // 5


def test_speech_with_no_pause_is_cut_where_it_is_quietest(sentence):
    speech = next_passage(sentence).speech
    samples = np.resize(speech[SAMPLE_RATE // 2 : -SAMPLE_RATE // 2], 2 * WINDOW)
    samples[24 * SAMPLE_RATE :][: SAMPLE_RATE // 4] /= 20  # too short to count as a pause
    length = len(next_passage(samples).samples)
    assert 24 <= length / SAMPLE_RATE <= 24.25


def test_a_loop_is_decoded_again_without_repeats_and_marked(transcriber, sentence, monkeypatch):
    generate = WhisperTranscriber._generate

    def loops_unless_forbidden(self, *args, **options):
        return generate(self, *args, **options) if options else ("the river " * 50, -0.1)

    monkeypatch.setattr(WhisperTranscriber, "_generate", loops_unless_forbidden)
    transcript = transcriber.transcribe(Sound("x", sentence * 0.7))
    assert transcript.unclear and transcript.text.count("river") == 1


def test_only_a_token_that_would_repeat_a_run_of_four_is_forbidden():
    assert _repeating((1, 2, 3, 4, 9, 2, 3, 5, 1, 2, 3)) == [4]


@pytest.mark.parametrize(("logprob", "text"), [(-0.5, "Words."), (-0.95, "")])
def test_a_guess_is_decoded_again_with_more_beams_and_must_then_be_clearly_better(
    transcriber, sentence, monkeypatch, logprob, text
):
    def guesses_with_few(*args, beams=2):
        return ("Words.", logprob) if beams > 2 else ("A guess.", -1.5)

    monkeypatch.setattr(WhisperTranscriber, "_generate", guesses_with_few)
    assert transcriber._decode(sentence).text == text


@pytest.mark.parametrize(
    ("quick", "stands"),
    [
        (("Quick words.", -0.1), True),
        (("Quick words.", -0.5), False),
        (("Quick words. Quick words.", -0.1), False),
    ],
    ids=["sure", "unsure", "stammering"],
)
def test_a_short_window_stands_only_where_whisper_is_sure(transcriber, monkeypatch, quick, stands):
    results = iter([quick, ("Careful words.", -0.1)])
    monkeypatch.setattr(WhisperTranscriber, "_generate", lambda *args: next(results))
    heard = transcriber._decode(read(ASSETS / "question.mp3").samples).text
    assert heard == ("Quick words." if stands else "Careful words.")


def joined(*parts, pause_s=0.3):
    return Sound("x", np.concatenate([np.pad(x, (0, int(pause_s * SAMPLE_RATE))) for x in parts]))


def in_order(words, text):
    """Those of `words` that `text` holds, as often as it holds them."""
    return re.findall("|".join(words), text.lower())


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("quiet-voice.ogg", ["longer", "crayfish", "invoice", "peaceful"]),
        ("two-languages.ogg", ["crayfish", "州市", "peaceful"]),
        ("twice.ogg", ["peaceful", "peaceful", "longer"]),
    ],
)
def test_no_sentence_is_lost(transcriber, file, words):
    heard = transcriber.transcribe(read(SHARED / "reports" / file))
    assert in_order(words, heard.text) == words
    assert heard.is_translated == ("州市" in words)


def test_a_voice_a_hundred_times_quieter_is_raised_and_the_hiss_around_it_is_not(sentence):
    hiss = np.random.default_rng(0).normal(0, 1e-4, 3 * SAMPLE_RATE).astype(np.float32)
    passage = next_passage(np.concatenate([sentence, hiss, sentence / 100]))
    assert passage.utterances[-1].start > len(sentence) + len(hiss) - MARGIN
    assert np.abs(passage.samples[-len(sentence) :]).max() > 0.2
    assert np.abs(passage.samples[len(sentence) :][SAMPLE_RATE : 2 * SAMPLE_RATE]).max() < 0.002


@pytest.mark.slow
def test_a_sentence_said_four_times_is_no_loop(transcriber, sentence):
    heard = transcriber.transcribe(joined(*[sentence] * 4))
    assert heard.text.count("river") == 4 and not heard.unclear


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("The best ideas arrive on walks. What is the capital of Japan?", 2),
        ("The best idea's a rive on walks. What's the capital of Japan?", 2),
        ("The best ideas arrive on walks.", 1),
        ("What is the capital of Japan?", 1),
    ],
    ids=["whole", "spelt otherwise", "without the second", "without the first"],
)
def test_a_passage_ends_where_its_text_skips_an_utterance(transcriber, two_sentences, text, count):
    passage, decoded = two_sentences
    assert transcriber._count_alike(passage, replace(decoded, text=text)) == count


@pytest.fixture(scope="module")
def two_sentences(transcriber, sentence):
    passage = next_passage(joined(sentence, read(ASSETS / "question.mp3").samples).samples)
    return passage, transcriber._encode(passage.speech, SHORT_WINDOW)


@pytest.mark.parametrize("ms", [90, pytest.param(250, marks=pytest.mark.slow)])
def test_a_scrap_of_a_voice_has_no_words(transcriber, sentence, ms):
    for start in (SAMPLE_RATE // 2, 2 * SAMPLE_RATE):
        scrap = sentence[start:][: ms * SAMPLE_RATE // 1000]
        assert transcriber.transcribe(Sound("x", scrap)).text == ""


def test_there_is_no_english_for_a_recording_if_there_is_none_for_a_part():
    english = Transcript("Hello.", frozenset(["en"]), english="Hello.")
    french = Transcript("Merci.", frozenset(["fr"]), english="Thanks.")
    assert english.then(Transcript()).then(french).english == "Hello. Thanks."
    assert english.then(replace(french, english="")).then(english).english == ""


@pytest.mark.parametrize(("level", "told"), [(0, "silent"), (1e-4, "silent"), (0.3, "cannot name")])
def test_a_sound_is_not_called_a_silence(transcriber, level, told):
    knocks = level * np.sin(2 * np.pi * 200 * SECONDS) * np.exp(-40 * (SECONDS % 1))
    turn = Turn.question("", [Sound("x", knocks.astype(np.float32))])
    steps = hear_turn(transcriber, turn, lambda text: True, is_latest=True)
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    [heard] = end.value.value.values()
    assert told in heard.wordless
