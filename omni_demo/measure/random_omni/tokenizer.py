"""A byte-level tokenizer with Qwen2.5-Omni's special tokens, in the published file layout."""

import json
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel

NAMED = {
    "audio_token": "<|AUDIO|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
    "vision_bos_token": "<|vision_bos|>",
    "vision_eos_token": "<|vision_eos|>",
    "image_token": "<|IMAGE|>",
    "video_token": "<|VIDEO|>",
}
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *NAMED.values()]
IDS = {token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), *SPECIAL])}
SPACE = "Ġ"

CHAT_TEMPLATE = """\
{%- set marks = {
    'image': '<|vision_bos|><|IMAGE|><|vision_eos|>',
    'video': '<|vision_bos|><|VIDEO|><|vision_eos|>',
    'audio': '<|audio_bos|><|AUDIO|><|audio_eos|>',
} -%}
{%- for turn in messages -%}
    {{- '<|im_start|>' + turn.role + '\\n' -}}
    {%- for part in turn.content -%}{{- marks.get(part.type) or part.text -}}{%- endfor -%}
    {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""


def write_tokenizer(folder: Path) -> None:
    vocabulary = {token: index for token, index in IDS.items() if token not in SPECIAL}
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "processor_class": "Qwen2_5OmniProcessor",
        "added_tokens_decoder": {
            IDS[token]: {"content": token, "special": True, "normalized": False}
            for token in SPECIAL
        },
        "extra_special_tokens": NAMED,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
    }
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
