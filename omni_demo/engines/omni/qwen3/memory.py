"""What is Qwen3-Omni's own in the memory plan."""

import torch
from transformers import Qwen3OmniMoeForConditionalGeneration

from omni_demo.engines.omni.memory import OmniParts
from omni_demo.engines.omni.qwen3.code2wav import CHUNK_FRAMES, SAMPLES_PER_FRAME
from omni_demo.engines.omni.qwen3.code_predictor import FIRST_EMBEDDING
from omni_demo.engines.omni.qwen3.layout import Qwen3Shape
from omni_demo.engines.omni.qwen3.vocoder import DILATIONS, KERNEL
from omni_demo.hosts.graphs import batch_sizes
from omni_demo.hosts.memory import GB, VALUE_BYTES

GRAPH_BYTES = GB // 125  # of up to two thousand kernels
CHUNK_SHAPES = len(set(CHUNK_FRAMES)) + 1  # the first has no past
LIVE_VOCODER_TENSORS = 8


class Qwen3Parts(OmniParts):
    model_class = Qwen3OmniMoeForConditionalGeneration
    WINDOW_SECONDS = Qwen3Shape.WINDOW_SECONDS

    def _bytes(self, name: str, weight: torch.Tensor) -> float:
        if name.startswith("code2wav."):
            return VALUE_BYTES[self._profile.code2wav.dtype]
        copies = 2 if name == f"talker.{FIRST_EMBEDDING}" else 1  # the code predictor has one too
        return copies * super()._bytes(name, weight)

    def _hearing_values(self, tokens: int) -> int:
        """The first convolution's output and its activation: half the mels, 4 steps a token."""
        audio = self._config.thinker_config.audio_config
        return 2 * audio.downsample_hidden_size * audio.num_mel_bins // 2 * 4 * tokens

    def _values_by_slot(self) -> int:
        talker = self._config.talker_config
        return talker.thinker_hidden_size + 2 * talker.text_config.hidden_size

    def _code2wav_bytes(self, answers: int, batch: int) -> int:
        config = self._config.code2wav_config
        past = 2 * config.num_hidden_layers * config.sliding_window * config.hidden_size
        # The vocoder's widths halve, and so add up to less than its first.
        past += (KERNEL - 1) * (sum(DILATIONS) * config.decoder_dim + 4 * config.hidden_size)
        # Each graph has its own output, and each batch size an input. A step makes a few more.
        pasts = answers + (CHUNK_SHAPES + 1) * sum(batch_sizes(batch)) + 3 * batch
        last_width = config.decoder_dim // 2 ** len(config.upsample_rates)
        widest = batch * max(CHUNK_FRAMES) * SAMPLES_PER_FRAME * last_width
        values = pasts * past + LIVE_VOCODER_TENSORS * widest
        return self._weights["code2wav"] + values * VALUE_BYTES[self._profile.code2wav.dtype]

    def _graph_bytes(self, talker_batches: int, code2wav_batches: int) -> int:
        return (talker_batches + CHUNK_SHAPES * code2wav_batches) * GRAPH_BYTES
