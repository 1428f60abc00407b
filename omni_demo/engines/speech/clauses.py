"""Cut text, as it is written, into pieces that can be spoken one at a time."""

# ruff: noqa: RUF001 - the punctuation of other scripts is meant

import re

from omni_demo.engines.speech.language import TITLES
from omni_demo.engines.speech.speakable import CODE_OR_FORMULA, DASH

SHORTEST = 16  # characters, for a cut where there is no punctuation
LONGEST = 160

_ABBREVIATIONS = ("[A-Z]", *TITLES, "Jr", "Sr", "vs", r"e\.g", r"i\.e", r"[ap]\.m")
_NO_ABBREVIATION = "".join(rf"(?<!\b{short})" for short in _ABBREVIATIONS)
_NO_LIST_NUMBER = r"(?<!^\d)(?<!^\d\d)"
_CLOSERS = r"[\"'”’)*_]*"
# A mark counts only once a space follows it: until then, "3." may become "3.14". A full stop also
# needs a sentence after it, unlike those in "No. 5" and "approx. ten".
_CLAUSE_END = re.compile(
    rf"{_NO_ABBREVIATION}{_NO_LIST_NUMBER}\.{_CLOSERS} +(?=[^a-z\d ])"
    rf"|[!?,;:…।؟]{_CLOSERS}\s|[。！？；，\n]",
    re.MULTILINE,
)
_BEFORE_PHRASE = re.compile(
    r"(?<!\.)\s(?=(?:and|but|or|that|which|who|while|because|with|in|on|at|for|from|to)\s)"
)
# Not within "$3 trillion", "in 1887" or "Henry VIII", which are read as wholes.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d]{2})\s(?=[^\W\dA-Z])")
# Not beside a mark whose neighbours say what it means, so the next character must be there.
_SPACE = re.compile(rf"(?<!{DASH}|[*/·~=])\s(?!{DASH}|[*/·=]|\Z)")
_ANYWHERE = re.compile(".")
# Markup that only makes sense whole, whether or not its end has been written yet.
_INLINE = re.compile(
    r"\[[^\]\n]*(?:\]?\Z|\]\([^)\n]*)|\\\([^\n]*?(?:\\\)|\Z)|\$(?![\s\d])[^$\n]*\$?"
    r"|<[A-Za-z!][^<>\n]{0,200}(?:>|\Z)|https?://[!-~]*"
)


class Clauses:
    """Cuts text, as it is written, into pieces that can be spoken one at a time."""

    def __init__(self, is_markdown: bool = True) -> None:
        self._markup = (CODE_OR_FORMULA, _INLINE) if is_markdown else ()
        self._pending = ""

    def add(self, text: str) -> None:
        self._pending += text

    def take(self, patience: int = LONGEST) -> str:
        """The next whole clause, or "". Past `patience` characters, part of a clause will do."""
        ends = self._cuts(_CLAUSE_END)
        if ends and ends[0] <= LONGEST:
            return self._cut(ends[0])
        if len(self._pending) > min(patience, LONGEST):
            last_resort = [_SPACE, _ANYWHERE] if len(self._pending) > LONGEST else []
            for pattern in (_BEFORE_PHRASE, _BETWEEN_WORDS, *last_resort):
                if cuts := [cut for cut in self._cuts(pattern) if SHORTEST <= cut <= LONGEST]:
                    return self._cut(cuts[-1])
        return self._cut(ends[0]) if ends else ""  # only markup runs past LONGEST

    def rest(self) -> str:
        return self._cut(len(self._pending))

    def _cuts(self, pattern: re.Pattern[str]) -> list[int]:
        text = self._pending
        whole = [found.span() for kind in self._markup for found in kind.finditer(text)]
        return [
            found.end()
            for found in pattern.finditer(text)
            if not any(start < found.end() <= end for start, end in whole)
        ]

    def _cut(self, at: int) -> str:
        clause, self._pending = self._pending[:at], self._pending[at:]
        return clause
