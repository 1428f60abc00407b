"""From written text to the words that a person would read aloud, a clause at a time."""

# ruff: noqa: RUF001 - the punctuation of other scripts is meant

import re
import unicodedata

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

_MARKUP = [
    (r"!?\[([^\]]*)\]\([^)]*\)", r"\1"),  # a link is read as its label
    (r"https?://(?:www\.)?([\w.-]*\w)(?:\S*[^\s.,;:!?)])?", r"\1"),  # an address, as its site
    (r"</?[A-Za-z][^<>]*>", " "),
    (r"(?m)^\s*(?:[-+*>#•]+\s+)+", ""),  # bullets, quotes and headings
    (r"[-=:]{3,}", " "),  # rules
    (r"(?<=\S) *\| *(?=\S)", ", "),  # the cells of a table
    (r"[\ufe0e\ufe0f]", ""),  # the invisible half of an emoji
]
_ENGLISH = [
    (r"\$(\d[\d,]*(?:\.\d+)?(?: [mb]illion)?)(?![\d$])", r"\1 dollars"),
    (r"(?<=\d) ?[*×] ?(?=\d)", " times "),
    (r"(?<=\d) [-−] (?=\d)", " minus "),
    (r"(?<=\d)(?: / | ?÷ ?)(?=\d)", " divided by "),
    (r"(?<![\d/])(\d+)/(\d+)(?![\d/])", r"\1 over \2"),  # but not a date
    (r"(?<=\w)(?:\^2\b|²)", " squared"),
    (r"(?<=\w)\^(?=\w)", " to the power "),
    (r"(?<=\w) < (?=\w)", " is less than "),
    (r"(?<=\w) > (?=\w)", " is greater than "),
]
_READ_OR_PAUSED_AT = set(".,;:!?'’\"“”()-–—…%&+=°€£¥@¿¡。，、！？；：।؟،")


def speakable(text: str, language: str) -> str:
    """`text` without markup, code, formulas and emoji. Empty if no word is left."""
    text = CODE_OR_FORMULA.sub(" ", text)
    for pattern, replacement in _MARKUP + (_ENGLISH if language == "en" else []):
        text = re.sub(pattern, replacement, text)
    text = "".join(
        sign if unicodedata.category(sign)[0] in "LMN" or sign in _READ_OR_PAUSED_AT else " "
        for sign in text
    )
    text = re.sub(r" (?=[.,;:!?](?: |$))", "", " ".join(text.split()))
    return text if any(sign.isalnum() for sign in text) else ""


SHORTEST = 16  # characters, for a cut where there is no punctuation
LONGEST = 160

_ABBREVIATION = r"(?<!\b[A-Z])(?<!\b[DMJS]r)(?<!\bMrs)(?<!\b(?:Ms|St|vs))(?<!\b(?:e\.g|i\.e))"
_LIST_NUMBER = r"(?<!^\d)(?<!^\d\d)"
# A mark counts only once a space follows it: until then, "3." may become "3.14".
_CLAUSE_END = re.compile(
    rf"(?:{_ABBREVIATION}{_LIST_NUMBER}\.|[!?,;:…।؟])[\"'”’)*_]*\s|[。！？；，\n]", re.MULTILINE
)
_BEFORE_PHRASE = re.compile(
    r"\s(?=(?:and|but|or|that|which|who|while|because|with|in|on|at|for|from|to)\s)"
)
_SPACE = re.compile(r"\s")
# Markup that only makes sense whole, whether or not its end has been written yet.
_INLINE = re.compile(
    r"\[[^\]\n]*(?:\]?\Z|\]\([^)\n]*)|\\\([^\n]*?(?:\\\)|\Z)|\$(?![\s\d])[^$\n]*\$?"
)


class Clauses:
    def __init__(self) -> None:
        self._pending = ""

    def add(self, text: str) -> None:
        self._pending += text

    def take(self, patience: int = LONGEST) -> str:
        """The next whole clause, or "". Past `patience` characters, part of a clause will do."""
        if ends := self._cuts(_CLAUSE_END):
            return self._cut(ends[0])
        if len(self._pending) > min(patience, LONGEST):
            for pattern in (_BEFORE_PHRASE, _SPACE):
                if cuts := [cut for cut in self._cuts(pattern) if cut >= SHORTEST]:
                    return self._cut(cuts[-1])
        return ""

    def rest(self) -> str:
        return self._cut(len(self._pending))

    def _cuts(self, pattern: re.Pattern[str]) -> list[int]:
        text = self._pending
        whole = [
            found.span() for kind in (CODE_OR_FORMULA, _INLINE) for found in kind.finditer(text)
        ]
        return [
            found.end()
            for found in pattern.finditer(text)
            if not any(start < found.end() <= end for start, end in whole)
        ]

    def _cut(self, at: int) -> str:
        clause, self._pending = self._pending[:at], self._pending[at:]
        return clause
