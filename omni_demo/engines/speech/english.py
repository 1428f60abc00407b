"""Numbers, prices, times, units and abbreviations, as an English speaker says them.

normt2s does most of it. The rules here come first, for what it misreads or does not know.
"""

# ruff: noqa: RUF001 - look-alike signs are meant

import re
import unicodedata
from collections.abc import Callable

from normt2s import Normalizer

from omni_demo.engines.speech.language import TITLES

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_STREETS = {"St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard"}
_NUMBERED = {"no": "number", "fig": "figure", "p": "page", "ext": "extension", "apt": "apartment"}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "t": "trillion"}
_MONTHS = "January|February|March|April|May|June|July|August|September|October|November|December"
_DAYS = "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"
_CALENDAR = {name[:3]: name for name in f"{_MONTHS}|{_DAYS}".split("|")}
_MONARCHS = (
    "Alexander|Benedict|Catherine|Charles|Edward|Elizabeth|Francis|Frederick|George|Gregory|Henry|"
    "James|John|Leo|Louis|Mary|Napoleon|Nicholas|Paul|Peter|Philip|Pius|Ramesses|Richard|William"
)
_COUNTED = "war|part|chapter|volume|act|book|phase|stage|type|level|class|grade|section|episode"

_normalizer = Normalizer("en", latex="keep")
_lexicon, _say = _normalizer.lexicon, _normalizer.lang
for _word in ("max.", "Max.", "fig.", "Fig.", "sec.", "Sec."):  # each is also a word, or a unit
    _lexicon.remove("abbreviations", _word)
_lexicon.update(
    {
        "abbreviations": {f"{short}.": word for short, word in TITLES.items()}
        | {"vs": "versus", "WWI": "World War One", "WWII": "World War Two", "w/o": "without"},
        "symbols": {"≈": "about"},
        "currencies": {
            "₹": {"major": ["rupee"], "minor": ["paisa", "paise"]},
            "₩": {"major": ["won", "won"]},
            "₽": {"major": ["rouble"], "minor": ["kopek"]},
            "₺": {"major": ["lira", "lira"]},
            "₪": {"major": ["shekel"]},
            "₦": {"major": ["naira", "naira"]},
            "₱": {"major": ["peso"], "minor": ["centavo"]},
        },
        "units": {
            "mph": ["mile per hour", "miles per hour"],
            "kph": ["kilometer per hour", "kilometers per hour"],
            "mpg": ["mile per gallon", "miles per gallon"],
            "rpm": ["revolution per minute", "revolutions per minute"],
            "bpm": ["beat per minute", "beats per minute"],
            "fps": ["frame per second", "frames per second"],
            "Mbps": ["megabit per second", "megabits per second"],
            "Gbps": ["gigabit per second", "gigabits per second"],
            "sq ft": ["square foot", "square feet"],
            "fl oz": ["fluid ounce"],
            "tsp": ["teaspoon"],
            "tbsp": ["tablespoon"],
            "gal": ["gallon"],
            "mcg": ["microgram"],
            "¢": ["cent"],
        }
        | {short: ["second"] for short in ("sec", "secs")}
        | {short: ["hour"] for short in ("hr", "hrs")}
        | {"mins": ["minute"], "yrs": ["year"]},
    }
)

_UNIT = "|".join(map(re.escape, sorted(_lexicon.units, key=len, reverse=True)))
MONEY = f"[{''.join(sign for sign in _lexicon.currencies if len(sign) == 1)}]"
_AMOUNT = r"\d+(?:,\d{3})*(?:\.\d+)?"
FRACTION = r"(?:\d+ )?\d+[/⁄]\d+|(?:\d+ ?)?[¼-¾⅐-⅞]"
_WITH_COMMA = r"\d+(?:\.\d{3})*,\d\d?(?!,?\d)"
_QUANTITY = rf"{FRACTION}|{_AMOUNT}"
_THINGS = rf" ?(?:[%°]|{MONEY}|(?:{_UNIT}|[a-z]{{3,}}s|people|feet)\b)"  # after a count of them
_CLOCK = r"\d\d?(?::\d\d| ?[apAP]\.?[mM]\b\.?){1,2}"
_DATE_WORD = rf"(?:{_MONTHS}|{_DAYS}|{'|'.join(_CALENDAR)}|Sept|Tues|Thurs)\b"
_NEW_SENTENCE = r"(?:A|I|It|If|In|The|This|That|Then|There|They|We|You|He|She|Please)\b(?!\.)"
_ROMAN = r"(?=[IVX])(X{0,3}(?:IX|IV|V?I{0,3}))\b(?![-'’]\w\w)"


def size(number: str) -> list[float]:
    """By which to compare amounts, fractions or times."""
    parts = [float(part) for part in re.findall(r"\d+(?:\.\d+)?", _apart(number).replace(",", ""))]
    if re.fullmatch(FRACTION, number) and parts[-1]:
        return [sum(parts[:-2]) + parts[-2] / parts[-1]]
    return parts


def _apart(text: str) -> str:
    """With each fraction sign spelled in digits, and apart from its whole number."""
    spaced = re.sub(r"(?<=\w)(?=[¼-¾⅐-⅞])", " ", text)
    return re.sub("[¼-¾⅐-⅞]", lambda sign: unicodedata.normalize("NFKC", sign[0]), spaced)


def _digits(found: re.Match[str]) -> str:
    groups = re.findall(r"\d+", found[0])
    return "+" * found[0].startswith("+") + ", ".join(
        " ".join(_say.cardinal(int(digit)) for digit in group) for group in groups
    )


def _range_if_rising(found: re.Match[str]) -> str:
    """Unlike the score in "a 3-2 win"."""
    return found[1] + found[2] + (" to " if size(found[1]) < size(found[3]) else " ")


def _with_point(found: re.Match[str]) -> str:
    return found[0].replace(".", "").replace(",", ".")


def _fraction(found: re.Match[str]) -> str:
    whole, top, bottom, unit = found[1], int(found[2]), int(found[3]), found[4]
    if top >= bottom or bottom not in (*range(2, 11), 16, 32, 100):  # as a blood pressure
        joint = " " if top == bottom or (top, bottom) in ((24, 7), (9, 11)) else " over "
        return re.sub("[/⁄]", joint, found[0], count=1)
    words = _say.mixed_fraction(int(whole), top, bottom) if whole else _say.fraction(top, bottom)
    return f"{words} {_lexicon.units[unit].pick(one=not whole)}" if unit else words


def _roman(numeral: str) -> int:
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in numeral]
    return sum(-v if v < max(values[at:]) else v for at, v in enumerate(values))


def _per(found: re.Match[str]) -> str:
    unit = _lexicon.units.get(found[1])
    return f" per {unit.pick(one=True) if unit else found[1]}"


_BEFORE: Rules = [
    ("  +", " "),
    ("[℃℉]", lambda sign: unicodedata.normalize("NFKC", sign[0])),
    (r"° (?=[CF]\b)", "°"),
    # The decimal comma of €1.234,50 and 1,5 kg, and the point of 9.30am.
    (
        rf"(?<={MONEY}){_WITH_COMMA}|(?<![\d.,]){_WITH_COMMA}(?= ?(?:%|{MONEY}|(?:{_UNIT})\b))",
        _with_point,
    ),
    (rf"(?<![\w.,])(\d+\.\d\d) ?({MONEY})(?!\d)", r"\2\1"),
    (
        r"(?<![\d.])([01]?\d)\.(?=[0-5]\d(?:(?: to | ?[-−] ?)[\d.:]+)? ?(?i:[ap]\.?m)\b)",
        r"\1:",
    ),
    # Telephone numbers, but not the range 500-1000 or the count in "call 100 people".
    (
        rf"\b((?i:call|dial|phone|ring|text)(?:ing|l?ed)? )(\d{{3}}-\d{{4}}|\d{{3,}})\b"
        rf"(?![ .,:)-]\d|{_THINGS})",
        lambda found: found[1] + _digits(found),
    ),
    (r"(?<![\w.,:/-])(?:\+\d|\(?0\d)(?:[ ()-]{0,2}\d){7,}\b", _digits),
    (
        r"(?<![\w.,-])(?:(?:1-)?\(?\d{3}\)?[ .-]\d{3}[.-]"
        r"|\d{3}-(?!(?<=\d0-|[27]5-)\d\d[05]0))\d{4}\b",
        _digits,
    ),
    # Ranges.
    (rf"(\b{_DATE_WORD})\.? ?[-–] ?(?={_DATE_WORD})", r"\1 to "),
    (rf"({_CLOCK}) ?[-–−] ?(?=\d)|(\d) ?[-–−] ?(?={_CLOCK})", r"\1\2 to "),
    (r"(?<=\d)-(?=\d\d? ?[ap]\.?m\b)|(?<=\b\d{4})-(?=\d\d\b(?!-))", " to "),
    (
        rf"(?<![\w./⁄-])({_QUANTITY})([%k]?|°[CF]?|st|nd|rd|th)-(?=({_QUANTITY})(?![\d/⁄-]))(?!.*=)",
        _range_if_rising,
    ),
    (r"(?<=\b[A-Z])-(?=\d)|(?<=\b[A-Z][a-z])-(?=\d)", " "),  # I-95 is no isotope of iodine
    # Ratios, ratings, and numbers that only stand side by side.
    (r"(?<![\d:])(\d+):(\d)(?![\d:])", r"\1 to \2"),
    (r"(?<=\d)/(?=\d+ (?:stars|points))", " out of "),
    (r"\b(\d+)([:/])(\d+)\2(\d+)\b", r"\1, \3, \4"),
    (r"(?<=\d) (?=[1-9]\d\d\b)", ", "),
    # Prices.
    (r"(?<=[A-Z])\$(?=\d)", " $"),
    (
        rf"({MONEY}{_AMOUNT})(?i:([kmbt])n?| ([bt])n)\b",
        lambda found: f"{found[1]} {_SCALES[(found[2] or found[3]).lower()]}",
    ),
    (  # $5 to 10 million
        rf"({MONEY})({_AMOUNT}) to \1?(?={_AMOUNT} (?:thousand|[mb]illion|trillion))",
        r"\2 to \1",
    ),
    (
        r"([$€£][1-9][\d,]*)\.([1-9]\d)(?!\d| (?:thousand|\w+illion))",
        lambda found: f"{found[1]} {_say.cardinal(int(found[2]))}",
    ),
    (r"(?<![\w.])(\d\d?)p\b(?!\.m)", r"\1 pence"),
    # Fractions, and heights.
    (rf"(?<![\d/.])(?:(\d+)[ -])?(\d+)[/⁄](\d+)(?![\d/])(?: ?({_UNIT})\b)?", _fraction),
    (r"""\b(\d)['’′] ?(\d\d?)["”″]""", r"\1 foot \2"),
    # Dates and years.
    (
        rf"\b(?!(?<=[Tt]he )Sun\b)({_DATE_WORD})\.?"
        rf"(?=,? \d++(?![.,]\d| ?(?:{_UNIT}|thousand|\w+illion|years|times)\b)| to {_DATE_WORD})",
        lambda found: _CALENDAR[found[1][:3]],
    ),
    (rf"(?<=day to )({_DATE_WORD})", lambda found: _CALENDAR[found[1][:3]]),
    (
        rf"(?:\b[Tt]he )?(?<![\w.,:])([12]?\d|3[01]) (?=(?:{_MONTHS})\b)",
        lambda found: f"the {_say.ordinal(int(found[1]))} of ",
    ),
    (
        rf"(?<![\w.,#−-])(?<!{MONEY})(?:(?<=\b[Ii]n )1[0-3]|1[4-9]|20)\d\d\b"
        rf"(?![-.,:]\d|{_THINGS})",
        lambda year: _say.year(int(year[0])),
    ),
    (r"['’]?(?<![\d.])([2-9]0)s\b", lambda decade: _say.decade(int(decade[1]))),
    # Roman numerals. "I" is seldom one, and "IV" may be a drip.
    (
        rf"\b({_MONARCHS}) (?!I (?!of ))(?!I['’][^s]){_ROMAN}",
        lambda found: f"{found[1]} the {_say.ordinal(_roman(found[2]))}",
    ),
    (
        rf"\b((?i:{_COUNTED}) (?!I\b)|(?:{_COUNTED.title()}) |\w+ (?=II|VI|XI|XV)){_ROMAN}",
        lambda found: found[1] + _say.cardinal(_roman(found[2])),
    ),
    # Abbreviations that their neighbours explain.
    (
        rf"(?<=\w )([A-Z]\w+|\d+\w\w) ({'|'.join(_STREETS)})\b(?!\.? [A-Z])(?:\.(?=.*\w))?",
        lambda found: f"{found[1]} {_STREETS[found[2]]}",
    ),
    (
        r"\b(No|(?i:fig|ext|apt)|p)\. ?(?=\d)",
        lambda found: f"{_NUMBERED[found[1].lower()]} ",
    ),
    (rf"(\d ?(?:{_UNIT}))\.(?= [a-z])", r"\1"),
    (rf"(?<=[ap]\.m\.)(?= ?$| {_NEW_SENTENCE})", "."),
    (rf"(?<![\w.])([B-Z])\. (?!{_NEW_SENTENCE})(?=[A-Z])", r"\1 "),  # an initial
]
_AFTER: Rules = [
    (r"\b([ap]) m\b", lambda found: f"{found[1].upper()}M"),  # or "a" is read as the article
    (rf"(?<=[a-z]s|ar|ty|ne)/({_UNIT}|hour|day|night|week|month|year|person)\b", _per),
]


def applied(rules: Rules, text: str) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def in_words(text: str) -> str:
    return applied(_AFTER, _normalizer.normalize(applied(_BEFORE, _apart(text))))
