"""Look and write: what a pipeline needs of a vision-language model, and the choice of tokens."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from omni_demo.conversation import Conversation, Working
from omni_demo.engines.cascade.prompt import Wording
from omni_demo.engines.speech.beam_search import log_softmax

LONG_READ = 512  # tokens: they take seconds, so they get a progress bar and give way to others
READING = "Reading the message"
TOP_K = 50  # below these, a small model has only nonsense to offer

Reading = Generator[Working | None, None, np.ndarray]  # short steps, then the next token's logits


@dataclass(frozen=True)
class Draft:
    """One answer in the model's hands."""

    read_prompt: Callable[[], Reading]
    read_token: Callable[[int], np.ndarray]  # returns the next token's logits


class Writer(Protocol):
    context_tokens: int
    tokenizer: Tokenizer
    ends: Collection[int]  # the tokens that end a reply
    keeps_prefixes: bool  # whether a prompt that was read once is quicker to read again

    def count(self, conversation: Conversation, wording: Wording) -> int:
        """The prompt's tokens."""

    def is_long(self, conversation: Conversation, wording: Wording) -> bool:
        """Whether what is new in the prompt is more work than `LONG_READ` tokens."""

    def draft(
        self, conversation: Conversation, wording: Wording, reply_tokens: int
    ) -> AbstractContextManager[Draft]:
        """Any number may be open at once."""


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float
    text: str  # empty while a character is incomplete


def write(
    writer: Writer, draft: Draft, logits: np.ndarray, max_tokens: int, temperature: float
) -> Iterator[Token]:
    """The reply, without the token that ends it."""
    random = np.random.default_rng()
    decoder = DecodeStream(skip_special_tokens=True)
    begun = False
    for remaining in reversed(range(max_tokens)):
        token = _choose(logits, temperature, random)
        if token in writer.ends:
            return
        text = decoder.step(writer.tokenizer, token) or ""
        text = text if begun else text.lstrip()
        begun = begun or bool(text)
        yield Token(token, float(log_softmax(logits)[token]), text)
        if remaining:
            logits = draft.read_token(token)


def _choose(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    if temperature == 0:
        return int(logits.argmax())
    likely = np.argpartition(logits, -TOP_K)[-TOP_K:]
    # The largest logit after adding Gumbel noise is a draw from the softmax.
    return int(likely[(logits[likely] + temperature * random.gumbel(size=TOP_K)).argmax()])
