"""Attention over a static cache, and within an encoder's windows.

A query is (heads, tokens, head size). Keys and values have fewer heads, each shared by a group.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from omni_demo.hosts.torch.device import on_device

BLOCK_TOKENS = 256  # every size of cache is a multiple of this


def attend_chunk(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Prefill: the queries belong to the last of the keys."""
    grouped = query.unflatten(0, (len(keys), -1))  # (key heads, group, tokens, head size)
    keys, values = (x[:, None].expand(-1, grouped.shape[1], -1, -1) for x in (keys, values))
    causal = causal_lower_right(query.shape[1], keys.shape[2])
    return scaled_dot_product_attention(grouped, keys, values, causal).flatten(0, 1)


def attend_token(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Decoding, in shapes that a CUDA graph can fix. `mask` is -inf past the end, and 0 before.

    Given a mask, torch's fused kernel would walk through all of a head's keys on one of the GPU's
    hundred multiprocessors. These products spread over them all.
    """
    heads, _, head_size = query.shape
    grouped = query.reshape(len(keys), -1, head_size)  # (key heads, group, head size)
    # Scores can reach the hundreds, where bf16 has no fraction left.
    scores = torch.baddbmm(mask, grouped.float(), keys.float().mT, alpha=head_size**-0.5)
    shares = scores.softmax(-1).to(values.dtype).unflatten(2, (-1, BLOCK_TOKENS)).transpose(1, 2)
    by_block = shares @ values.unflatten(1, (-1, BLOCK_TOKENS))
    return by_block.sum(1).view(heads, 1, head_size)


def attend_in_windows(
    module: torch.nn.Module,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    cu_seq_lens_q: Tensor,
    **_: Any,
) -> tuple[Tensor, None]:
    """For transformers' encoders: all windows in one call, where theirs makes a call for each.

    From (1, heads, tokens, head size) to (tokens, heads, head size). The borders are on the CPU.
    """
    padded, is_real, unpadded = _windows(tuple(cu_seq_lens_q.tolist()), query.device)
    # (windows, heads, longest, head size)
    query, keys, values = (
        x[0].transpose(0, 1)[padded].transpose(1, 2) for x in (query, keys, values)
    )
    attended = scaled_dot_product_attention(query, keys, values, is_real)
    return attended.transpose(1, 2).flatten(0, 1)[unpadded], None


@lru_cache(maxsize=4)  # every layer asks for the same
def _windows(
    borders: tuple[int, ...], device: torch.device
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Each window's tokens, which of those are no padding, and where each token then lies."""
    starts, ends = np.array(borders[:-1])[:, None], np.array(borders[1:])[:, None]
    tokens = starts + np.arange((ends - starts).max())  # (windows, longest)
    is_real = tokens < ends
    return (
        on_device(np.minimum(tokens, ends - 1), device),
        None if is_real.all() else on_device(is_real[:, None, None], device),
        on_device(np.flatnonzero(is_real), device),
    )
