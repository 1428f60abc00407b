"""No sign that changes the meaning is lost on the way to Piper's phonemes."""

# ruff: noqa: RUF001 - look-alike signs are the subject

import re
import sys
import unicodedata

import pytest
from piper.phonemize_espeak import EspeakPhonemizer

from omni_demo.engines.speech.speakable import speakable
from tests.engines.speech.test_narrator import narrate

ESPEAK = EspeakPhonemizer()


def phonemes(words, voice="en-us"):
    """Without stress and pauses, which depend on where a clause was cut."""
    said = "".join(phoneme for sentence in ESPEAK.phonemize(voice, words) for phoneme in sentence)
    return re.sub(r"[ˈˌ\W]", "", said)


def heard(text, work_s_per_character=1e-6):
    said, notices = narrate(text, work_s_per_character)
    assert notices == []
    return phonemes(" ".join(said))


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        *((f"It is {dash}5 °C", "It is minus 5 degrees Celsius") for dash in "-−–—‐‑‒﹣－➖"),
        ("(-5) or x=-.5", "(minus 5) or x equals minus .5"),
        ("- **-5** ℃", "minus 5 degrees Celsius"),
        ("-$5 or ₹500", "minus 5 dollars or 500 rupees"),
        ("2x - y + n-1", "2x minus y plus n minus 1"),
        ("**7** – 5 = 2", "7 minus 5 equals 2"),
        ("10–15", "10 to 15"),
        ("$10 - $15", "10 dollars to 15 dollars"),
        ("10 - 15 minutes", "10 to 15 minutes"),
        ("20°C - 25°C or 50% - 60%", "20 degrees Celsius to 25 degrees Celsius or 50% to 60%"),
        ("5 m - 10 m", "5 meters to 10 meters"),
        ("15 - 10 or 2x - 3", "15 minus 10 or 2x minus 3"),
        ("3 - 5 = -2", "3 minus 5 equals minus 2"),
        ("8 / 2 = x / y", "8 divided by 2 equals x divided by y"),
        ("5 °C / 41 °F", "5 degrees Celsius slash 41 degrees Fahrenheit"),
        ("Type O-", "Type O minus"),
        ("10⁻³ or 10^-4", "10 to the power minus 3 or 10 to the power minus 4"),
        ("1e-5 m³", "1e minus 5 meters cubed"),
        ("<5 mg", "less than 5 milligrams"),
        (">5 mg", "greater than 5 milligrams"),
        ("- > 5 mg", "greater than 5 milligrams"),
        ("If so, > 5 mg", "If so, greater than 5 milligrams"),
        ("| &lt;5 | -2 |", "less than 5, minus 2"),
        ("x<y and y>z", "x less than y and y greater than z"),
        ("x ≠ 5", "x is not equal to 5"),
        ("x != 5", "x is not equal to 5"),
        ("x =\u0338 5", "x is not equal to 5"),
        ("≤5 or >=9", "is less than or equal to 5 or is greater than or equal to 9"),
        ("~5 or ≈6", "about 5 or about 6"),
        ("5±1 or +/-2", "5 plus or minus 1 or plus or minus 2"),
        ("x × y ÷ 2*z", "x times y divided by 2 times z"),
        ("√2 < ∞", "square root of 2 is less than infinity"),
        ("$x < 5$", "x is less than 5"),
        ("|x| = 2π", "the absolute value of x equals 2 pi"),
        ("5 µg/kg", "5 micrograms per kilogram"),
        ("⅛ or 5‰", "one eighth or 5 per mille"),
    ],
)
def test_a_sign_is_said(written, spoken):
    assert heard(written) == phonemes(spoken)


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("> Be kind\n>> 5 times\n>now\n- > please", "Be kind 5 times now please"),
        ("- 5 eggs\n+ 2 pears\n* 1 fig\n\n---\n", "5 eggs 2 pears 1 fig"),
        (
            'Read all of it on <a href="x" style="top: 0; left: 0">this</a><br/>',
            "Read all of it on this",
        ),
        ("<video controls>Hi</video><!-- no -->", "Hi"),
        ("It's - 5 days, the 80s-90s", "It's 5 days, the eighties-nineties"),
        (
            "Plan B - 2 people, Apollo 11 - (1969)",
            "Plan B 2 people, Apollo eleven (nineteen sixty-nine)",
        ),
        ("Good ➕ 💲 ↔️ ◾ ❤️ 🎉 work", "Good work"),
        ("~~Old~~ COVID-19 x-ray - a well-known test", "Old COVID-19 x-ray a well-known test"),
    ],
)
def test_markup_emoji_and_hyphens_are_not_said(written, spoken):
    assert heard(written) == phonemes(spoken)


@pytest.mark.parametrize("written", ["1939–1945", "1939 - 1945"])
def test_a_range_in_another_language_gains_no_english_word(written):
    assert speakable(written, "de") == "1939–1945"


@pytest.mark.parametrize(("sign", "word"), [("-", "minus"), ("*", "times"), (">", "greater than")])
def test_a_sign_is_said_wherever_the_clause_is_cut(sign, word):
    for padding in range(20):
        said, _ = narrate(f"{'o' * padding} the sum is then 70 {sign} 50 {sign} 30 apples", 1)
        assert " ".join(said).count(word) == 2, said


@pytest.mark.parametrize("voice", ["en-us", "en", "es"])
def test_every_mathematical_and_currency_sign_has_phonemes(voice):
    everything = map(chr, range(sys.maxunicode))
    signs = {sign for sign in everything if unicodedata.category(sign) in ("Sm", "Sc")}
    bare = phonemes("7 5", voice)
    lost = {s for s in signs if phonemes(speakable(f"7 {s}5", voice[:2]), voice) == bare}
    assert lost == set("|▷◁◸◹◺◻◼◽◾◿")  # a table's border, and bullets
    assert phonemes("7 <5", voice) == bare  # the control: espeak alone drops it
