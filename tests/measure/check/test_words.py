import pytest

from omni_demo.measure.check.words import first_held


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        ("It says **EAGLE\nLAKE**.", "Eagle Lake"),
        ("A red-and-white tower", "red and white"),
        ("red & white", "red and white"),
        ("The Harbour Café.", "cafe"),
        ("Jupiter's moons", "Jupiter"),
        ("Two hot-air balloons", "balloon"),
        ("STRASSE", "Straße"),
        ("The total is $12.40.", "12.40"),
        ("12.4 dollars", "12.40"),
        ("12,40 €", "12.40"),
        ("$23.00", "23"),
        ("Twenty-three dollars", "23"),
        ("twenty\N{NON-BREAKING HYPHEN}three", "23"),
        ("23", "twenty-three"),
        ("1,000 people", "one thousand"),
        ("1,2,3", "2"),
        ("pages 3-5", "5"),
        ("\N{MINUS SIGN}5 degrees", "-5"),
        ("May 3rd", "third"),
        ("July 4th", "July 4"),
        ("on July 4, 1776", "the fourth of July"),
        ("04 July 1776", "July 4th, 1776"),
        ("at 09:30", "9:30"),
        ("at 9:30", "09:30"),
        ("two batteries", "battery"),
        ("bread knives", "knife"),
        ("shelves of boxes", "shelf"),
        ("shelves of boxes", "box"),
        ("50%", "50 percent"),
        ("日本の首都は東京です。", "東京"),
        ("总共23元", "23"),
        ("Well done 🙂", "🙂"),
    ],
)
def test_a_phrase_is_found_however_it_is_written(answer, phrase):
    assert first_held(answer, ["absent", phrase]) == phrase


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        ("a cigarette", "gare"),
        ("his", "hi"),
        ("a belly", "bell"),
        ("Eagle Peak, by the lake", "Eagle Lake"),
        ("she cares", "car"),
        ("caves", "cafe"),
        ("July 14th", "July 4"),
        ("19:30", "9:30"),
        ("10:09:30", "10:9"),
        ("007", "7"),
        ("123", "23"),
        ("230", "23"),
        ("23.50", "23"),
        ("1.23", "23"),
        ("23,000", "23"),
        ("112.40", "12.40"),
        ("-5", "5"),
        ("the second picture", "2"),
        ("twenty-three", "three"),
        ("version 1.2.3", "1.2"),
        ("किताब", "कि"),
        ("", "🙂"),
        ("Anything at all", "🙂"),
    ],
)
def test_part_of_a_word_or_of_a_number_is_no_match(answer, phrase):
    assert first_held(answer, [phrase]) is None
