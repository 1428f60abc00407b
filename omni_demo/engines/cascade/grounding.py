"""Two checks against made-up answers. Small models make them even when they are told not to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from text_to_num import alpha2digit

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.cascade.intent import LIKELY
from omni_demo.engines.cascade.loops import SENTENCE
from omni_demo.engines.cascade.prompt import material
from omni_demo.engines.cascade.routing import Question
from omni_demo.engines.cascade.writer import Prompt, Sampling, Token, Writer, recite, write
from omni_demo.engines.small_models.worker import Steps
from omni_demo.media import Clip

NOT_FOUND = "I can't find that. It is not mentioned in what you sent."
THING_TOKENS = 8
CHECKED_TOKENS = 32  # at most, of a first sentence that is held back until it is checked
SURELY_ABSENT = 2.5  # the log-odds of "No" against "Yes"
GUESS_LOGPROB = -1  # what a model copies or works out, it is far surer of
DANGLING = re.compile(r"(\s+(a|an|the|this|that|my|in|on|of|at|to|is|are))+$")
WORD = re.compile(r"\d+(?:,\d{3})+(?:\.\d+)?\b|\d+\.\d+|\w+")  # "1,340" does not hold 340
PARTICULAR = re.compile(r"\S*[\d@]\S*|(?<=[a-z,] )[\"']?[A-Z]\w+")  # a figure, an address or a name


def grounded(
    writer: Writer, question: Question, prompt: Prompt, max_tokens: int, sampling: Sampling
) -> Steps[Iterator[Token]]:
    """The writer's tokens; or else an admission, where they would be made up."""
    intent = question.intent
    is_about_one_thing = intent.looks + intent.words + intent.transcript > LIKELY
    if writer.sees and is_about_one_thing and (thing := (yield from _missing(writer, question))):
        kind = "video" if any(isinstance(media, Clip) for media in question.files) else "picture"
        return recite(writer, f"I don't see any {thing} in the {kind}.")

    draft = yield from prompt.read(max_tokens)
    tokens = write(writer, draft, max_tokens, sampling)
    if writer.sees or not question.files or intent.words < LIKELY:
        return tokens
    opening = list[Token]()
    for token in islice(tokens, CHECKED_TOKENS):
        opening.append(token)
        if SENTENCE.match("".join(each.text for each in opening)):
            break
        yield None
    source = " ".join(
        text
        for turn in question.conversation.turns
        for text in (turn.text, *(f"{m.name} {question.wording.words_in(m)}" for m in turn.media))
    )
    return recite(writer, NOT_FOUND) if is_made_up(opening, source) else chain(opening, tokens)


def _missing(writer: Writer, question: Question) -> Steps[str | None]:
    """What the question takes to be in the picture, if the model sees that it is not.

    Asked for the colour of a dog that is not there, it names a colour. Asked whether there is a
    dog, it says no. To learn what to ask, we have it begin its reply with "There is no".
    """
    *earlier, turn = question.conversation.turns
    wording = replace(question.wording, instruction="")
    asked = wording.question(turn)

    def instead(text: str, opening: str = "") -> Prompt:
        conversation = Conversation((*earlier, Turn.question(text, material(turn))))
        return writer.lay_out(wording.messages(conversation, sees=True), opening)

    draft = yield from instead(asked, "There is no").read(THING_TOKENS)
    thing = ""
    for token in write(writer, draft, THING_TOKENS, Sampling()):
        if (thing + token.text).casefold() not in asked.casefold():
            break
        thing += token.text
        yield None
    thing = DANGLING.sub("", thing.rstrip(" .,?"))
    words = " ".join(map(wording.words_in, question.every_file))
    if not thing or not _holds(asked, thing) or _holds(words, thing):
        return None
    draft = yield from instead(f"Is there any {thing}?").read(1)

    def logit(word: str) -> float:
        spellings = writer.tokenizer.encode_batch([word, f" {word}"], add_special_tokens=False)
        return max(draft.logits[spelling.ids[0]] for spelling in spellings)

    return thing if logit("No") - logit("Yes") > SURELY_ABSENT else None


def is_made_up(reply: Sequence[Token], source: str) -> bool:
    """Whether it has a figure, address or name that is not in the source, and was only a guess."""
    text = "".join(token.text for token in reply)
    logprobs = np.zeros(len(text))  # each token's, at its last character
    ends = np.cumsum([len(token.text) for token in reply], dtype=int) - 1
    if text:
        np.add.at(logprobs, ends, [token.logprob for token in reply])
    known = set(map(_plain, WORD.findall(f"{source} {alpha2digit(source, 'en', threshold=0)}")))
    return any(
        _plain(word[0]) not in known and logprobs[slice(*word.span())].sum() < GUESS_LOGPROB
        for particular in PARTICULAR.finditer(text)
        for word in WORD.finditer(text, *particular.span())
    )


def _plain(word: str) -> str:
    return word.casefold().replace(",", "")


def _holds(text: str, phrase: str) -> bool:
    return bool(re.search(rf"\b{re.escape(phrase)}s?\b", text, re.IGNORECASE))
