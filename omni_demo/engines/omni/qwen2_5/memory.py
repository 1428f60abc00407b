"""What is Qwen2.5-Omni's own in the memory plan."""

import torch
from transformers import Qwen2_5OmniForConditionalGeneration

from omni_demo.engines.omni.memory import OmniParts
from omni_demo.engines.omni.qwen2_5.code2wav.stream import SHAPES
from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_FRAMES
from omni_demo.engines.omni.qwen2_5.layout import Qwen25Shape
from omni_demo.hosts.memory import GB, VALUE_BYTES

CODE2WAV_GRAPH_BYTES = GB // 25  # one solve, of some ten thousand kernels
LIVE_VOCODER_TENSORS = 16  # counting twice those that an activation upsamples
EVALUATIONS_PER_STEP = {"euler": 1, "midpoint": 2, "rk4": 4}
USED_ONLY_TO_LOAD = (".time_embed.", ".attn_norm.", ".norm_out.")  # the DiT's time modulation


class Qwen25Parts(OmniParts):
    model_class = Qwen2_5OmniForConditionalGeneration
    WINDOW_SECONDS = Qwen25Shape.WINDOW_SECONDS

    def _bytes(self, name: str, weight: torch.Tensor) -> float:
        if any(part in name for part in USED_ONLY_TO_LOAD):
            return 0
        if name.startswith("token2wav."):
            return VALUE_BYTES[self._profile.code2wav.dtype if "_blocks." in name else "float32"]
        return super()._bytes(name, weight)

    def _hearing_values(self, tokens: int) -> int:
        audio, frames = self._config.thinker_config.audio_config, 2 * tokens  # pooled in pairs
        attention = frames * audio.encoder_attention_heads
        return frames * (8 * audio.d_model + 2 * audio.encoder_ffn_dim + attention)

    def _values_by_slot(self) -> int:
        """The torch host keeps the thinker's hidden states, and not the talker's input rows."""
        copies = 1 if self._profile.host == "torch" else 2
        return copies * self._config.get_text_config().hidden_size

    def _code2wav_bytes(self, answers: int, batch: int) -> int:
        config, options = self._config.token2wav_config, self._profile.code2wav
        dit, vocoder = config.dit_config, config.bigvgan_config
        evaluations = options.steps * EVALUATIONS_PER_STEP[options.solver]
        # Keys and values, of both guidance branches.
        past = evaluations * len(dit.look_backward_layers) * 4 * BLOCK_FRAMES * dit.hidden_size
        pasts = answers + 4 * batch * len(SHAPES)  # each graph has its own, in and out
        widest, values = 0, vocoder.upsample_initial_channel
        for rate in vocoder.upsample_rates:
            widest = max(widest, values := values * rate // 2)
        frames = batch * max(shape.vocoder_frames for shape in SHAPES)
        vocoding = LIVE_VOCODER_TENSORS * frames * widest * VALUE_BYTES["float32"]
        return self._weights["token2wav"] + pasts * past * VALUE_BYTES[options.dtype] + vocoding

    def _graph_bytes(self, talker_batches: int, code2wav_batches: int) -> int:
        return len(SHAPES) * code2wav_batches * CODE2WAV_GRAPH_BYTES
