"""What a transcript says about taking turns. Only its English rules look at grammar."""

import re

DESCRIPTION = re.compile(r"\[.*?]|\(.*?\)|\*.*?\*")  # such as [coughs]
MURMUR = re.compile(
    r"[hmn]+|(u+[hm]+)+|hu+[hm]+|[aeo]+h+|a?(ha)+|ahem|erm?|ugh"  # mm-hm, M.H.M., uh-huh, oh, aha
    r"|ok(ay)?|yeah|y[eu]p|[嗯啊哦呃唔]+"
)
MISHEARD = re.compile(r"(?i)\b(I'm( home)?|him|[bp]a(ha)?)\b")  # Whisper's spellings of a hum
OBJECTION = re.compile(
    r"\b(stop|wait|hold|hang|no|never|enough|quiet|shut|cancel|sorry|thanks?|hey)\b"
)

NEVER_LAST = re.compile(r"\b(an?|the|my|your|our|their|its|and|or|but|if|because|than|u+[mh]+|er)$")
PREPOSITION_LAST = re.compile(r"\b(of|to|for|with|from|about|between|in|into|at|by)$")
# A question may end in one: "What is this a picture of", "What is glass made of".
STRANDING = re.compile(
    r"\b(wh(at|o|ich|ere)|how)\b.*\b(i|you|he|she|it|we|they|this|that|these|those|made|\w+ed|about)\b"
)


def has_words(transcript: str) -> bool:
    return not all(map(MURMUR.fullmatch, _words(MISHEARD.sub("", transcript))))


def is_afterthought(transcript: str) -> bool:
    """A word or two that mean nothing alone, such as "Japan?", and do not object to the answer."""
    words = _words(transcript)
    return 0 < len(words) <= 2 and not OBJECTION.search(" ".join(words))


def is_unfinished(transcript: str) -> bool:
    """Whether it stops where a sentence cannot. Whisper's full stops say nothing about that."""
    last_sentence = re.split(r"[.?!]\s+", transcript.strip())[-1]
    words = " ".join(_words(last_sentence))
    if PREPOSITION_LAST.search(words):
        return not STRANDING.search(words)
    return bool(NEVER_LAST.search(words))


def _words(transcript: str) -> list[str]:
    return re.findall(r"\w+", DESCRIPTION.sub("", transcript).casefold())
