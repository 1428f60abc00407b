"""The tasks beside answering, on the CPU default's real models."""

import jiwer
import numpy as np
import pytest

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.speech.segments import LONGEST_CHARACTERS, timed
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Reader, Sound
from omni_demo.profiles import load_profile
from tests.shared import SHARED, needs_shared

PROFILE = load_profile("cpu")
SILENCE = Sound("hush.wav", np.zeros(SAMPLE_RATE, np.float32))


def read(path):
    return Reader(PROFILE.media, PROFILE.limits).read(SHARED / path)


async def do(engine, task, *parts, **settings):
    conversation = Conversation((Turn("user", parts),))
    return await Answer.of(engine.answer(conversation, Settings(task=task, **settings)))


def seconds(*spans):
    return [range(int(start * SAMPLE_RATE), int(end * SAMPLE_RATE)) for start, end in spans]


def test_a_sentence_ends_at_the_pause_and_not_at_a_breath_nearer_its_estimate():
    utterances = seconds((1, 3), (3.125, 3.75), (5, 6.5))
    assert list(timed("Dr. Who was slow. That was very quick.", utterances)) == list(
        zip(
            ["Dr. Who was slow.", "That was very quick."], seconds((1, 3.75), (5, 6.5)), strict=True
        )
    )


@pytest.mark.parametrize("text", ["on and " * 60 + "on", "广州市房地产" * 40, "A. b! ? C"])
def test_any_text_is_kept_whole_in_short_segments_that_follow_each_other(text):
    pieces, spans = zip(*timed(text, seconds((0, 9), (10, 25))), strict=True)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    assert max(map(len, pieces)) <= LONGEST_CHARACTERS
    edges = [edge for span in spans for edge in (span.start, span.stop)]
    assert edges == sorted(edges)
    assert (edges[0], edges[-1]) == (0, 25 * SAMPLE_RATE)


@needs_shared
async def test_each_speaker_of_a_recording_is_timed_where_they_speak(cpu_engine):
    names = ("1089-134691-0000", "367-130732-0001", "533-1066-0008")
    parts = [read(f"samples/speech/librispeech-{name}.flac").samples for name in names]
    answer = await do(cpu_engine, "transcribe", Sound("three.wav", np.concatenate(parts)))
    edges = np.cumsum([0, *map(len, parts)]) / SAMPLE_RATE
    for number, word in enumerate(["longer", "lobster", "peaceful"]):
        found = [segment for segment in answer.segments if word in segment.text]
        assert edges[number] <= found[0].start_s < found[-1].end_s <= edges[number + 1]
    assert " ".join(segment.text for segment in answer.segments) == answer.text
    assert (answer.speech, answer.notices) == ([], [])


@needs_shared
@pytest.mark.slow
async def test_french_is_transcribed_translated_or_heard_as_the_language_that_is_named(cpu_engine):
    french = read("quality/french.mp3")
    spoken = await do(cpu_engine, "transcribe", french)
    english = await do(cpu_engine, "translate", french)
    forced = await do(cpu_engine, "transcribe", french, language="es")
    assert {segment.language for segment in spoken.segments + english.segments} == {"fr"}
    assert {segment.language for segment in forced.segments} <= {"es"}
    assert " the " in english.text
    assert jiwer.wer(spoken.text, english.text) > 0.7


async def test_silence_has_no_words_and_says_so(cpu_engine):
    answer = await do(cpu_engine, "transcribe", SILENCE)
    assert (answer.text, answer.notices) == ("", ["hush.wav: no words could be made out."])


@pytest.mark.parametrize(
    ("task", "parts", "settings", "cause"),
    [
        ("transcribe", ["Words."], {}, "Give one recording"),
        ("translate", [SILENCE, SILENCE], {}, "Give one recording"),
        ("transcribe", [SILENCE], {"language": "klingon"}, "does not know the language"),
        ("say", [SILENCE], {}, "Only text"),
        ("say", ["Hello."], {"voice": "Nobody"}, "no voice"),
    ],
)
async def test_a_task_refuses_what_it_cannot_use(cpu_engine, task, parts, settings, cause):
    with pytest.raises(InputError, match=cause):
        await do(cpu_engine, task, *parts, **settings)
