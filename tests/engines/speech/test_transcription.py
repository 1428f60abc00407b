"""The tasks beside answering, on the CPU default's real models."""

import asyncio

import jiwer
import numpy as np
import pytest
import soxr

from omni_demo.conversation import Answer, Conversation, Segment, Settings, Text, Turn
from omni_demo.engines.admission import Request
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.engines.speech.segments import LONGEST_CHARACTERS, timed
from omni_demo.engines.speech.transcription import transcribe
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
async def test_a_named_language_is_used_and_a_guess_is_no_translation(cpu_engine):
    french = read("quality/french.mp3")
    spoken = await do(cpu_engine, "transcribe", french, language="fr")
    assert spoken.text.startswith("Bonjour")
    assert {segment.language for segment in spoken.segments} == {"fr"}
    assert (await do(cpu_engine, "transcribe", french, language="es")).text != spoken.text
    with pytest.raises(InputError, match="cannot translate"):
        await do(cpu_engine, "translate", french)


def test_a_translation_that_leaves_a_passage_out_says_so():
    def passages(sound):
        yield Transcript("Merci.", frozenset(["fr"]), english="Thanks."), 0.25
        yield Transcript("Pardon.", frozenset(["fr"])), 0.5
        yield Transcript("Bye.", frozenset(["en"]), english="Bye."), 1

    asked = Conversation((Turn.question("", [SILENCE]),))
    answer = Answer()
    for event in transcribe(Request(PROFILE, asked, Settings(task="translate")), passages):
        answer.add(event)
    assert answer.segments == [Segment("Thanks.", 0, 0.25, "fr"), Segment("Bye.", 0.5, 1, "en")]
    assert (answer.text, "words may be missing" in answer.notices[0]) == ("Thanks. Bye.", True)


@pytest.mark.slow
async def test_a_question_is_said_and_not_answered_and_a_notice_comes_before_sound(cpu_engine):
    text = "What is the capital of Japan? Je voudrais réserver une table pour quatre personnes."
    events = cpu_engine.answer(Conversation((Turn.question(text),)), Settings(task="say"))
    echo, notice, *speech, _ = [event async for event in events]
    assert (echo, "only English" in notice.text) == (Text(text), True)
    samples = np.concatenate([piece.samples for piece in speech])
    sound = Sound("", soxr.resample(samples, speech[0].sample_rate, SAMPLE_RATE))
    heard = (await do(cpu_engine, "transcribe", sound)).text
    assert jiwer.cer("what is the capital of japan?", heard.lower()) < 0.3


@pytest.mark.slow
async def test_a_seed_holds_beside_other_answers_and_top_p_narrows_the_choice(cpu_engine):
    async def text(temperature=1.5, **choice):
        choice |= {"speak": False, "max_tokens": 12, "temperature": temperature}
        return (await do(cpu_engine, "answer", "Invent a name for a cat.", **choice)).text

    alone = await text(seed=5)
    other, again, narrow = await asyncio.gather(text(seed=6), text(seed=5), text(top_p=0))
    assert again == alone != other
    assert narrow == await text(temperature=0)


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
