import pytest

from omni_demo.engines.cascade.loops import LoopGuard

ONE, TWO = "The best ideas arrive on long walks. ", "So take a notebook with you. "


def shown(text):
    guard, out = LoopGuard(), ""
    for at in range(0, len(text), 3):
        out += guard.add(text[at : at + 3])
        if guard.is_looping:
            break
    return out + guard.finish(), guard.is_looping


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (ONE * 9, ONE),
        ((ONE * 2).strip(), ONE),
        ("Well. " + (ONE + TWO) * 4, "Well. " + ONE + TWO),
        ("".join(f"{n}. {TWO}\n" for n in range(1, 9)), f"1. {TWO}"),
    ],
)
def test_a_second_round_is_never_shown(text, kept):
    out, is_looping = shown(text)
    assert is_looping and out.strip() == kept.strip()


def test_a_loop_within_a_sentence_is_ended():
    out, is_looping = shown("It is " + "very, " * 100)
    assert is_looping and len(out) < 80


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}{TWO}And rest. {ONE}{TWO}",  # a refrain
        "No. No. No.",
        "Name: " + "_" * 40 + "\nDate: today",
        "".join(f"{n} times 0 is 0.\n" for n in range(12)),
        "".join(f"{n}\n" for n in range(50)),
        "A googol is 1" + "0" * 100 + ".",
        "| Name | Age |\n|" + "-" * 40 + "|---|\n",
        "```\n" + "turtle.forward(100 * size_of_step)\n" * 4 + "```\nDone.",
    ],
)
def test_what_repeats_for_a_reason_is_shown_whole(text):
    assert shown(text) == (text, False)


def test_new_words_are_not_held_back():
    guard = LoopGuard()
    assert [guard.add(piece) for piece in ("It is", " red.", " It", " shines")] == [
        *("It is", " red.", "", " It shines")
    ]
