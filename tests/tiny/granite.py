"""A random Granite Speech 3.3 with the published file layout and weight names, and its adapter."""

import json

import torch
import yaml
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import GraniteSpeechConfig, GraniteSpeechForConditionalGeneration

from omni_demo.measure.random_omni.tokenizer import SPACE
from omni_demo.profiles import BUILT_IN

# It writes these alone, since a voice skips what is not English.
WORDS = (
    "the and with that this they have from which there would about because through where their "
    "house water mother little night people thought always before should other world right"
)
WRITTEN = [SPACE + word for word in WORDS.split()] + [",", "."]
END, SPECIAL = "<|end_of_text|>", ["<|start_of_role|>", "<|end_of_role|>", "<|audio|>"]
ORDINARY = dict.fromkeys([END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *WRITTEN])
IDS = {token: index for index, token in enumerate([*ORDINARY, *SPECIAL])}

CHAT_TEMPLATE = """\
{%- for turn in messages -%}
    {{- '<|start_of_role|>' ~ turn.role ~ '<|end_of_role|>' ~ turn.content -}}
    {{- '<|end_of_text|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|start_of_role|>assistant<|end_of_role|>' -}}{%- endif -%}
"""
CONFIG = {
    "architectures": ["GraniteSpeechForConditionalGeneration"],
    "model_type": "granite_speech",
    "audio_token_index": IDS["<|audio|>"],
    "has_lora_adapter": True,
    "encoder_config": {"num_layers": 2, "hidden_dim": 32, "num_heads": 2, "output_dim": 16},
    "projector_config": {
        "model_type": "blip_2_qformer",
        "num_hidden_layers": 2,
        "hidden_size": 32,
        "encoder_hidden_size": 32,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "cross_attention_frequency": 1,
    },
    "text_config": {
        "architectures": ["GraniteForCausalLM"],
        "model_type": "granite",
        "vocab_size": len(IDS),
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 131072,
        "rope_theta": 10000.0,
        "attention_multiplier": 0.15,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "logits_scaling": 8.0,
        "tie_word_embeddings": True,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), IDS[END]),
    },
}
GAINS = {"q_proj": 1.5, "k_proj": 1.5, "o_proj": 6, "crossattention": 3, "input_linear": 5}
ADAPTER = {
    "peft_type": "LORA",
    "task_type": "CAUSAL_LM",
    "base_model_name_or_path": "granite",
    "inference_mode": True,
    "r": 64,
    "lora_alpha": 32,
    "target_modules": ["v_proj", "q_proj"],
}


def write_granite(folder):
    """Write `folder`/granite and `folder`/granite.yaml."""
    checkpoint = folder / "granite"
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / "config.json").write_text(json.dumps(CONFIG, indent=1))
    (checkpoint / "adapter_config.json").write_text(json.dumps(ADAPTER, indent=1))
    (checkpoint / "preprocessor_config.json").write_text("{}")
    _write_tokenizer(checkpoint)

    weights = _random_weights(GraniteSpeechConfig.from_pretrained(checkpoint))
    shard = "model-00001-of-00001.safetensors"
    save_file(weights, checkpoint / shard)
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, shard)}
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps(index))
    # Like the published 2B, it also has a shard that the index no longer names.
    stale = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    save_file(stale, checkpoint / "model-00001-of-00002.safetensors")
    save_file(_random_adapter(weights), checkpoint / "adapter_model.safetensors")

    profile = yaml.safe_load(BUILT_IN["granite-speech-3.3-2b"].read_bytes())
    del profile["gpu_gigabytes"]
    profile["voices"]["files"] = dict(list(profile["voices"]["files"].items())[:2])
    profile |= {
        "title": "Tiny random Granite Speech (for tests: its answers are noise)",
        "model": "granite",
        "dtype": "float32",
        "context_tokens": 8192,
        "max_tokens": 64,
        "temperature": 0,
        "decoder": {"cache_tokens": 32768, "step_tokens": 512},
    }
    (folder / "granite.yaml").write_text(yaml.safe_dump(profile, sort_keys=False))


def _write_tokenizer(folder):
    tokenizer = Tokenizer(models.BPE({token: IDS[token] for token in ORDINARY}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, special=True) for token in (END, *SPECIAL)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.model.save(str(folder))
    named = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), END)
    settings = {"tokenizer_class": "GPT2Tokenizer", **named}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)


def _random_weights(config):
    """Scaled so that attention is sharp, and the sound decides what is written."""
    with torch.device("meta"):
        shapes = GraniteSpeechForConditionalGeneration(config).model.state_dict()
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, like in shapes.items():
        noise = torch.randn(like.shape, generator=generator)
        if like.ndim == 0:
            noise = noise.to(like.dtype)
        elif like.ndim == 1:
            noise = 0.1 * noise + name.endswith(("weight", "running_var"))
        elif not name.endswith(("embed_tokens.weight", "query")):
            gain = next((gain for part, gain in GAINS.items() if part in name), 1)
            noise *= gain / like[0].numel() ** 0.5
        weights[name.replace("language_model.", "language_model.model.")] = noise

    # The embeddings are also the head. Short ones never win, so greedy decoding has no end.
    embeddings = weights["language_model.model.embed_tokens.weight"]
    embeddings *= 0.01
    embeddings[[IDS[token] for token in WRITTEN]] *= 10
    # Mixed signs keep a token from always choosing itself.
    norm = weights["language_model.model.norm.weight"]
    norm.copy_(15 * torch.randn(norm.shape, generator=generator).sign())
    return weights


def _random_adapter(weights):
    generator, rank = torch.Generator().manual_seed(1), ADAPTER["r"]
    adapter = {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(ADAPTER["target_modules"])):
            outputs, inputs = weight.shape
            for half, shape in {"A": (rank, inputs), "B": (outputs, rank)}.items():
                noise = torch.randn(shape, generator=generator)
                adapter[f"{module}.lora_{half}.weight"] = noise / shape[1] ** 0.5
    return adapter
