"""Which words of an answer had been said by some second of its speech."""

import math
import re

import numpy as np

from omni_demo.conversation import Speech

# Of UTF-8, in which calm English and calm Chinese both run at about this pace.
SPOKEN_BYTES_PER_SECOND = 14
LAST_WORD = re.compile(r"[^\s\u2e80-\u9fff\uff00-\uffef]+\Z")  # a CJK character stands alone


class Alignment:
    def __init__(self) -> None:
        self.seconds = 0.0  # of speech so far
        self.is_whole = False  # the speech has said all of the text
        self.heard_s = math.inf  # until the answer is cut off
        self._marks = [(0.0, 0)]  # by so many seconds, so many characters

    def add(self, speech: Speech) -> None:
        self.seconds += speech.seconds
        if speech.text_end is not None:
            self._marks.append((self.seconds, speech.text_end))

    def cut(self, seconds: float = math.inf) -> None:
        """The listener heard no more than this, and no more than there is so far."""
        self.heard_s = min(self.heard_s, seconds, self.seconds)

    def heard(self, text: str) -> str:
        """Whole words. Between the places that the engine marked, the pace is taken to be even."""
        if self.heard_s == math.inf or (self.is_whole and self.heard_s > self.seconds - 0.001):
            return text
        marks = self._marks
        if len(marks) == 1:  # a talker does not say where it is, and the text runs ahead of it
            unsaid_s = 0 if self.is_whole else len(text.encode()) / SPOKEN_BYTES_PER_SECOND
            marks = [*marks, (max(self.seconds, unsaid_s, 0.001), len(text))]
        seconds, characters = zip(*marks, strict=True)
        end = int(np.interp(self.heard_s, seconds, characters))
        return LAST_WORD.sub("", f"{text} "[: end + 1])[:end].rstrip()
