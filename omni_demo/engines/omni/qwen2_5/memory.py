"""What Qwen2.5-Omni holds on a GPU, worked out from its configuration.

Weights and caches are exact. Activations and graphs are estimates that lean high.
"""

import torch
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniForConditionalGeneration

from omni_demo.engines.omni.qwen2_5.checkpoint import DECODER_LAYERS
from omni_demo.engines.omni.qwen2_5.code2wav.stream import SHAPES
from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_FRAMES
from omni_demo.engines.omni.qwen2_5.items import TOKEN_PIXELS
from omni_demo.engines.omni.qwen2_5.layout import MERGE
from omni_demo.hosts.memory import GB, VALUE_BYTES, Parts, kv_bytes_per_token
from omni_demo.profiles.schema import OmniProfile

STAGE_GRAPH_BYTES = GB // 4  # one host's
CODE2WAV_GRAPH_BYTES = GB // 25  # one solve, of some ten thousand kernels
LIVE_VOCODER_TENSORS = 16  # counting twice those that an activation upsamples
EVALUATIONS_PER_STEP = {"euler": 1, "midpoint": 2, "rk4": 4}
USED_ONLY_TO_LOAD = (".time_embed.", ".attn_norm.", ".norm_out.")  # the DiT's time modulation


def omni_parts(config: Qwen2_5OmniConfig, profile: OmniProfile) -> Parts:
    weights = _weight_bytes(config, profile)
    thinker, talker = config.get_text_config(), config.talker_config
    row_bytes = thinker.hidden_size * VALUE_BYTES[profile.dtype]

    def parts(cache_tokens: int, answers: int) -> dict[str, int]:
        thinking = {
            "thinker weights": weights["thinker"],
            "thinker KV cache": cache_tokens * kv_bytes_per_token(thinker, profile.dtype),
            "encoder activations": _encoder_bytes(config, profile),
            "thinker activations": _step_bytes(thinker, profile, "thinker", answers),
        }
        if profile.text_only:
            return thinking | {"CUDA graphs": STAGE_GRAPH_BYTES}
        batch = profile.code2wav.batch(answers)
        graphs = len(SHAPES) * (1 + (batch - 1).bit_length())
        # vLLM keeps hidden states and input rows by slot. The torch host keeps the first alone,
        # and hands them on without a copy.
        copies = 1 if profile.host == "torch" else 2
        # After a prefix-cache hit, up to a context of hidden states and of rows are made at once.
        gathered = copies * (profile.context_tokens + profile.thinker.step_tokens) * row_bytes
        return thinking | {
            "thinker activations": max(thinking["thinker activations"], gathered),
            "talker weights": weights["talker"],
            "talker KV cache": cache_tokens * kv_bytes_per_token(talker, profile.dtype),
            "talker activations": _step_bytes(talker, profile, "talker", answers),
            # Each answer also has up to a context of the talker's input rows.
            "hidden states": (copies * cache_tokens + answers * profile.context_tokens) * row_bytes,
            "code2wav": weights["token2wav"] + _code2wav_bytes(config, profile, answers, batch),
            "CUDA graphs": 2 * STAGE_GRAPH_BYTES + graphs * CODE2WAV_GRAPH_BYTES,
        }

    return parts


def _weight_bytes(config: Qwen2_5OmniConfig, profile: OmniProfile) -> dict[str, int]:
    with torch.device("meta"):
        model = Qwen2_5OmniForConditionalGeneration(config)
    decoder_bytes: float = 1 if profile.quantization == "fp8" else VALUE_BYTES[profile.dtype]
    if "bits" in (packing := getattr(config, "quantization_config", None) or {}):
        # Each group of weights also has a 16-bit scale and a zero point.
        decoder_bytes = (packing["bits"] + (16 + packing["bits"]) / packing["group_size"]) / 8
    totals = dict.fromkeys(("thinker", "talker", "token2wav"), 0)
    for name, weight in model.named_parameters():
        value_bytes: float = VALUE_BYTES[profile.dtype]
        if any(part in name for part in USED_ONLY_TO_LOAD):
            continue
        if name.startswith("token2wav."):
            value_bytes = VALUE_BYTES[profile.code2wav.dtype if "_blocks." in name else "float32"]
        elif name.startswith(DECODER_LAYERS) and weight.ndim == 2:
            value_bytes = decoder_bytes
        totals[name.partition(".")[0]] += round(weight.numel() * value_bytes)
    return totals


def _encoder_bytes(config: Qwen2_5OmniConfig, profile: OmniProfile) -> int:
    """One piece in the hungrier encoder, and vLLM's store of up to a context of their outputs."""
    vision, audio = config.thinker_config.vision_config, config.thinker_config.audio_config
    step_tokens = profile.thinker.step_tokens
    patches = MERGE**2 * max(step_tokens, profile.media.picture_pixels // TOKEN_PIXELS**2)
    seeing = patches * (8 * vision.hidden_size + 3 * vision.intermediate_size)
    frames = 2 * step_tokens  # before they are pooled in pairs
    attention = frames * audio.encoder_attention_heads
    hearing = frames * (8 * audio.d_model + 2 * audio.encoder_ffn_dim + attention)
    stored = profile.context_tokens * audio.output_dim
    return (max(seeing, hearing) + stored) * VALUE_BYTES[profile.dtype]


def _step_bytes(decoder: Qwen2_5OmniConfig, profile: OmniProfile, stage: str, answers: int) -> int:
    """One layer of a full prefill step, and the sampler's copies of the logits."""
    layer = 8 * decoder.hidden_size + 3 * decoder.intermediate_size
    layer += getattr(decoder, "embedding_size", 0)  # the talker's inputs are wider than it is
    logits = 8 * answers * decoder.vocab_size * VALUE_BYTES["float32"]
    return getattr(profile, stage).step_tokens * layer * VALUE_BYTES[profile.dtype] + logits


def _code2wav_bytes(
    config: Qwen2_5OmniConfig, profile: OmniProfile, answers: int, batch: int
) -> int:
    dit, vocoder = config.token2wav_config.dit_config, config.token2wav_config.bigvgan_config
    evaluations = profile.code2wav.steps * EVALUATIONS_PER_STEP[profile.code2wav.solver]
    # Keys and values, of both guidance branches.
    past = evaluations * len(dit.look_backward_layers) * 4 * BLOCK_FRAMES * dit.hidden_size
    pasts = answers + 4 * batch * len(SHAPES)  # each graph has its own, in and out
    widest, values = 0, vocoder.upsample_initial_channel
    for rate in vocoder.upsample_rates:
        widest = max(widest, values := values * rate // 2)
    frames = batch * max(shape.vocoder_frames for shape in SHAPES)
    vocoding = LIVE_VOCODER_TENSORS * frames * widest * VALUE_BYTES["float32"]
    return pasts * past * VALUE_BYTES[profile.code2wav.dtype] + vocoding
