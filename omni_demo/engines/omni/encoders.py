"""From a piece of media to the thinker's input embeddings, on either host.

Nothing here waits for the device, so the kernels of a whole prefill step can be queued in one go.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor


def embed_piece(
    inputs: Mapping[str, Tensor],
    see: Callable[[Tensor, Tensor], Tensor],
    hear: Callable[[Tensor], Tensor],
) -> Tensor:
    """(tokens, hidden) `see` takes patches and their grid. `grid` and `is_sound` are on the CPU."""
    if "mels" not in inputs:
        return see(inputs["patches"], inputs["grid"])
    heard = hear(inputs["mels"])
    if "patches" not in inputs:
        return heard
    both = torch.cat([see(inputs["patches"], inputs["grid"]), heard])
    interleaved = inputs["is_sound"].argsort(stable=True).argsort()  # each token's row in `both`
    return both[interleaved.to(both.device, non_blocking=True)]
