"""Choosing a token as vLLM does: the penalty, the temperature, top-k and then top-p."""

import torch
from torch import Tensor

from omni_demo.hosts.protocol import Sampling

LEAST_TEMPERATURE = 0.01


def sample(logits: Tensor, seen: Tensor, sampling: Sampling, generator: torch.Generator) -> Tensor:
    """(vocabulary,) to (1,), with no wait. `seen` marks the prompt's tokens and the reply's."""
    if (penalty := sampling.repetition_penalty) != 1:
        lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
        logits = torch.where(seen, lowered, logits)
    if not sampling.temperature:
        return logits.argmax(0, keepdim=True)
    chances = probabilities(logits, sampling)
    # The first of many exponential clocks to ring is a draw by their rates.
    times = torch.empty_like(chances).exponential_(generator=generator)
    return (chances / times).argmax(0, keepdim=True)


def probabilities(logits: Tensor, sampling: Sampling) -> Tensor:
    logits = logits / max(sampling.temperature, LEAST_TEMPERATURE)
    if 0 < sampling.top_k < len(logits):  # those that tie with the last are kept
        logits = logits.masked_fill(logits < logits.topk(sampling.top_k).values[-1:], -torch.inf)
    if sampling.top_p < 1:
        rising, tokens = logits.sort()
        in_tail = rising.softmax(0).cumsum(0)[:-1] <= 1 - sampling.top_p  # never the likeliest
        rising[:-1].masked_fill_(in_tail, -torch.inf)
        logits = logits.scatter(0, tokens, rising)
    return logits.softmax(0)
