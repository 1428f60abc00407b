"""It copies what it is asked to copy, and admits what it cannot tell."""

import pytest

from omni_demo.conversation import Turn
from omni_demo.engines.cascade import pipeline as steps
from omni_demo.engines.cascade.grounding import is_made_up
from omni_demo.engines.cascade.writer import Token, recite
from omni_demo.measure.check.words import first_held
from omni_demo.media import Document
from tests.engines.cascade.asking import ASSETS, ask, chat, read

ADMISSIONS = ["not", "no", "can't", "don't", "doesn't"]


@pytest.mark.parametrize(
    ("last", "logprob", "expected"),
    [
        (" $1.20", -3, True),
        (" ann@shop.example", -3, True),
        (" Harold", -3, True),
        (" 340", -3, True),  # only a part of a figure
        (" 1340", -3, False),
        (" $2.15", -3, False),  # in the source
        (" 7", -3, False),  # in the source, as a word
        (" $4.30", -0.1, False),  # worked out
        (" plenty", -3, False),
    ],
)
def test_only_a_guessed_particular_that_is_not_in_the_source_is_made_up(last, logprob, expected):
    reply = [Token(0, -2, "It is"), Token(0, logprob, last)]
    assert (
        is_made_up(reply, "Bananas 1.2kg 2.15. Open from seven till 20. Aisles: 1,340.") == expected
    )


async def test_a_request_to_transcribe_gets_the_transcript_even_after_a_photo(cpu_engine):
    first = chat("What is this?", read(ASSETS / "lighthouse.jpg")).then(Turn.reply("A tower."))
    asked = first.then(Turn.question("Transcribe this.", [read(ASSETS / "dictation.mp3")]))
    answer = await ask(cpu_engine, asked, max_tokens=None)
    assert answer.text == answer.heard[0][1] and "long walks" in answer.text
    cut = await ask(cpu_engine, asked, max_tokens=3)
    assert answer.text.startswith(cut.text) and cut.done.finish == "length"


def test_recited_text_keeps_characters_that_take_several_tokens(pipeline):
    text = "广州市 🦞 café\n\n  ends."
    assert "".join(token.text for token in recite(pipeline.language_model, text)) == text


async def test_an_answer_that_loops_is_ended_with_a_notice(cpu_engine, monkeypatch):
    sentence = "The best ideas arrive on long walks."

    def looping(writer, *_):
        yield None
        return recite(writer, f"{sentence} " * 20)

    monkeypatch.setattr(steps, "grounded", looping)
    answer = await ask(cpu_engine, chat("Hi"), max_tokens=None)
    assert answer.text.strip() == sentence and "repeat itself" in answer.notices
    assert answer.done.finish == "stop"


@pytest.mark.slow
async def test_a_files_own_name_is_not_taken_for_an_invention(cpu_engine):
    prices = Document("t3-list.txt", "Tea £2.50\nCake £3.10")
    answer = await ask(cpu_engine, chat("What is in this file?", prices), max_tokens=60)
    assert first_held(answer.text, ["tea", "cake"])


@pytest.mark.slow
async def test_a_thing_that_is_not_in_the_picture_gets_no_colour(cpu_engine):
    photo = read(ASSETS / "lighthouse.jpg")
    absent = await ask(cpu_engine, chat("What colour is the tractor?", photo))
    present = await ask(cpu_engine, chat("What colour is the lighthouse?", photo))
    assert absent.text == "I don't see any tractor in the picture."
    assert first_held(present.text, ["red", "white"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "conversation",
    [
        chat("What is in my photo?"),
        chat("Is it raining here at the moment?"),
        chat("What is the order number?", Document("note.txt", "Your parcel left on Monday.")),
    ],
    ids=["no picture", "the weather", "not in the file"],
)
async def test_what_it_was_not_told_it_does_not_make_up(cpu_engine, conversation):
    answer = await ask(cpu_engine, conversation, max_tokens=20)
    assert first_held(answer.text, ADMISSIONS), answer.text
