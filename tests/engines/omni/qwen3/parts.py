"""The tiny checkpoint, a part at a time."""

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
