"""A random Qwen2.5-Omni with the published file layout and weight names, tiny or at real size."""

import json
import string
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniForConditionalGeneration

from omni_demo.measure.random_omni.token2wav import BIGVGAN, DIT, random_token2wav, random_voice
from omni_demo.measure.random_omni.tokenizer import QWEN2_5, SPACE, ByteTokenizer

IDS = QWEN2_5.ids
HIDDEN = 128
TEXT_PAD, TEXT_START, TEXT_END, ETHAN, CHELSIE = range(len(IDS), len(IDS) + 5)
MEDIA_IDS = {
    "audio_token_index": IDS["<|AUDIO|>"],
    "image_token_index": IDS["<|IMAGE|>"],
    "video_token_index": IDS["<|VIDEO|>"],
    "audio_start_token_id": IDS["<|audio_bos|>"],
    "audio_end_token_id": IDS["<|audio_eos|>"],
    "vision_start_token_id": IDS["<|vision_bos|>"],
    "vision_end_token_id": IDS["<|vision_eos|>"],
}
TEXT_IDS = {
    "tts_text_pad_token_id": TEXT_PAD,
    "tts_text_start_token_id": TEXT_START,
    "tts_text_end_token_id": TEXT_END,
}
DECODER = {
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 128,
    "max_position_embeddings": 32768,
    "rope_theta": 10000.0,
    "use_sliding_window": False,
}
THINKER = {
    "text_config": {
        **DECODER,
        "hidden_size": HIDDEN,
        "vocab_size": 320,
        "tie_word_embeddings": False,
        "rope_scaling": {"mrope_section": [8, 12, 12], "rope_type": "default"},
    },
    "audio_config": {
        "d_model": 64,
        "encoder_layers": 1,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 64,
        "output_dim": HIDDEN,
    },
    "vision_config": {
        "depth": 2,
        "fullatt_block_indexes": [1],
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": HIDDEN,
    },
}
TALKER = {
    **DECODER,
    "hidden_size": 96,  # over 2 heads this is not the head size, just as in the 7B
    "head_dim": 64,
    "embedding_size": HIDDEN,
    "rope_scaling": {"mrope_section": [12, 10, 10], "rope_type": "default"},
}
PREPROCESSOR = {
    "processor_class": "Qwen2_5OmniProcessor",
    "image_processor_type": "Qwen2VLImageProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 128,
    "chunk_length": 300,
    "return_attention_mask": True,
}
TINY_PROFILE = {
    "format": 1,
    "engine": "omni",
    "title": "Tiny random Qwen2.5-Omni (for tests: its answers are noise)",
    "model": "omni",
    "skills": ["pictures", "video", "speech", "sounds", "translation", "reasoning"],
    "dtype": "float32",
    "context_tokens": 8192,
    "max_tokens": 64,
    "temperature": 0,
    "media": {
        "picture_pixels": 64 * 28 * 28,
        "frame_pixels": 16 * 28 * 28,
        "frame_tokens": 8,
        "video_tokens": 512,
        "frames_per_second": 2,
    },
    "thinker": {"cache_tokens": 32768, "step_tokens": 512, "vllm": {"enforce_eager": True}},
    "talker": {
        "cache_tokens": 32768,
        "step_tokens": 512,
        "temperature": 0,
        "codes_per_token": 4,
        "spare_codes": 24,
        "vllm": {"enforce_eager": True},
    },
}


@dataclass(frozen=True)
class Size:
    """Where each part's configuration differs from transformers' default."""

    thinker: dict[str, Any]
    talker: dict[str, Any]
    dit: dict[str, Any]
    bigvgan: dict[str, Any]
    dtype: torch.dtype  # of the thinker and the talker
    shards: int


TINY = Size(THINKER, TALKER, DIT, BIGVGAN, torch.float32, shards=2)
_MROPE = {"rope_scaling": {"mrope_section": [16, 24, 24], "rope_type": "default"}}
SEVEN_B = Size(
    thinker={
        "audio_config": {},
        "vision_config": {"hidden_size": 1280},
        "text_config": {"tie_word_embeddings": False, **_MROPE},
    },
    talker={"hidden_size": 896, "num_hidden_layers": 24, "num_attention_heads": 12, **_MROPE},
    dit={},
    bigvgan={},
    dtype=torch.bfloat16,
    shards=8,
)

Tensors = dict[str, torch.Tensor]


def write_checkpoint(
    checkpoint: Path,
    size: Size = TINY,
    device: str = "cpu",
    adjust: Callable[[Tensors], None] | None = None,
) -> None:
    """The weights are drawn on `device`. `adjust` may change them before they are written."""
    checkpoint.mkdir(parents=True, exist_ok=True)
    token2wav = random_token2wav(size.dit, size.bigvgan)
    config = {
        "architectures": ["Qwen2_5OmniModel"],
        "model_type": "qwen2_5_omni",
        "thinker_config": MEDIA_IDS | size.thinker,
        "talker_config": MEDIA_IDS | TEXT_IDS | size.talker,
        "token2wav_config": token2wav.config.to_dict(),
    }
    (checkpoint / "config.json").write_text(json.dumps(config, indent=1))
    (checkpoint / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    QWEN2_5.write(checkpoint)

    with torch.device("meta"):
        model = Qwen2_5OmniForConditionalGeneration(Qwen2_5OmniConfig.from_pretrained(checkpoint))
    del model.token2wav
    weights = random_weights(model.state_dict(), QWEN2_5, size.dtype, device)
    weights["talker.codec_head.weight"][[8292, 8294]] = 0  # so it speaks without end
    weights |= {f"token2wav.{key}": tensor for key, tensor in token2wav.state_dict().items()}
    inv_freq = token2wav.code2wav_dit_model.rotary_embed.inv_freq
    weights["token2wav.code2wav_dit_model.rotary_embed.inv_freq"] = inv_freq
    if adjust:
        adjust(weights)
    write_shards(weights, checkpoint, size.shards)

    voices = {"Ethan": ETHAN, "Chelsie": CHELSIE}
    speakers = {voice: {"bos_token": bos, **random_voice(bos)} for voice, bos in voices.items()}
    torch.save(speakers, checkpoint / "spk_dict.pt")


def random_weights(
    shapes: Tensors, tokenizer: ByteTokenizer, dtype: torch.dtype, device: str
) -> Tensors:
    """Scaled so that attention is sharp: with default weights, wrong positions change nothing."""
    generator = torch.Generator(device).manual_seed(0)
    weights = {}
    for name, like in shapes.items():
        noise = torch.randn(like.shape, generator=generator, dtype=dtype, device=device)
        if like.ndim == 1:
            weights[name] = 0.1 * noise + name.endswith("weight")
        elif "embed_tokens" in name or "_embedding" in name:
            weights[name] = 0.5 * noise
        else:
            gain = 1.5 if name.endswith(("q_proj.weight", "k_proj.weight", "head.weight")) else 1
            weights[name] = gain * noise / like[0].numel() ** 0.5

    # A logit of zero never wins, so greedy decoding writes letters, and never ends.
    letters = [tokenizer.ids[letter] for letter in string.ascii_lowercase + SPACE]
    head = weights["thinker.lm_head.weight"]
    head[~torch.isin(torch.arange(len(head)), torch.tensor(letters))] = 0
    return weights


def write_shards(weights: Tensors, checkpoint: Path, count: int) -> None:
    names = sorted(weights)
    weight_map: dict[str, str] = {}
    for number in range(count):
        part, file = names[number::count], f"model-{number + 1:05}-of-{count:05}.safetensors"
        save_file(
            {name: weights[name].to("cpu", copy=True).contiguous() for name in part},
            checkpoint / file,
        )
        weight_map |= dict.fromkeys(part, file)
    index = {"metadata": {}, "weight_map": weight_map}
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps(index))
