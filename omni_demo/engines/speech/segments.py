"""When each sentence of a passage was said. Any model's text will do, as it needs only the pauses.

A sentence should end where its share of the letters has used that share of the speaking time. If
there is a pause about then, it ends at the pause.
"""

# ruff: noqa: RUF001 - the punctuation of other scripts is meant

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from omni_demo.engines.speech.language import TITLES
from omni_demo.media import SAMPLE_RATE

LONGEST_CHARACTERS = 84  # two lines of a subtitle
# Of speaking time: how far from its estimate a sentence's end is looked for.
LEAST_REACH, MOST_REACH = SAMPLE_RATE // 2, 3 * SAMPLE_RATE // 2
PAUSE_WEIGHT = 3  # a pause that is longer by 1 s may be 3 s further away

_NO_TITLE = "".join(rf"(?<!\b{short}\.)" for short in ("[A-Z]", *TITLES))
_SENTENCE_END = re.compile(rf"{_NO_TITLE}(?<=[.!?।؟])\s+(?![a-z])|(?<=[。！？])")
_CLAUSE_END = re.compile(r"[,;:]\s|[，；、]")
_SPACE = re.compile(r"\s")


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def within(text: str, characters: int) -> Iterator[str]:
    """Halved until it fits: at the end of a sentence, or else of a clause or a word."""
    if len(text) <= characters:
        yield text.strip()
        return
    middle = len(text) // 2
    for pattern in (_SENTENCE_END, _CLAUSE_END, _SPACE):
        if cuts := [at.end() for at in pattern.finditer(text, middle // 2, 3 * middle // 2)]:
            middle = min(cuts, key=lambda cut: abs(cut - len(text) // 2))
            break
    yield from within(text[:middle], characters)
    yield from within(text[middle:], characters)


def timed(text: str, utterances: Sequence[range]) -> Iterator[tuple[str, range]]:
    """Each sentence, or part of a long one, and its samples. `utterances` lie between pauses."""
    pieces = [piece for each in sentences(text) for piece in within(each, LONGEST_CHARACTERS)]
    letters = [max(1, sum(map(str.isalnum, piece))) for piece in pieces]
    # Speaking time leaves the pauses out. Each utterance ends at one of these.
    ends = np.cumsum([len(utterance) for utterance in utterances])
    pauses = [later.start - earlier.stop for earlier, later in pairwise(utterances)]

    def sample(spoken: int, side: int) -> int:
        """On the edge of a pause, 0 is its start and 1 is its end."""
        number = min(int(np.searchsorted(ends, spoken + side)), len(ends) - 1)
        return utterances[number].stop - int(ends[number]) + spoken

    start = 0
    for number, piece in enumerate(pieces):
        end = start + int(ends[-1] - start) * letters[number] // sum(letters[number:])
        reach = np.clip(min(end - start, ends[-1] - end) // 2, LEAST_REACH, MOST_REACH)
        near = {
            int(at): PAUSE_WEIGHT * pause - abs(at - end)
            for at, pause in zip(ends, pauses, strict=False)
            if at > start and end < ends[-1] and abs(at - end) <= reach
        }
        end = max(near, key=near.__getitem__, default=end)
        yield piece, range(sample(start, 1), sample(end, 0))
        start = end
