"""Numbers and abbreviations are said as a person says them, however the text is cut."""

# ruff: noqa: RUF001 - look-alike signs are the subject

import pytest

from omni_demo.engines.speech.speakable import speakable
from tests.engines.speech.test_narrator import narrate

SAID = {
    "£4.20 or $18.50": "four pounds twenty or eighteen dollars fifty",
    "$1 or $1.05 or 50p": "one dollar or one dollar and five cents or fifty pence",
    "$3 trillion or $40k": "three trillion dollars or forty thousand dollars",
    "€2.5M or £5bn": "two point five million euros or five billion pounds",
    "$5-10 million": "five to ten million dollars",
    "₹500 or $3/lb": "five hundred rupees or three dollars per pound",
    "in 1887 or in 1066": "in eighteen eighty-seven or in ten sixty-six",
    "the 1969 landing": "the nineteen sixty-nine landing",
    "1500 m or 1600 steps": "one thousand five hundred meters or one thousand six hundred steps",
    "1939-1945": "nineteen thirty-nine to nineteen forty-five",
    "the 1990s or the '80s": "the nineteen nineties or the eighties",
    "on 4 July or Jan. 5": "on the fourth of July or January fifth",
    "World War II or Henry VIII": "World War two or Henry the eighth",
    "at 9:00 or 9:05 pm": "at nine o'clock or nine oh five PM",
    "Mon-Fri 9am-5pm": "Monday to Friday nine AM to five PM",
    "10 - 15 minutes": "ten to fifteen minutes",
    "10–15 or 10-15 or 5-10%": "ten to fifteen or ten to fifteen or five to ten percent",
    "500-1000 ml": "five hundred to one thousand milliliters",
    "a 3-2 win in 16:9": "a three two win in sixteen to nine",
    "−7 °C or 1 kg": "minus seven degrees Celsius or one kilogram",
    "60 mph or 100 km/h": "sixty miles per hour or one hundred kilometers per hour",
    "x ≠ 3 or <5 mg": "x is not equal to three or less than five milligrams",
    "1 1/2 cups or 2¼ tsp": "one and a half cups or two and a quarter teaspoons",
    "24/7 or 120/80": "twenty-four seven or one hundred twenty over eighty",
    "555-0142": "five five five, zero one four two",
    "Dr. Lee of 9 Elm Dr. or St. Paul": "Doctor Lee of nine Elm Drive or Saint Paul",
    "e.g. approx. 30 sec. long": "for example approximately thirty seconds long",
    "1/2 - 1 tsp or 1/2-1 tsp": "one half to one teaspoon or one half to one teaspoon",
    "½-1 tsp or ¼–½ cup": "one half to one teaspoon or one quarter to one half cup",
    "1-1½ or 1 1/2 - 2 cups": "one to one and a half or one and a half to two cups",
    "1-3/4 cups": "one and three quarters cups",
    "1.25 - 1.5 kg": "one point two five to one point five kilograms",
    "£5-£10 or 5€-10€": "five pounds to ten pounds or five euros to ten euros",
    "£20k-£30k": "twenty thousand pounds to thirty thousand pounds",
    "$500k - $1m": "five hundred thousand dollars to one million dollars",
    "£10 - £3": "ten pounds minus three pounds",
    "€12,50 or 12,50 €": "twelve euros fifty or twelve euros fifty",
    "€1.200,50 or 1,5 kg": "one thousand two hundred euros fifty or one point five kilograms",
    "9.30am or 9.15-10.45 pm": "nine thirty AM or nine fifteen to ten forty-five PM",
    "555-1200": "five five five, one two zero zero",
    "best to call 911": "best to call nine one one",
    "best to call 100 people": "best to call one hundred people",
    "the Sun 4.6 billion years ago": "the Sun four point six billion years ago",
    "our Sun 150 million km off": "our Sun one hundred fifty million km off",
    "Sun 10am": "Sunday ten AM",
    "the I-95": "the I ninety-five",
}


@pytest.mark.parametrize(("written", "said"), SAID.items(), ids=list(SAID))
def test_it_is_said_as_a_person_would_wherever_a_slow_voice_cuts_it(written, said):
    for padding in range(1, 30, 2):
        start = f"Well, {'o' * padding} and it is"
        pieces, _ = narrate(f"{start} {written} then, too", work_s_per_character=1e3)
        assert " ".join(pieces) == f"{start} {said} then, too"


@pytest.mark.parametrize(
    "text",
    [
        "His name is Max.",
        "The cat sat. It ate a fig.",
        "Tell John I said that the part I like is an IV drip.",
        "May I march in the Sun?",
    ],
)
def test_a_word_that_looks_like_an_abbreviation_is_left_alone(text):
    assert speakable(text, "en") == text
