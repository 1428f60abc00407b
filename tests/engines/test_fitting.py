import numpy as np
import pytest

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.fitting import fit
from omni_demo.errors import InputError
from omni_demo.media import Document, Sound


def question(*names):
    return Turn.question("Well?", [Sound(name, np.zeros(1, np.float32)) for name in names])


def typed(exchanges):
    return (question(), Turn.reply("Yes.")) * exchanges


def tokens(conversation):
    return sum(10 + 100 * len(turn.media) for turn in conversation.turns)


def fitted(turns, room, count=tokens):
    steps = fit(Conversation(tuple(turns)), count, room)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def files(conversation):
    return [media.name for turn in conversation.turns for media in turn.media]


CHAT = (question("a.wav"), Turn.reply("A."), question("b.wav"), Turn.reply("B."), question("c.wav"))


@pytest.mark.parametrize(
    ("room", "kept", "turns", "notice"),
    [
        (350, ["a.wav", "b.wav", "c.wav"], 5, None),
        (230, ["b.wav", "c.wav"], 3, "Left out: a.wav, the first 2 messages."),
        (229, ["c.wav"], 3, "Left out: a.wav, b.wav, the first 2 messages."),
        (110, ["c.wav"], 1, "Left out: a.wav, b.wav, the first 4 messages."),
    ],
)
def test_what_is_oldest_goes_first_and_is_named(room, kept, turns, notice):
    given, notices = fitted(CHAT, room)
    assert (files(given), len(given.turns)) == (kept, turns)
    assert notices[0].text.endswith(notice) if notice else not notices


def test_a_turn_loses_its_files_one_by_one_before_its_words():
    given, notices = fitted((question("a.wav", "b.wav"), Turn.reply("A."), question()), 200)
    assert given.turns[0].text == "(An attachment was here.)\nWell?"
    assert files(given) == ["b.wav"] and notices[0].text.endswith("Left out: a.wav.")


@pytest.mark.parametrize("history", range(15, 80))
def test_a_follow_up_keeps_its_file_however_long_the_typed_history(history):
    given, notices = fitted((*typed(history), question("a.wav"), *typed(1)[::-1]), 200)
    assert files(given) == ["a.wav"] and tokens(given) <= 200 and notices


def test_the_latest_turn_is_refused_rather_than_cut():
    with pytest.raises(InputError, match=r"c\.wav.*110 tokens.*50%"):
        fitted(CHAT, 55)
    with pytest.raises(InputError, match="about 99%"):
        fitted([question(*"abcdefghij")], 1009)


def test_a_count_that_is_not_the_sum_of_its_turns_still_fits():
    def count(conversation):
        return len(conversation.turns) ** 2

    assert count(fitted((*typed(50), question()), 100, count)[0]) <= 100


def test_a_full_context_keeps_its_start_for_many_turns_and_stays_half_full():
    starts = []
    for exchanges in range(50, 450):
        given, _ = fitted((*typed(exchanges), question()), 1000)
        assert 500 <= tokens(given) <= 1000
        starts.append(2 * exchanges + 1 - len(given.turns))
    assert starts == sorted(starts) and len(set(starts)) <= 400 / 12


@pytest.mark.parametrize("message", ["word " * 400, "word " * 100_000], ids=["many", "huge"])
def test_the_work_grows_with_the_room_and_not_with_the_history(message):
    counted = []

    def count(conversation):
        counted.append(sum(len(turn.text) for turn in conversation.turns) // 5)
        return counted[-1]

    history = (Turn.question(message), Turn.reply(message)) * 499
    given, _ = fitted((*history, question()), 8000, count)
    assert given.turns[-1].text == "Well?" and sum(counted) <= 3 * 8000


def characters(conversation):
    sizes = (len(getattr(m, "text", "-" * 64)) for turn in conversation.turns for m in turn.media)
    return sum(sizes) + sum(len(turn.text) for turn in conversation.turns)


def test_a_long_document_is_cut_between_words_with_a_notice_and_a_short_one_stays_whole():
    documents = Document("long.pdf", "1340 " * 2000), Document("short.txt", "Rent: 950")
    given, [notice] = fitted([Turn.question("Well?", documents)], 1000, characters)
    long, short = given.turns[0].media
    assert short is documents[1] and set(long.text.split()) == {"1340"}
    assert 700 < characters(given) <= 755
    assert notice.text.startswith("long.pdf: only the first 7% of its text fits")


def test_a_follow_up_keeps_the_same_part_of_a_document():
    opening = Turn.question("Well?", [Document("a.txt", "word " * 2000)])
    first, _ = fitted([opening], 1000, characters)
    later, notices = fitted([opening, Turn.reply("Yes."), *typed(9), question()], 1000, characters)
    assert later.turns[0].media[0].text == first.turns[0].media[0].text and len(notices) == 1


def test_a_text_that_is_too_long_is_blamed_and_not_the_file_beside_it():
    with pytest.raises(InputError, match=r"text takes 2,000 tokens.*936 beside.*46%") as refusal:
        fitted([Turn.question("x" * 2000, question("a.wav").media)], 1000, characters)
    assert "a.wav" not in str(refusal.value)
