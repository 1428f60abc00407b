"""The judge of `check` and `eval`: it compares words, whatever their case, accents and numerals."""

import unicodedata
from collections.abc import Iterable, Sequence

import regex
from text_to_num import alpha2digit

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"""
      \d+ (?: st|nd|rd|th ) \b
    | (?P<number> (?: (?<!\w) - )? \d+ (?: \.\d+ )* )
    | [{_UNSPACED}] \p{{M}}*  # with no spaces between words, each letter must count as one
    | [[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+
    """,
    regex.VERBOSE | regex.VERSION1,
)
_SPELLINGS = [
    (r"[\u0300-\u036f]", ""),  # accents
    (r"[\u2010\u2011\u2212]", "-"),
    (r"(?<=\d),(?=\d{3}(?!\d))", ""),  # 1,000
    (r"(?<=\d)(?<!\d,\d+),(?=\d\d?(?![\d,]))", "."),  # 12,40, but not 1,2,3
    (r"%", " percent "),
    (r"&", " and "),
]


def words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text).casefold()
    for pattern, replacement in _SPELLINGS:
        text = regex.sub(pattern, replacement, text)
    found = _WORD.finditer(alpha2digit(text, "en", threshold=0))
    return [_shortest(word[0]) if word["number"] else word[0] for word in found]


def first_held(text: str, phrases: Iterable[str]) -> str | None:
    """The first of `phrases` whose words stand in `text`, whole and together. A plural counts."""
    spaced = f" {' '.join(words(text))} "
    for phrase in phrases:
        wanted = " ".join(words(phrase))
        # "hi" is not "his". A phrase with no words, such as an emoji, is looked for as it is.
        endings = ("", "s", "es") if regex.search(r"[a-z]{3}$", wanted) else ("",)
        if any(f" {wanted}{end} " in spaced for end in endings) if wanted else phrase in text:
            return phrase
    return None


def judge(
    answer: str, expect: Sequence[str], reject: Sequence[str] = ()
) -> tuple[bool | None, str]:
    """Whether the answer is right, or None with nothing to judge it by; and why."""
    if not (expect or reject):
        return None, "Answered, with no `expect` to judge it by"
    if not answer.strip():
        return False, "The answer is empty"
    if phrase := first_held(answer, reject):
        return False, f'Holds "{phrase}", which is rejected'
    if not expect:
        return True, "Holds nothing that is rejected"
    if phrase := first_held(answer, expect):
        return True, f'Holds "{phrase}"'
    return False, "Expected " + " or ".join(f'"{phrase}"' for phrase in expect)


def _shortest(number: str) -> str:
    """12.40 is 12.4, and 23.00 is 23."""
    return number.rstrip("0").removesuffix(".") if number.count(".") == 1 else number
