"""What a `torch_model.py` builds on: a transformers decoder that attends through the host."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from omni_demo.hosts.torch.attention import attend_in_windows

# Given a layer's number, and its new queries, keys and values, each (heads, tokens, head size).
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

# Names for a configuration's `_attn_implementation`. An encoder hands over all its windows at
# once only if the name has "flash" in it.
THROUGH_THE_HOST = "omni_demo_host"
IN_WINDOWS = "omni_demo_windows_as_for_flash"


def _attend_through_the_host(
    module: nn.Module, query: Tensor, keys: Tensor, values: Tensor, *_: Any, **given: Any
) -> tuple[Tensor, None]:
    attended = given["attend"](module.layer_idx, query[0], keys[0], values[0])
    return attended.transpose(0, 1)[None], None


AttentionInterface.register(THROUGH_THE_HOST, _attend_through_the_host)
AttentionInterface.register(IN_WINDOWS, attend_in_windows)


class Model:
    """Weights and no state, so it can be loaded in one process and started in a fork of it."""

    def __init__(self, decoder: PreTrainedModel, head: nn.Linear) -> None:
        self.decoder, self.head = decoder, head
        self.device, self.dtype = head.weight.device, head.weight.dtype
        decoder.config._attn_implementation = THROUGH_THE_HOST

    def embed(self, tokens: Tensor) -> Tensor:
        """(tokens,) to (tokens, width)"""
        return self.decoder.embed_tokens(tokens)

    def encode(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """A piece's inputs to (tokens, width)"""
        raise NotImplementedError(f"{type(self).__name__} takes no media.")

    def forward(self, inputs: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """(tokens, width) at M-RoPE's (3, tokens), to final hidden states."""
        return self.decoder(
            inputs_embeds=inputs[None],
            position_ids=positions[:, None],
            attention_mask={"full_attention": None},  # given a dict, it makes no mask of its own
            use_cache=False,
            attend=attend,
        ).last_hidden_state[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)


def load_all(
    model: PreTrainedModel, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
) -> None:
    """Fill a model that was made on `meta`. Every weight must have a place, and every place one."""
    for name, module in list(model.named_modules()):
        if any(True for _ in module.buffers(recurse=False)):
            module.to_empty(device="cpu", recurse=False)
        elif type(module).__name__.endswith("RMSNorm"):  # torch's is one kernel, and not eight
            norm = nn.RMSNorm(module.weight.shape, module.variance_epsilon, device="meta")
            model.set_submodule(name, norm)
    model.initialize_weights()  # which computes the buffers, and costs nothing on `meta`

    placed = {name: weight.to(device, dtype) for name, weight in weights.items()}  # one at a time
    model.requires_grad_(False).eval().load_state_dict(placed, assign=True)
    for name, buffer in list(model.named_buffers()):  # they stay in float32
        owner, _, own_name = name.rpartition(".")
        setattr(model.get_submodule(owner), own_name, buffer.to(device))
