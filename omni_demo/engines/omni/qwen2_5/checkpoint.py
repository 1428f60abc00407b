"""A Qwen2.5-Omni checkpoint, read as it is published."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniProcessor

from omni_demo.errors import EngineError

FILES = ["*.json", "*.txt", "*.jinja", "*.safetensors", "spk_dict.pt"]
DECODER_LAYERS = "thinker.model.layers."  # all that is ever quantized

# The talker's configuration names some of the thinker's tokens, and transformers warns of each.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda record: "within the vocabulary (between 0 and 8447)" not in record.getMessage()
)


@dataclass(frozen=True)
class Speaker:
    bos_token: int  # tells the talker who speaks
    cond: torch.Tensor  # (1, 192); this and ref_mel tell code2wav
    ref_mel: torch.Tensor  # (1, frames, 80)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        for needed in ("config.json", "spk_dict.pt", "*.safetensors"):
            if not any(folder.glob(needed)):
                raise EngineError(f"{folder} is not a Qwen2.5-Omni checkpoint: it has no {needed}.")
        self.folder = folder
        self.config = Qwen2_5OmniConfig.from_pretrained(folder)
        self._mend_awq_config()
        self.processor = Qwen2_5OmniProcessor.from_pretrained(folder)
        stored = torch.load(folder / "spk_dict.pt", map_location="cpu", weights_only=True)
        self.speakers = {
            name: Speaker(int(voice["bos_token"]), voice["cond"], voice["ref_mel"])
            for name, voice in sorted(stored.items())
        }

    def weights(self, prefix: str) -> dict[str, torch.Tensor]:
        """The weights under `prefix`, named without it."""
        return {
            name.removeprefix(prefix): shard.get_tensor(name)
            for name, shard in self._stored()
            if name.startswith(prefix)
        }

    @property
    def quantization_config(self) -> dict[str, Any] | None:
        return getattr(self.config, "quantization_config", None)

    def _stored(self) -> Iterator[tuple[str, safe_open]]:
        for path in sorted(self.folder.glob("*.safetensors")):
            with safe_open(path, "pt") as shard:
                yield from ((name, shard) for name in shard.keys())  # noqa: SIM118 (not a dict)

    def _mend_awq_config(self) -> None:
        """The published one exempts only `visual`. The weights' own names say what is packed."""
        if not (stated := self.quantization_config) or stated.get("quant_method") != "awq":
            return
        names = [name for name, _ in self._stored()]
        packed = [name for name in names if name.endswith(".qweight")]
        if stray := [name for name in packed if not name.startswith(DECODER_LAYERS)]:
            raise EngineError(
                f"{self.folder}: only the thinker's language model may be quantized, "
                f"and {stray[0]} is."
            )
        plain = [
            name.removesuffix(".weight")
            for name in names
            if name.startswith(DECODER_LAYERS) and name.endswith("_proj.weight")
        ]
        exempt = {"modules_to_not_convert": ["visual", *plain]}
        self.config.quantization_config = stated | exempt if packed else None
