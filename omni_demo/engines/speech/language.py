"""Tell text that a voice can read from text that it would only garble."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

# How many times likelier another language must be. Names and dishes look foreign in any
# language, so a clause with few ordinary words needs far more.
ODDS = 100
ODDS_FOR_FEW_WORDS = 10_000
FEW_WORDS = 2


@cache
def identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # not every profile needs it

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@dataclass(frozen=True)
class Language:
    code: str  # ISO 639
    name: str
    native_name: str  # shows which script it is written in

    def is_foreign(self, clause: str, so_far: bool = False) -> bool:
        """Whether `clause` is in another language. If it is too short to tell, `so_far` stands."""
        # Signs and emoji are of no language, but their bytes look like those of some scripts.
        clause = " ".join("".join(" " if _is_sign(c) else c for c in clause).split())
        chances = dict(identifier().rank(clause))
        if self.code not in chances:
            return False
        odds = max(chances.values()) / max(chances[self.code], 1e-30)
        ordinary_words = sum(word.islower() for word in clause.split())
        if odds > (ODDS if ordinary_words > FEW_WORDS else ODDS_FOR_FEW_WORDS):
            return True
        return so_far and odds > 1

    def legible(self, clause: str) -> str:
        """Without the letters of other scripts, which a Latin-script voice would call by name."""
        if not self.native_name or any(map(_is_other_script, self.native_name)):
            return clause
        return "".join(" " if _is_other_script(sign) else sign for sign in clause)


ENGLISH = Language("en", "English", "English")
# Each comes before a name, so its full stop ends no sentence.
TITLES = {"Dr": "Doctor", "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Prof": "Professor"}
TITLES |= {"St": "Saint", "Mt": "Mount", "Rev": "Reverend", "Gen": "General", "Capt": "Captain"}
TITLES |= {"Sgt": "Sergeant", "Lt": "Lieutenant", "Sen": "Senator", "Gov": "Governor"}


def _is_sign(character: str) -> bool:
    return unicodedata.category(character).startswith(("S", "No", "Pd")) or character in "*_"


def _is_other_script(sign: str) -> bool:
    name = unicodedata.name(unicodedata.normalize("NFKD", sign)[0], "")
    is_vowel_sign = unicodedata.category(sign)[0] == "M" and not name.startswith("COMBINING")
    return is_vowel_sign or (sign.isalpha() and not name.startswith("LATIN"))
