"""Which words are spoken, and in which pieces."""

import numpy as np
import pytest

from omni_demo.conversation import Notice, Speech
from omni_demo.engines.speech.clauses import LONGEST, Clauses
from omni_demo.engines.speech.language import Language
from omni_demo.engines.speech.narrator import MOST_SPOKEN, Narrator
from omni_demo.engines.stopwatch import Stopwatch


class Parrot:
    """A voice that keeps the words it is given."""

    name = "Polly"
    language = Language("en", "English", "English")

    def __init__(self, work_s_per_character):
        self.work_s_per_character = work_s_per_character
        self.said = []

    def say(self, words):
        self.said.append(words)
        return Speech(np.zeros(len(words), np.float32), 1)


def narrate(text, work_s_per_character=1e-6):
    voice = Parrot(work_s_per_character)
    narrator = Narrator(voice, Stopwatch())
    events = [event for sign in text for event in narrator.add(sign)] + list(narrator.finish())
    return voice.said, [event.text for event in events if isinstance(event, Notice)]


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("Yes", ["Yes"]),
        ("Yes, it is. Why?", ["Yes,", "it is.", "Why?"]),
        ("Dr. J. Lee paid $12.50.", ["Doctor J Lee paid twelve dollars fifty."]),
        ("## Plan\n1. **Wash** it 🎉\n- dry_it ❤️", ["Plan", "one. Wash it", "dry it"]),
        ("See [one, two](https://a.example/b?c=d).", ["See one, two."]),
        ("At https://www.example.org/a/b_c.", ["At example.org."]),
        ("| a | b |\n|---|---|\n| 1 | 2 |", ["a, b", "one, two"]),
        ("Run `ls` <b>now</b>", ["Run ls now"]),
        ("Prof. Lee, 9 a.m. sharp. Go.", ["Professor Lee,", "nine AM sharp.", "Go."]),
        ("See No. 5 at 2 p.m. Monday.", ["See number five at two PM Monday."]),
        ("3 * 4 - 2 = x^2", ["three times four minus two equals x squared"]),
        ("Add 1/2 cup by 3/4/25", ["Add one half cup by three, four, twenty-five"]),
        ("Say [[ a ]] too", ["Say a too"]),  # Piper would take the brackets for raw phonemes
        ("Spaghetti alla carbonara, in São Paulo", ["Spaghetti alla carbonara,", "in São Paulo"]),
    ],
)
def test_text_is_read_as_a_person_would(text, clauses):
    assert narrate(text) == (clauses, [])


@pytest.mark.parametrize(
    "shown",
    [
        "```py\nf(a, b)\n\nx: int = 1\n```",
        "$$\\frac{a, b}{2}$$",
        "\\[ a, b \\]",
        "\\( x_1, x_2 \\)",
        "$x_1, x_2$",
    ],
)
def test_code_and_formulas_are_skipped_with_one_notice(shown):
    said, notices = narrate(f"Try\n{shown}\nor\n{shown}\nthen.")
    assert said == ["Try", "or", "then."]
    assert notices == ["Code and formulas are shown, but not read aloud."]


def test_a_code_block_that_is_cut_short_is_still_skipped():
    assert narrate("Here:\n```\nprint(1, ")[0] == ["Here:"]


def test_a_reply_with_no_words_says_so():
    assert narrate("🎉🎉 ***") == ([], ["The answer holds no words to read aloud."])


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("这是一只猫。", []),
        ("Привет, как дела?", []),
        ("La capitale de la France est Paris. Oui. That is all I know.", ["That is all I know."]),
        ("It is called 猫 in Chinese.", ["It is called in Chinese."]),
    ],
)
def test_another_language_is_not_read_but_noticed(text, clauses):
    said, [notice] = narrate(text)
    assert said == clauses and "Polly speaks only English" in notice


def test_the_first_clause_is_short_and_later_ones_are_as_long_as_there_is_time_for():
    text = "The picture shows a small cat with green eyes " + "sitting very still there " * 5
    quick, _ = narrate(text)
    slow, _ = narrate(text, work_s_per_character=1)
    assert quick[0] == slow[0] == "The picture shows"
    assert len(quick) == 2 < len(slow)
    assert " ".join(quick) == " ".join(slow) == text.strip()


@pytest.mark.parametrize("end", ["", ". Then"])
@pytest.mark.parametrize("run", ["stew for dinner ", "ONE TWO ", "7 ", "x", "猫"])
def test_a_long_text_that_comes_at_once_is_cut_into_short_clauses(run, end):
    clauses = Clauses()
    clauses.add(text := run * (1000 // len(run)) + end)
    taken = [*iter(clauses.take, ""), clauses.rest()]
    assert "".join(taken) == text and max(map(len, taken)) <= LONGEST


@pytest.mark.parametrize(
    ("text", "word", "count"),
    [("777777777 " * 30, "seven", 270), ("≤" * 99, "less", 99), ("[" + "so on " * 99, "so", 99)],
    ids=["numbers", "signs", "unclosed markup"],
)
def test_a_voice_is_never_given_much_at_once(text, word, count):
    narrator = Narrator(voice := Parrot(1e-6), Stopwatch())
    ends = [speech.text_end for speech in (*narrator.add(text), *narrator.finish())]
    assert max(map(len, voice.said)) <= MOST_SPOKEN and " ".join(voice.said).count(word) == count
    assert ends == sorted(set(ends)) and ends[-1] == len(text)


def test_digits_that_the_voice_itself_turns_into_words_count_as_those_words():
    voice = Parrot(1e-6)
    voice.language = Language("xx", "Other", "Other")
    list(Narrator(voice, Stopwatch()).add("777777 " * 20 + "\n"))
    assert max(words.count("7") for words in voice.said) * len("seven") <= MOST_SPOKEN


def test_a_long_address_is_not_cut():
    assert narrate(f"At https://example.org/{'a/' * LONGEST} now.")[0] == ["At example.org now."]


def test_speech_tells_how_fast_it_has_been_made_since_the_first_word(monkeypatch):
    narrator = Narrator(Parrot(1e-6), Stopwatch())
    monkeypatch.setattr("time.perf_counter", lambda: 100)
    assert not list(narrator.add("Ye"))
    monkeypatch.setattr("time.perf_counter", lambda: 108)
    [speech] = [*narrator.add("s."), *narrator.finish()]
    assert (speech.seconds, speech.speed) == (4, 0.5)
