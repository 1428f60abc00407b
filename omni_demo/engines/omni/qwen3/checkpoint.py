"""Qwen3-Omni's configuration and voices."""

import logging
from typing import Any

from transformers import (
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeForConditionalGeneration,
    Qwen3OmniMoeProcessor,
)

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.sources import CODE2WAV, TALKER, VOICES

# transformers warns of the talker's M-RoPE settings, which it then uses.
logging.getLogger("transformers.modeling_rope_utils").addFilter(
    lambda record: "mrope_section" not in record.getMessage()
)


class Qwen3Checkpoint(Checkpoint):
    model_class = Qwen3OmniMoeForConditionalGeneration
    processor_class = Qwen3OmniMoeProcessor

    def _config(self, thinker: dict[str, Any], speaks: bool) -> Qwen3OmniMoeConfig:
        of, stated = self.sources.of, {"thinker_config": thinker}
        if speaks:
            whole = of[TALKER].config
            stated |= {key: whole[key] for key in whole if key.endswith("_token_id")}
            stated["talker_config"] = whole["talker_config"]
            stated["code2wav_config"] = of[CODE2WAV].config["code2wav_config"]
        return Qwen3OmniMoeConfig(**stated, enable_audio_output=speaks)

    def _speakers(self) -> dict[str, int]:
        """Each voice is one of the talker's own tokens."""
        if not (voices := self.config.talker_config.speaker_id):
            raise self.sources.of[VOICES].refusal("its talker's configuration names no voice")
        return {name.title(): token for name, token in voices.items()}

    def _talker_needs(self) -> tuple[int, list[int]]:
        config = self.config
        special = [config.tts_pad_token_id, config.tts_bos_token_id, config.tts_eos_token_id]
        return config.talker_config.thinker_hidden_size, special
