"""End an answer that goes round in circles, before the reader is shown the second round."""

import re

SENTENCE = re.compile(r".*?(?:[.!?]+(?=\s)|[。\n])", re.DOTALL)
LIST_MARK = re.compile(r"^\W*(\d+[.)](\s|$))?\W*")
LEAST_LOOP = 24  # characters, in the rounds after the first: "No. No. No." is not a loop
STAMMER = re.compile(r"([^\W\d_].{1,80}?)\1{7,}$")  # within a sentence


class LoopGuard:
    """Holds back sentences for as long as they repeat earlier ones. A refrain is then let out."""

    def __init__(self) -> None:
        self.is_looping = False
        self._text = ""
        self._shown = self._repeats_from = 0

    @property
    def shown(self) -> str:
        return self._text[: self._shown]

    def add(self, text: str) -> str:
        """What can be shown now."""
        self._text += text
        self._look(self._text)
        return self._show(self._repeats_from)

    def finish(self) -> str:
        if not self.is_looping:
            self._look(self._text + "\n")
        return self._show(len(self._text))

    def _show(self, end: int) -> str:
        if self.is_looping:
            return ""
        start, self._shown = self._shown, max(self._shown, min(end, len(self._text)))
        return self._text[start : self._shown]

    def _look(self, text: str) -> None:
        said: list[str] = []
        end = self._repeats_from = 0
        for sentence in SENTENCE.finditer(text):
            gist, end = _gist(sentence[0]), sentence.end()
            if text.count("```", 0, end) % 2:  # lines of code do repeat, so each counts as new
                gist = str(end)
            if gist and gist not in said:
                self._repeats_from = end
            said += [gist] if gist else []
        begun = _gist(text[end:])
        if begun and not any(earlier.startswith(begun) for earlier in said):
            self._repeats_from = len(text)
        self.is_looping = _ends_in_rounds(said) or bool(STAMMER.search(text[-700:]))


def _gist(sentence: str) -> str:
    return LIST_MARK.sub("", sentence).rstrip(" .!?\n").casefold()


def _ends_in_rounds(said: list[str]) -> bool:
    """Whether its last sentences say again just those that came right before them."""
    for period in range(1, len(said) // 2 + 1):
        again = 0
        while again + period < len(said) and said[-1 - again] == said[-1 - again - period]:
            again += 1
        if again >= period and sum(map(len, said[-again:])) >= LEAST_LOOP:
            return True
    return False
