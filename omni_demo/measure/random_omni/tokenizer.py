"""Byte-level tokenizers with each model's special tokens, in the published file layout."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template

from tokenizers.pre_tokenizers import ByteLevel

SPACE = "Ġ"
CHAT_TEMPLATE = """\
{%- set marks = {
    'image': '${vision_bos_token}${image_token}${vision_eos_token}',
    'video': '${vision_bos_token}${video_token}${vision_eos_token}',
    'audio': '${audio_bos_token}${audio_token}${audio_eos_token}',
} -%}
{%- for turn in messages -%}
    {{- '<|im_start|>' + turn.role + '\\n' -}}
    {%- for part in turn.content -%}{{- marks.get(part.type) or part.text -}}{%- endfor -%}
    {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""


@dataclass(frozen=True)
class ByteTokenizer:
    processor_class: str
    named: dict[str, str]  # the special tokens that the processor asks for by name
    other_special: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # each is one token

    @property
    def special(self) -> list[str]:
        chat = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        return [*chat, *self.other_special, *self.named.values()]

    @property
    def merges(self) -> list[tuple[str, str]]:
        return [(word[:end], word[end]) for word in self.words for end in range(1, len(word))]

    @cached_property
    def ids(self) -> dict[str, int]:
        tokens = [*sorted(ByteLevel.alphabet()), *map("".join, self.merges), *self.special]
        return {token: index for index, token in enumerate(tokens)}

    def write(self, folder: Path) -> None:
        vocabulary = {token: i for token, i in self.ids.items() if token not in self.special}
        settings = {
            "tokenizer_class": "Qwen2Tokenizer",
            "processor_class": self.processor_class,
            "added_tokens_decoder": {
                self.ids[token]: {"content": token, "special": True, "normalized": False}
                for token in self.special
            },
            "extra_special_tokens": self.named,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "unk_token": None,
        }
        merges = "".join(f"{left} {right}\n" for left, right in self.merges)
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}")
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / "chat_template.jinja").write_text(Template(CHAT_TEMPLATE).substitute(self.named))


QWEN2_5 = ByteTokenizer(
    "Qwen2_5OmniProcessor",
    {
        "audio_token": "<|AUDIO|>",
        "audio_bos_token": "<|audio_bos|>",
        "audio_eos_token": "<|audio_eos|>",
        "vision_bos_token": "<|vision_bos|>",
        "vision_eos_token": "<|vision_eos|>",
        "image_token": "<|IMAGE|>",
        "video_token": "<|VIDEO|>",
    },
)
QWEN3 = ByteTokenizer(
    "Qwen3OmniMoeProcessor",
    {
        "vision_bos_token": "<|vision_start|>",
        "vision_eos_token": "<|vision_end|>",
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
        "audio_token": "<|audio_pad|>",
    },
    other_special=("<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"),
    words=("assistant", "user", "system"),  # the talker finds the turns by them
)
