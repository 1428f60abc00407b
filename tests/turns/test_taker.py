"""The real voice detector and the real Smart Turn, with a transcript that the test chooses."""

import numpy as np
import pytest
import soxr

from omni_demo.errors import BusyError
from omni_demo.media import SAMPLE_RATE
from omni_demo.turns import (
    Backchannel,
    BySilence,
    BySpeech,
    Ended,
    Overlap,
    Paused,
    Resumed,
    Started,
    TurnTaker,
    smart_turn,
    taker,
)
from tests.shared import SHARED, needs_shared
from tests.web.browser import VOICE, recording_of

QUESTION = recording_of(VOICE)[round(0.4 * SAMPLE_RATE) : round(2.2 * SAMPLE_RATE)]  # no silence
SYLLABLES = QUESTION[: SAMPLE_RATE // 2]


def stream(*parts):
    return np.concatenate([recording_of(each) if np.isscalar(each) else each for each in parts])


def hearing(*transcripts):
    """Each in turn, and then the last for good."""
    left = list(transcripts)

    async def transcribe(sound):
        transcript = left.pop(0) if left[1:] else left[0]
        if isinstance(transcript, Exception):
            raise transcript
        return transcript

    return transcribe


async def events_of(samples, rule=None, heard=("Why?",), answering=False, sample_rate=SAMPLE_RATE):
    turns = await TurnTaker.open(rule or BySpeech(), sample_rate, hearing(*heard))
    samples = soxr.resample(samples, SAMPLE_RATE, sample_rate)
    return [event async for event in turns.feed(samples, answering)]


def kinds(events):
    return [type(event) for event in events]


@pytest.mark.parametrize("sample_rate", [8000, 24_000])
async def test_each_question_is_cut_out_whole_with_its_place_in_the_stream(sample_rate):
    events = await events_of(stream(3, QUESTION, 4, QUESTION, 4), sample_rate=sample_rate)
    assert kinds(events) == [Started, Paused, Ended] * 2
    length_ms = 1000 * len(QUESTION) / SAMPLE_RATE
    for at_ms, (started, paused, ended) in ((3000, events[:3]), (7000 + length_ms, events[3:])):
        said = ended.utterance
        assert said is paused.utterance
        assert at_ms - 400 < started.start_ms == said.start_ms < at_ms + 200
        assert said.end_ms == pytest.approx(at_ms + length_ms, abs=500)
        assert np.square(said.sound.samples).sum() == pytest.approx(np.square(QUESTION).sum(), 0.1)


@pytest.mark.parametrize("pause_s", [1, 2.5])
async def test_a_sentence_that_stops_at_of_is_waited_for(pause_s):
    samples = stream(QUESTION, pause_s, QUESTION, 2)
    events = await events_of(samples, heard=("What is the capital of?", "Japan?"))
    assert kinds(events) == [Started, Paused, Resumed, Paused, Ended]
    assert events[-1].utterance.sound.seconds < 2 * len(QUESTION) / SAMPLE_RATE + 0.5


async def test_a_whole_question_ends_its_turn_sooner_than_other_words_that_sound_unfinished():
    samples = recording_of(VOICE.with_name("what-is-this.mp3"), 2)  # Smart Turn gives it 0.02
    assert Ended in kinds(await events_of(samples, heard=["What is this?"]))
    assert Ended not in kinds(await events_of(samples, heard=["Look at this."]))


async def test_somebody_who_never_finishes_the_sentence_is_answered_all_the_same():
    assert Ended not in kinds(await events_of(stream(QUESTION, 2.5), heard=["Tell me about"]))
    assert Ended in kinds(await events_of(stream(QUESTION, 3.6), heard=["Tell me about"]))


@needs_shared
async def test_a_real_speaker_who_pauses_in_mid_sentence_is_not_cut_off_as_by_silence():
    samples = recording_of(SHARED / "samples/speech/jfk.flac", 4)[round(3.1 * SAMPLE_RATE) :]
    assert kinds(await events_of(samples, heard=["Ask not."])).count(Ended) == 1
    assert kinds(await events_of(samples, BySilence())).count(Ended) > 1


@pytest.mark.parametrize(("silence_ms", "turns"), [(500, 2), (2000, 1)])
async def test_silence_alone_ends_a_turn_after_its_duration(silence_ms, turns):
    rule = BySilence(prefix_padding_ms=0, silence_duration_ms=silence_ms)
    events = await events_of(stream(1, QUESTION, 1, QUESTION, 2.5), rule, heard=["of"])
    assert kinds(events).count(Ended) == turns
    assert events[0].start_ms >= 1000


@pytest.mark.parametrize(
    ("samples", "heard", "expected"),
    [
        (SYLLABLES, "Mm-hmm.", [Backchannel]),
        (SYLLABLES, "", [Backchannel]),
        (SYLLABLES, "Stop!", [Started, Paused, Ended]),
        (SYLLABLES, BusyError("Full."), [Started, Paused, Ended]),
        (QUESTION, "", [Started, Paused, Ended]),  # too long for a murmur
    ],
)
async def test_only_words_stop_an_answer(samples, heard, expected):
    events = await events_of(stream(1, samples, 4), heard=[heard], answering=True)
    assert kinds(events) == [Overlap, *expected]


@pytest.mark.parametrize("still_answering", [True, False])
@pytest.mark.parametrize(("pause_s", "parts"), [(1, 2), (3, 1)])
async def test_a_turn_starts_with_the_backchannel_just_before_it(pause_s, parts, still_answering):
    def held_by(sound):
        return round(np.square(sound.samples).sum() / np.square(SYLLABLES).sum())

    async def transcribe(sound):
        judged.append(held_by(sound))
        return "Ask not!" if judged[1:] else ""

    judged, turns = [], await TurnTaker.open(BySilence(), SAMPLE_RATE, transcribe)
    events = [event async for event in turns.feed(stream(1, SYLLABLES, pause_s), True)]
    assert kinds(events) == [Overlap, Backchannel]
    *_, ended = [event async for event in turns.feed(stream(SYLLABLES, 1), still_answering)]
    assert judged == ([1, parts] if still_answering else [1])
    assert held_by(ended.utterance.sound) == parts
    assert (ended.utterance.start_ms < 1000) == (parts == 2)


async def test_words_that_come_one_at_a_time_are_all_in_the_turn():
    samples = stream(1, *[SYLLABLES, 1] * 3)
    events = await events_of(samples, BySilence(), heard=["", "", "Ask not what"], answering=True)
    assert kinds(events) == [Overlap, Backchannel] * 2 + [Overlap, Started, Paused, Ended]
    energy = np.square(events[-1].utterance.sound.samples).sum()
    assert energy == pytest.approx(np.square(samples).sum(), 0.1)


async def test_murmurs_in_a_row_do_not_add_up_to_words():
    events = await events_of(stream(1, *[SYLLABLES, 1] * 15), heard=["Mm-hm."], answering=True)
    assert kinds(events) == [Overlap, Backchannel] * 15


async def test_noise_is_not_a_question():
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * SAMPLE_RATE).astype(np.float32)
    assert await events_of(noise) == []


async def test_somebody_who_never_pauses_is_cut_into_bounded_pieces(monkeypatch):
    monkeypatch.setattr(taker, "LONGEST_TURN_MS", 1000)
    events = await events_of(stream(QUESTION, QUESTION, 1))
    seconds = [event.utterance.sound.seconds for event in events if isinstance(event, Ended)]
    assert len(seconds) >= 3
    assert max(seconds) < 1.1


async def test_without_smart_turn_silence_decides_and_that_is_said_once(
    monkeypatch, tmp_path, capsys
):
    monkeypatch.setenv("OMNI_SMART_TURN", str(tmp_path))
    (tmp_path / smart_turn.FILE).write_text("cut short")
    smart_turn.smart_turn.cache_clear()
    try:
        events = await events_of(stream(QUESTION, 1, QUESTION, 1), heard=["of"])
        assert (await TurnTaker.open(BySpeech(), SAMPLE_RATE, hearing(""))).notice
    finally:
        smart_turn.smart_turn.cache_clear()
    assert kinds(events).count(Ended) == 2
    assert capsys.readouterr().err.count("Smart Turn could not") == 1


@pytest.mark.slow
def test_smart_turn_gets_the_features_that_it_was_trained_on():
    from transformers import WhisperFeatureExtractor

    def reference(samples):
        extractor = WhisperFeatureExtractor(chunk_length=8)
        return extractor(samples, sampling_rate=SAMPLE_RATE, do_normalize=True).input_features[0]

    ours = smart_turn.features(QUESTION)
    padded = np.pad(QUESTION, (smart_turn.HEARD_SAMPLES - len(QUESTION), 0))
    assert abs(ours - reference(padded)).max() < 1e-3
    assert abs(ours - reference(QUESTION)).max() > 0.5  # padded at the wrong end
