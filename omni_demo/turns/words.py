"""What a transcript says about taking turns. Only its English rules look at grammar."""

import re

DESCRIPTION = re.compile(r"\[.*?]|\(.*?\)|\*.*?\*")  # such as [coughs]
# Hums and sighs, however they are spelt: mm-hm, uh-huh, hmm, ah, oh, ahem, haha.
HUM = re.compile(
    r"[mh]+|h?[aeou]+h+[aeum]*|h?[aeiu]m+|h+[aeu]+h*|[aeou]+|erm?|(ha)+|ugh|[嗯啊哦呃唔]+"
)
# What a listener murmurs, and what Whisper makes of a hum.
MURMUR = re.compile(r"ok(ay)?|yeah|hi|bye|and|my|m[aou]m")

NEVER_LAST = re.compile(r"\b(an?|the|my|your|our|their|its|and|or|but|if|because|than|u+[mh]+|er)$")
PREPOSITION_LAST = re.compile(r"\b(of|to|for|with|from|about|between|in|into|at|by)$")
# A question may end in one: "What is this a picture of", "What is glass made of".
STRANDING = re.compile(
    r"\b(wh(at|o|ich|ere)|how)\b.*\b(i|you|he|she|it|we|they|this|that|these|those|made|\w+ed|about)\b"
)


def has_words(transcript: str) -> bool:
    return not all(HUM.fullmatch(word) or MURMUR.fullmatch(word) for word in _words(transcript))


def is_unfinished(transcript: str) -> bool:
    """Whether it stops where a sentence cannot. Whisper's full stops say nothing about that."""
    last_sentence = re.split(r"[.?!]\s+", transcript.strip())[-1]
    words = " ".join(_words(last_sentence))
    if PREPOSITION_LAST.search(words):
        return not STRANDING.search(words)
    return bool(NEVER_LAST.search(words))


def _words(transcript: str) -> list[str]:
    return re.findall(r"\w+", DESCRIPTION.sub("", transcript).casefold())
