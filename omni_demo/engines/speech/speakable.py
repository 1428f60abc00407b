"""From written text to the words that a person would read aloud."""

# ruff: noqa: RUF001 - the punctuation of other scripts is meant

import html
import re
import unicodedata

from omni_demo.engines.speech.english import FRACTION, MONEY, Rules, applied, in_words, size

_RANGE = "⁓"  # stands for a dash between the ends of a range

# Shown, but not read. The last of each pair of markers may be missing from a reply cut short.
CODE_OR_FORMULA = re.compile(
    r"""
      (```|~~~) .*? (?:\1|\Z)
    | \$\$ .*? (?:\$\$|\Z)
    | \\\[ .*? (?:\\\]|\Z)
    | \\\( [^\n]*? [\\^_{] [^\n]*? \\\)
    | \$ (?![\s\d]) [^$\n]*? [\\^_{] [^$\n]* \$
    """,
    re.DOTALL | re.VERBOSE,
)

_PICTURES = (r"\W\ufe0f|[\ufe0e\ufe0f\u25a0-\u25ff]", " ")  # signs drawn as emoji, and shapes
_MARKUP: Rules = [
    (r"!?\[([^\]]*)\]\([^)]*\)", r"\1"),  # a link is read as its label
    (r"<((?:https?://|[\w.]+@)[^<>\s]*)>", r"\1"),
    (r"https?://(?:www\.)?([\w.-]*\w)(?:\S*[^\s.,;:!?)])?", r"\1"),  # an address, as its site
    # HTML tags, but not the middle of "x<y and y>z".
    (r"""</?[A-Za-z][\w-]*(?: ?/| [^<>=]*\w=["'][^<>]*)?>|<!(?:--|[Dd])[^<>]*>""", " "),
    (r"(?<!\w)<[A-Za-z][\w =-]*\w>", " "),
    # Quotes, bullets and headings, but not the sign in ">5 mg" or "- > 5 mg".
    (r"(?<=\n)[ \t]*(?:>(?![^\s\w>]?\d|=)[ \t]*)*(?:[-+*#•]+\s+)*(?:>+ (?!\W?\d))?", ""),
    (r"(?<!\w )\+?[-=:]{3,}\+?(?!>)|~~", " "),  # rules, and striking out
    (r"\$(\S(?:[^$\n]*\S)?)\$(?!\d)", r"\1"),  # a formula that is plain enough to read
    (r"&#?\w+;", lambda entity: html.unescape(entity[0])),
    _PICTURES,
]
# In plain text, marks that `pronounced` would otherwise drop from a name, or take for signs.
_PLAIN: Rules = [
    (r"(?<![\w<])<([^\W\d]\w+)>", r"\1"),  # <Enter>
    (r"(?<=[^\W_])_(?=[^\W_])", " underscore "),
    (r"(?<=[^\W\d]{2})\*(?=\w)|(?<=\w)\*(?=[^\W\d]{2})", " asterisk "),
    (r"(?<=\S)\\(?=\w)", " backslash "),
    _PICTURES,
]


def _range_if_rising(found: re.Match[str]) -> str:
    """As in "10 - 15 minutes" and "20°C - 25°C". In "15 - 10" the dash is a minus."""
    return f"{found[1]}{found[2]}{_RANGE}" if size(found[1]) < size(found[3]) else found[0]


# A number, a variable or a bracket, as a sign's left and right neighbour.
_LEFT = r"(?<=[\w)%])(?<![^\W\d]{2}|['’]\w)"
_RIGHT = r"(?=[(√∞$€£¥₹]|\.?\d|(?![aAI] \w)[^\W\d]\b)"
DASH = "[-‐‑‒–﹣－˗➖]"
_NUMBER = rf"{FRACTION}|\d[\d.,:]*"
_SCALE = "(?i:[kmb]n?)"
# The many ways to type a sign become one, and a dash that is no minus is left for a pause.
_SPELLINGS: Rules = [
    ("[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+", lambda power: "^" + unicodedata.normalize("NFKC", power[0])),
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (rf"(?<=\S) \* (?=\S)|{_LEFT}(?:\*| ?[·✖] ?){_RIGHT}", " × "),
    (r"[*`]", ""),
    (r"[_\s]+", " "),
    ("<=", "≤"),
    (">=", "≥"),
    ("!==?|=/=", "≠"),
    (r"\+/?[-−]", "±"),
    (r"~=|~(?= ?\W?\d)", "≈"),
    (r"<[-=]+>", "↔"),
    (r"[-=]+>", "→"),
    (r"<-+(?= )", "←"),
    (rf"{_LEFT} / {_RIGHT}(?=.*=)|(?<=\b[a-z]) / (?=[a-z]\b)", " ÷ "),
    (
        rf"({_NUMBER})( ?[^\s\d-]{{1,4}}|) {DASH} (?={MONEY}?({_NUMBER})\2)(?!.*=)",
        _range_if_rising,
    ),
    (r"(?<=[\d¼-¾⅐-⅞]) ?[‒–] ?(?=\W?[\d¼-¾⅐-⅞])(?!.*=)", _RANGE),
    (rf"(?<=\d)({_SCALE}?){DASH} ?(?={MONEY}\d)(?!.*=)", rf"\1{_RANGE}"),  # £5-£10
    (  # 20k-30k, 5€-10€ and $500k - $1m
        rf"(?<=\d)({_SCALE}|{MONEY}|(?= ?{DASH} ?{MONEY})) ?{DASH} ?"
        rf"(?={MONEY}?\d[\d.,]*(?:{_SCALE}\b|{MONEY}))(?!.*=)",
        rf"\1{_RANGE}",
    ),
    # Not the pause in "Plan B - 2 people" or "Apollo 11 - (1969)".
    (rf"{_LEFT}(?<![A-Za-z] [A-Z]) {DASH} (?!\(\d+\))(?=-\d|{_RIGHT})", " − "),
    (rf"(?<![\w)%°-]){DASH}{_RIGHT}|(?<![^ (])—(?=\d)", "−"),  # -5
    (rf"{_LEFT}(?<=[a-rt-z)]){DASH}(?=[\d(])", "−"),  # n-1 and 1e-5, but not 80s-90s
    (rf"(?<=\b[ABCO]){DASH}(?![\w-])", "−"),  # a grade or a blood type
]
_ENGLISH: Rules = [
    (_RANGE, " to "),
    (r"(?<![\w'’-])([a-z])-(?=[a-z](?![\w-]))", r"\1 dash "),  # right for both x-y and a-z
    (r"\^2\b(?!\.\d)", " squared"),
    (r"\^3\b(?!\.\d)", " cubed"),
    (r"\^", " to the power "),
    (r".+", lambda text: in_words(text[0])),
    ("/", " slash "),
    (r"(?<=\w)#|#(?=\w)", " hash "),
    (r"(?<![^ (])\|([^| ]+)\|(?![^ .,)])", r"the absolute value of \1"),
    (r"[µμ](?=[A-Za-zΩ])", " micro "),
    (r"(?<![Ͱ-Ͽἀ-῾])[Α-ω](?![Ͱ-Ͽἀ-῾])", lambda letter: f" {_name(letter[0])} "),  # π, but no word
]
_PAUSES: Rules = [
    (r"(?<=\S) *\| *(?=\S)", ", "),  # the cells of a table
    (r"\|", " "),
    (_RANGE, "–"),
]

# espeak, which gives Piper its phonemes, says these in the voice's language. Other signs it drops,
# in some places or in some languages, so they are written out.
_READ = set("%&+=°€£@")
_PAUSED_AT = set(".,;:!?'’\"“”()-–—…¿¡。，、！？；：।؟،")
_NAMES = {"×": "times", "÷": "divided by", "±": "plus or minus", "≈": "about", "→": "to"}
_NAMES |= {"^": "to the power", "℃": "degrees Celsius", "℉": "degrees Fahrenheit"}
_NOT_SAID = re.compile(r"\b(?:sign|symbol|fullwidth|n-ary|vulgar fraction|greek \w+ letter)\b")


def without_markup(text: str, starts_line: bool = True) -> str:
    """Only at the start of a line is "-" a bullet, or ">" a quote."""
    text = "\n" * starts_line + CODE_OR_FORMULA.sub(" ", unicodedata.normalize("NFC", text))
    return applied(_MARKUP, text)


def verbatim(text: str) -> str:
    """For text that is no Markdown, in place of `without_markup`: it keeps every word."""
    return applied(_PLAIN, unicodedata.normalize("NFC", text))


def speakable(text: str, language: str) -> str:
    """`text` without markup, code, formulas and emoji, and with its signs as words."""
    return pronounced(without_markup(text), language)


def pronounced(text: str, language: str) -> str:
    """Of text that holds no markup."""
    rules = _SPELLINGS + (_ENGLISH if language == "en" else []) + _PAUSES
    return tidy("".join(map(_spoken, applied(rules, text))))


def tidy(words: str) -> str:
    """With no stray spaces. Empty if there is nothing to say."""
    words = re.sub(r" (?=[.,;:!?](?: |$))", "", " ".join(words.split()))
    return words if any(sign.isalnum() or sign in _READ for sign in words) else ""


def _spoken(sign: str) -> str:
    category = unicodedata.category(sign)
    if sign in _READ or sign in _PAUSED_AT:
        return sign
    is_fraction = category == "No" and "FRACTION" in unicodedata.name(sign, "")
    if category in ("Sm", "Sc") or is_fraction or sign in _NAMES or sign in "％‰‱′″§":
        return f" {_name(sign)} "
    return sign if category[0] in "LMN" else " "


def _name(sign: str) -> str:
    name = _NOT_SAID.sub("", unicodedata.name(sign, "").lower())
    return _NAMES.get(sign) or name.replace("-", " ")
