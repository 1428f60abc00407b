"""Beam search, one token at a time, so that a cancelled answer can leave it at any point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

# Reads a row of tokens for each beam, after the beam of the last step that `parents` names for it.
# (tokens, parents) -> (beams, vocabulary)
Step = Callable[[list[list[int]], list[int]], np.ndarray]


@dataclass(frozen=True)
class Beam:
    tokens: tuple[int, ...] = ()
    logprob: float = 0.0  # of them all, and of the end if it has come


def search(
    step: Step,
    prompt: list[int],
    end: int,
    most_tokens: int,
    width: int,
    forbidden: Callable[[tuple[int, ...]], list[int]],
) -> Beam:
    """The likeliest text for its length. `forbidden` says what may not follow some tokens."""
    beams, finished, unread, parents = [Beam()], list[Beam](), [prompt], [0]
    for _ in range(most_tokens):
        logits = step(unread, parents)
        for row, beam in zip(logits, beams, strict=True):
            row[forbidden(beam.tokens)] = -np.inf
        scores = log_softmax(logits) + np.array([[beam.logprob] for beam in beams], np.float32)
        longer, parents = list[Beam](), list[int]()
        for rank, (parent, token, logprob) in enumerate(islice(_best_first(scores), 2 * width)):
            tokens = beams[parent].tokens
            if token == end and rank < width:
                finished.append(Beam(tokens, logprob))
            elif token != end and len(longer) < width:
                longer.append(Beam((*tokens, token), logprob))
                parents.append(parent)
        if len(finished) >= width:
            break
        beams, unread = longer, [[beam.tokens[-1]] for beam in longer]
    else:
        finished += beams
    return max(finished, key=lambda beam: beam.logprob / max(1, len(beam.tokens)))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _best_first(scores: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each row, column and score, which it uses up. For a few, this is quicker than any sort."""
    while True:
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        yield row, column, float(scores[row, column])
        scores[row, column] = -np.inf
