"""What a transcript says about taking turns."""

import re

# As transcribers write them: mm-hm, uh-huh, hmm, ah, oh, ahem, haha, and their Chinese kin.
WORDLESS = re.compile(r"[mh]+|h?[aeou]+h+m*|h?u+m+|h+[aeu]+h*|a+|erm?|ahem|(ha)+|ugh|[嗯啊哦呃唔]+")
DESCRIPTION = re.compile(r"\[.*?]|\(.*?\)|\*.*?\*")  # such as [coughs]


def has_words(transcript: str) -> bool:
    spoken = re.findall(r"\w+", DESCRIPTION.sub("", transcript).casefold())
    return not all(WORDLESS.fullmatch(each) for each in spoken)
