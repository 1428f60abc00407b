import math

import numpy as np
import pytest

from omni_demo.engines.speech.beam_search import search

A, B, C, END = range(4)
# What follows each text. A is the likelier start, but B leads to the likelier whole.
CHANCES = {(): [0.55, 0.43, 0.01, 0.01], (A,): [0.2, 0.3, 0.1, 0.4], (B,): [0.01, 0.01, 0.97, 0.01]}
THEN_END = [0.01, 0.02, 0.03, 0.94]


def best(width, most_tokens=9, forbidden=lambda tokens: []):
    read = [()]

    def step(tokens, parents):
        read[:] = [(*read[parent], *new) for new, parent in zip(tokens, parents, strict=True)]
        return np.log([CHANCES.get(text[2:], THEN_END) for text in read])

    return search(step, [END, END], END, most_tokens, width, forbidden)


def test_a_second_beam_finds_what_the_greedy_choice_misses():
    assert best(width=1).tokens == (A,)
    assert best(width=2).tokens == (B, C)
    assert best(width=2).logprob == pytest.approx(math.log(0.43 * 0.97 * 0.94))


def test_a_forbidden_token_is_never_chosen():
    assert C not in best(width=2, forbidden=lambda tokens: [C]).tokens


def test_a_text_that_has_not_ended_is_cut_at_the_limit():
    assert best(width=2, most_tokens=1).tokens == (A,)
