"""Qwen2.5-Omni's configuration and voices."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from transformers import (
    Qwen2_5OmniConfig,
    Qwen2_5OmniForConditionalGeneration,
    Qwen2_5OmniProcessor,
)

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.sources import CODE2WAV, TALKER, VOICES

# The talker's configuration names some of the thinker's tokens, and transformers warns of each.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda record: "within the vocabulary (between 0 and 8447)" not in record.getMessage()
)


@dataclass(frozen=True)
class Speaker:
    bos_token: int  # tells the talker who speaks
    cond: torch.Tensor  # (1, 192); this and ref_mel tell code2wav
    ref_mel: torch.Tensor  # (1, frames, 80)


class Qwen25Checkpoint(Checkpoint):
    model_class = Qwen2_5OmniForConditionalGeneration
    processor_class = Qwen2_5OmniProcessor

    def _config(self, thinker: dict[str, Any], speaks: bool) -> Qwen2_5OmniConfig:
        of, stated = self.sources.of, {"thinker_config": thinker}
        if speaks:
            stated["talker_config"] = of[TALKER].config["talker_config"]
            stated["token2wav_config"] = of[CODE2WAV].config["token2wav_config"]
        return Qwen2_5OmniConfig(**stated, enable_audio_output=speaks)

    def _speakers(self) -> dict[str, Speaker]:
        source = self.sources.of[VOICES]
        with source.reading("spk_dict.pt"):
            return {
                name: Speaker(int(voice["bos_token"]), voice["cond"], voice["ref_mel"])
                for name, voice in sorted(source.read_torch("spk_dict.pt").items())
            }

    def _talker_needs(self) -> tuple[int, list[int]]:
        talker = self.config.talker_config
        voices = (speaker.bos_token for speaker in self.speakers.values())
        ending = talker.tts_text_end_token_id, talker.tts_text_pad_token_id
        return talker.embedding_size, [*ending, *voices]
