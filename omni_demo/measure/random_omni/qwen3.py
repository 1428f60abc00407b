"""A random Qwen3-Omni with the published file layout and weight names. By default it is tiny."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

from omni_demo.engines.omni.weights import stored_places
from omni_demo.measure.random_omni import checkpoint as qwen2_5
from omni_demo.measure.random_omni.checkpoint import Tensors, random_weights, write_shards
from omni_demo.measure.random_omni.tokenizer import QWEN3

IDS = QWEN3.ids
HIDDEN, TALKER_HIDDEN = 128, 96
CODEC_END = 2150
MEDIA = {
    "audio_token_id": IDS["<|audio_pad|>"],
    "image_token_id": IDS["<|image_pad|>"],
    "video_token_id": IDS["<|video_pad|>"],
    "audio_start_token_id": IDS["<|audio_start|>"],
    "audio_end_token_id": IDS["<|audio_end|>"],
    "vision_start_token_id": IDS["<|vision_start|>"],
    "position_id_per_seconds": 13,
}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
DECODER = {
    **ATTENTION,
    "intermediate_size": 64,
    "moe_intermediate_size": 32,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "max_position_embeddings": 65536,
    "rope_theta": 10000,
}
ROPE = {"interleaved": True, "mrope_section": [12, 10, 10], "rope_type": "default"}
TINY = {
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "model_type": "qwen3_omni_moe",
    "im_start_token_id": IDS["<|im_start|>"],
    "im_end_token_id": IDS["<|im_end|>"],
    "tts_pad_token_id": IDS["<tts_pad>"],
    "tts_bos_token_id": IDS["<tts_text_bos>"],
    "tts_eos_token_id": IDS["<tts_text_eod>"],
    **{f"{role}_token_id": IDS[role] for role in QWEN3.words},
    "thinker_config": {
        **MEDIA,
        "text_config": {
            **DECODER,
            "hidden_size": HIDDEN,
            "num_hidden_layers": 5,  # three take deepstack, and the talker reads the fourth
            "vocab_size": 320,
            "rope_scaling": ROPE | {"mrope_interleaved": True},
        },
        "audio_config": {
            "d_model": 64,
            "encoder_layers": 1,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 64,
            "downsample_hidden_size": 4,
            "output_dim": HIDDEN,
        },
        "vision_config": {
            "depth": 3,
            "deepstack_visual_indexes": [0, 1, 2],
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_heads": 1,
            "out_hidden_size": HIDDEN,
            "image_size": 768,
            "apply_vit_abs_pos_embed": True,
        },
    },
    "talker_config": {
        **MEDIA,
        "accept_hidden_layer": 4,
        "thinker_hidden_size": HIDDEN,
        "num_code_groups": 16,
        "spatial_merge_size": 2,
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": CODEC_END,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
        "speaker_id": {"chelsie": 2301, "ethan": 2302, "aiden": 2303},
        "text_config": {
            **DECODER,
            "hidden_size": TALKER_HIDDEN,
            "num_hidden_layers": 2,
            "shared_expert_intermediate_size": 64,
            "rope_scaling": ROPE,
        },
        "code_predictor_config": {
            **ATTENTION,
            "hidden_size": TALKER_HIDDEN,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_code_groups": 16,
            "rope_theta": 10000,
        },
    },
    "code2wav_config": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "decoder_dim": 32,
        "rope_theta": 10000,
    },
}
PREPROCESSOR = {
    "processor_class": "Qwen3OmniMoeProcessor",
    "image_processor_type": "Qwen2VLImageProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 128,
    "return_attention_mask": True,
    "patch_size": 16,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
TINY_PROFILE = qwen2_5.TINY_PROFILE | {
    "title": "Tiny random Qwen3-Omni (for tests: its answers are noise)",
    "model": "qwen3",
    "media": {
        "picture_pixels": 64 * 32 * 32,
        "frame_pixels": 16 * 32 * 32,
        "frame_tokens": 8,
        "video_tokens": 512,
        "frames_per_second": 2,
    },
    "talker": {
        "cache_tokens": 32768,
        "step_tokens": 512,
        "temperature": 0,
        "top_k": 50,
        "top_p": 1,
        "codes_per_token": 2,
        "spare_codes": 4,
        "vllm": {"enforce_eager": True},
    },
}


def write_checkpoint(folder: Path, config: dict[str, Any] = TINY) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    QWEN3.write(folder)
    with torch.device("meta"):
        model = Qwen3OmniMoeForConditionalGeneration(Qwen3OmniMoeConfig.from_pretrained(folder))
    weights = random_weights(stored_places(model), QWEN3, torch.float32, "cpu")
    weights["talker.codec_head.weight"][CODEC_END] = 0  # so it speaks without end
    _quieten(weights, last=len(model.code2wav.decoder) - 1)
    write_shards(weights, folder, count=2)


def _quieten(weights: Tensors, last: int) -> None:
    """Keep the waveform clear of the clamp at ±1, where any two would agree."""
    for name, weight in weights.items():
        if name.startswith("code2wav.") and name.endswith((".scale", ".gamma")):
            weight += 0.5
        elif name.startswith("code2wav.") and name.endswith("conv2.conv.weight"):
            weight *= 0.3
    weights[f"code2wav.decoder.{last}.conv.weight"] *= 0.05
    weights[f"code2wav.decoder.{last}.conv.bias"] *= 0
