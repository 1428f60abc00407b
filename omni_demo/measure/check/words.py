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
    (r"(?<![\d:.])0(?=\d:\d\d)", ""),  # 09:30
    (r"%", " percent "),
    (r"&", " and "),
]
_MONTH = (
    "(?P<month>january|february|march|april|may|june|july|august|september|october|november"
    "|december)"
)
_DAY = r"(?:the )?0?(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATE = regex.compile(rf"(?<!\S)(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})(?!\S)")
_PLURALS = [
    (r"$", "s"),
    (r"(?<=[sxzo]|[cs]h)$", "es"),
    (r"(?<=[^aeiou])y$", "ies"),
    (r"(?<=[lr]|[eo]a)f$|(?<=i)fe$", "ves"),
]


def words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text).casefold()
    for pattern, replacement in _SPELLINGS:
        text = regex.sub(pattern, replacement, text)
    found = _WORD.finditer(alpha2digit(text, "en", threshold=0))
    return [_shortest(word[0]) if word["number"] else word[0] for word in found]


def first_held(text: str, phrases: Iterable[str]) -> str | None:
    """The first of `phrases` whose words stand in `text`, whole and together. A plural counts."""
    said = " ".join(words(text))
    for phrase in phrases:
        wanted = " ".join(words(phrase))
        # A phrase with no words, such as an emoji, is looked for as it is.
        if _holds(said, wanted) if wanted else phrase in text:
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


def _holds(said: str, wanted: str) -> bool:
    forms = [wanted]
    if regex.search(r"[a-z]{3}$", wanted):  # "hi" is not "his"
        forms += [regex.sub(ending, plural, wanted) for ending, plural in _PLURALS]
    return any(
        f" {form} " in f" {said} " or f" {_dated(form)} " in f" {_dated(said)} " for form in forms
    )


def _dated(text: str) -> str:
    """The 4th of July is July 4."""
    return _DATE.sub(r"\g<month> \g<day>", text)


def _shortest(number: str) -> str:
    """12.40 is 12.4, and 23.00 is 23."""
    return number.rstrip("0").removesuffix(".") if number.count(".") == 1 else number
