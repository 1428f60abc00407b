import pytest

from omni_demo.turns.words import has_words, is_unfinished


def test_hums_and_coughs_are_not_words():
    hums = ["", "Mm-hmm.", "M.M.H.M.", "Uh-huh.", "Hmm?", "Ahem!", "[coughs]", "Oh, okay.", "嗯嗯"]
    hums += ["Mhm, mhm.", "Ummm", "Uhuh", "Aha!", "Ah, yeah.", "Ooh", "Er...", "Him.", "I'm home."]
    assert not list(filter(has_words, hums))
    words = ["Stop.", "No.", "Yes", "Wait!", "Why?", "Hey", "Um, who?", "Me?", "42", "等一下"]
    words += ["One.", "Nine.", "Open menu.", "Any money?", "Phone", "Pay.", "Home.", "Bye.", "Mum"]
    words += ["I'm done.", "Call him."]
    assert list(filter(has_words, words)) == words


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("What is the capital of?", True),
        ("Hello. Can you tell me about...", True),
        ("I would like a", True),
        ("It rained and, um", True),
        ("What is the capital of Japan?", False),
        ("What is this a picture of?", False),
        ("What is glass made of?", False),
        ("What is the video about?", False),
        ("Where are you from?", False),
        ("Go on.", False),
        ("", False),
    ],
)
def test_a_sentence_cannot_stop_at_some_words(transcript, expected):
    assert is_unfinished(transcript) == expected
