"""The torch host's sampling, against vLLM's own functions."""

from dataclasses import replace

import pytest
import torch

from omni_demo.hosts.protocol import Sampling
from omni_demo.hosts.torch.sampling import probabilities, sample

TALKER = Sampling(max_tokens=1, temperature=0.9, top_k=40, top_p=0.8)


def some_logits(count=500):
    """In bf16's steps, so that some tie."""
    return (3 * torch.randn(count, generator=torch.Generator().manual_seed(0))).bfloat16().float()


@pytest.mark.parametrize(("top_k", "top_p"), [(40, 0.8), (0, 0.3), (7, 1), (1, 0.01), (900, 1)])
def test_top_k_and_top_p_keep_what_vllms_keep(top_k, top_p):
    theirs = pytest.importorskip("vllm.v1.sample.ops.topk_topp_sampler").apply_top_k_top_p_pytorch
    sampling, logits = replace(TALKER, top_k=top_k, top_p=top_p), some_logits()
    cuts = torch.tensor([min(top_k, len(logits)) or len(logits)]), torch.tensor([top_p])
    wanted = theirs(logits[None] / sampling.temperature, *cuts)[0].softmax(0)
    torch.testing.assert_close(probabilities(logits, sampling), wanted)
    assert not torch.allclose(probabilities(logits, replace(sampling, top_k=3, top_p=1)), wanted)


def test_draws_follow_the_probabilities_after_the_penalty():
    logits, seen = torch.tensor([2.0, 1.0, -0.5, 0.0, -torch.inf]), torch.arange(5) % 2 == 0
    sampling = Sampling(max_tokens=1, temperature=1, repetition_penalty=2)
    generator = torch.Generator().manual_seed(0)
    draws = torch.cat([sample(logits, seen, sampling, generator) for _ in range(4000)])
    shares = draws.bincount(minlength=5) / len(draws)
    assert (shares - torch.tensor([1, 1, -1, 0, -torch.inf]).softmax(0)).abs().max() < 0.025
    assert (shares - logits.softmax(0)).abs().max() > 0.1
