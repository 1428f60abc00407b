"""The round trip, on a real voice and the real Whisper."""

from functools import cache

import pytest

from omni_demo.conversation import Answer, Conversation, Done, Gaps, Timings
from omni_demo.engines.speech.voices import load_voices
from omni_demo.measure.check import speech
from omni_demo.measure.check.report import markdown
from omni_demo.profiles import load_profile
from tests.web.scripted import tone

pytestmark = pytest.mark.slow

CPU, OMNI = load_profile("cpu"), load_profile("qwen2.5-omni-7b")
SENTENCE = "The train to the coast leaves early in the morning, and it is never late."
FRENCH = "Excusez-moi, pouvez-vous me dire où se trouve la gare la plus proche ?"


def quietly(step, share):
    pass


@cache
def voice():
    return load_voices(CPU.voices, quietly)["Linda"]


@cache
def said(text):
    return voice().say(text)


def reply(text, *chunks, first_sound_s=1.0, total_s=2.0, **more):
    timings = Timings(
        first_text_s=0,
        first_sound_s=first_sound_s,
        text_done_s=0,
        total_s=total_s,
        spans=(),
        **more,
    )
    done = Done(
        timings=timings, given=Conversation(), prompt_tokens=1, reply_tokens=1, finish="stop"
    )
    return Answer(text, list(chunks), done=done)


def round_trip(*replies, profile=OMNI):
    [row] = speech.round_trip(replies, profile, quietly)
    return row


def test_markdown_and_the_spelling_of_numbers_are_no_errors():
    written = "## Total\n- **It's** twenty-three dollars (see [the menu](http://menu.example))."
    assert speech.as_spoken(written) == speech.as_spoken("Total, it is $23.00. See the menu!")


def test_speech_that_says_the_text_passes_and_what_is_not_english_is_left_out():
    row = round_trip(reply(SENTENCE, said(SENTENCE)), reply(FRENCH), reply("```\nx = 1\n```"))
    assert row.status == "pass"
    assert "15 words in 1 answers. Left out, as not in English words: 2." in row.detail


@pytest.mark.parametrize("spoken", ["The train to the coast leaves early.", "Good night.", None])
def test_speech_that_stops_early_or_says_other_words_or_none_fails(spoken):
    row = round_trip(reply(SENTENCE, said(spoken) if spoken else tone(2)))
    assert row.status == "fail"
    assert row.value > 0.4
    assert '"the train to the coast leaves early in the' in row.detail
    assert "train" not in markdown([row])


@pytest.mark.parametrize("bad", [reply("Yes."), reply(""), reply(" ", tone(1))])
def test_one_empty_or_unspoken_answer_fails_among_any_number_of_good_ones(bad):
    row = round_trip(*[reply(SENTENCE, said(SENTENCE))] * 20, bad)
    assert (row.status, row.detail) == ("fail", "1 of 21 answers were empty or not spoken.")


def test_with_nothing_to_compare_it_fails():
    assert round_trip(reply(FRENCH, tone(1))).status == "fail"


def test_a_voice_that_speaks_no_english_is_not_judged():
    chinese = OMNI.model_copy(update={"spoken_languages": ("zh",)})
    assert round_trip(reply(SENTENCE), profile=chinese).status == "skip"


def test_slow_speech_is_reported_and_does_not_fail():
    paused = {"gaps": Gaps(2, 1.5), "playback_wait_s": 2}
    replies = [reply("Hi", tone(2), first_sound_s=s, total_s=s + 1, **paused) for s in (10, 20, 87)]
    rows = list(speech.speed([*replies, reply(FRENCH, first_sound_s=None)]))
    assert [(row.name, row.status, row.value) for row in rows] == [
        ("first sound", "info", 20),
        ("real-time factor", "info", 20),
        ("gaps", "info", 6),
    ]
    assert "4.5 s in all" in rows[-1].detail and "up to 2.00 s" in rows[-1].detail
