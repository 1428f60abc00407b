"""What a pipeline needs of a model that writes, and the choice of its tokens."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from omni_demo.engines.cascade.prompt import Message
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.beam_search import log_softmax

LONG_READ = 512  # tokens: they take seconds, so they get a progress bar and give way to others
READING = "Reading the message"
TOP_K = 50  # below these, a small model has only nonsense to offer


@dataclass(frozen=True)
class Draft:
    """One answer in the model's hands. Any number may be open at once."""

    logits: np.ndarray  # of the reply's first token
    read_token: Callable[[int], np.ndarray]  # returns the next token's logits


class Prompt(Protocol):
    """Messages, laid out for one writer."""

    tokens: int

    def is_long(self) -> bool:
        """Whether what is new in it is more work than `LONG_READ` tokens."""

    def read_ahead(self) -> Steps[None]:
        """Leave all but the last question in the writer's cache, if it has one."""

    def read(self, reply_tokens: int) -> Steps[Draft]: ...


class Writer(Protocol):
    sees: bool
    context_tokens: int
    tokenizer: Tokenizer
    ends: Collection[int]  # the tokens that end a reply
    picture_size: tuple[int, int] | None = None  # where every picture is scaled to one

    def lay_out(self, messages: Sequence[Message], opening: str = "") -> Prompt:
        """`opening` is how the reply must begin."""


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float
    text: str  # empty while a character is incomplete


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0
    top_p: float | None = None
    seed: int | None = None


def write(writer: Writer, draft: Draft, max_tokens: int, sampling: Sampling) -> Iterator[Token]:
    """The reply, without the token that ends it."""
    random = np.random.default_rng(sampling.seed)
    decoder = DecodeStream(skip_special_tokens=True)
    logits, begun = draft.logits, False
    for remaining in reversed(range(max_tokens)):
        token = _choose(logits, sampling, random)
        if token in writer.ends:
            return
        text = decoder.step(writer.tokenizer, token) or ""
        text = text if begun else text.lstrip()
        begun = begun or bool(text)
        yield Token(token, float(log_softmax(logits)[token]), text)
        if remaining:
            logits = draft.read_token(token)


def recite(writer: Writer, text: str) -> Iterator[Token]:
    """A text of our own, as if it were written."""
    tokens, start = writer.tokenizer.encode(text, add_special_tokens=False), 0
    for token, (_, end) in zip(tokens.ids, tokens.offsets, strict=True):
        yield Token(token, 0.0, text[start:end])
        start = max(start, end)  # the bytes of one character all end with it


def _choose(logits: np.ndarray, sampling: Sampling, random: np.random.Generator) -> int:
    if (temperature := sampling.temperature) == 0:
        return int(logits.argmax())
    likely = np.argpartition(logits, -TOP_K)[-TOP_K:]
    likely = likely[np.argsort(-logits[likely])]
    if sampling.top_p:
        chances = np.exp(log_softmax(logits[likely].astype(np.float64) / temperature))
        likely = likely[chances.cumsum() - chances < sampling.top_p]
    noise = random.gumbel(size=TOP_K)[: len(likely)]
    # The largest logit after adding Gumbel noise is a draw from the softmax.
    return int(likely[(logits[likely] + temperature * noise).argmax()])
