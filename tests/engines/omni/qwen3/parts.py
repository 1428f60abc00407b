"""transformers' own modules, with the tiny checkpoint's weights."""

import torch
from safetensors.torch import load_file
from transformers import Qwen3OmniMoeConfig


def read_part(folder, prefix):
    """The whole configuration, and the weights under `prefix`."""
    weights = {
        name.removeprefix(prefix): weight
        for file in (folder / "qwen3").glob("*.safetensors")
        for name, weight in load_file(file).items()
        if name.startswith(prefix)
    }
    return Qwen3OmniMoeConfig.from_pretrained(folder / "qwen3"), weights


def hollow(shapes):
    """Weights that take no memory."""
    return {name: torch.zeros(()).expand(like.shape) for name, like in shapes.items()}
