"""Messages as a model's own chat template lays them out, cut into the chunks that it reads.

A model's arithmetic rounds differently by how many positions it reads at once, and one rounding
can change a whole answer. So the chunks depend on the prompt alone, and only whole chunks are
cached. An answer is then the same to the last bit, whatever was asked before it.
"""

import hashlib
import json
import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from omni_demo.engines.cascade.prompt import BREAK, Message, View

READ_AT_ONCE = 96  # positions in one step: fewer would be slower, and more would hold others up
ZERO_WIDTH_SPACE = "\u200b"
IMAGE = "<image>"
FRAMED_IMAGE = "<fake_token_around_image><global-img><image><fake_token_around_image>"  # SmolVLM's

Position = int | tuple[View, int]  # a token, or one of a picture's rows


@dataclass(frozen=True)
class Chunk:
    positions: Sequence[Position]
    digest: str  # of the model, the earlier chunks and this one


class Layout:
    def __init__(self, checkpoint: Path, picture_tokens: int = 0) -> None:
        self.tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        added = self.tokenizer.get_added_tokens_decoder()
        self.controls = {id_: each.content for id_, each in added.items() if each.content.strip()}
        self._picture_tokens = picture_tokens
        self._model = str(checkpoint)
        settings = json.loads((checkpoint / "tokenizer_config.json").read_bytes())
        special = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
        self.ends = {id_ for id_, name in self.controls.items() if name == special["eos_token"]}
        # transformers would render it for us, but takes seconds to import.
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(_chat_template(checkpoint, settings), special)

    def chunks(self, messages: Sequence[Message], opening: str = "") -> list[Chunk]:
        """`opening` is how the reply must begin."""
        turns, views = for_template(messages, self.controls.values(), bool(self._picture_tokens))
        text = self._template.render(
            messages=turns,
            add_generation_prompt=True,
            enable_thinking=False,
            strftime_now=time.strftime,
        )
        parts = opened(text.replace(IMAGE, FRAMED_IMAGE) if views else text, opening).split(BREAK)
        tokens = self.tokenizer.encode("".join(parts), add_special_tokens=False)
        token_ends = [end for _, end in tokens.offsets]
        breaks = [bisect_right(token_ends, end) for end in accumulate(map(len, parts))]

        image, unseen = self.tokenizer.token_to_id(IMAGE) if views else None, iter(views)
        ids, digest, chunks = tokens.ids, self._model, []
        for start, end in pairwise([0, *breaks]):
            part: list[Position] = []
            for token in ids[start:end]:
                view = next(unseen) if token == image else None
                part += [(view, row) for row in range(self._picture_tokens)] if view else [token]
            for at in range(0, len(part), READ_AT_ONCE):
                positions = part[at : at + READ_AT_ONCE]
                digest = hashlib.sha256(f"{digest} {positions}".encode()).hexdigest()
                chunks.append(Chunk(positions, digest))
        return chunks


def for_template(
    messages: Sequence[Message], controls: Iterable[str], sees: bool
) -> tuple[list[dict[str, Any]], list[View]]:
    """A template makes one string of them, so a control token that is typed must stop being one."""
    # Some templates mark their roles with plain text in the style of a control token.
    control = re.compile("|".join([r"<\|", *map(re.escape, controls)]))
    turns: list[dict[str, Any]] = []
    views = []
    for message in messages:
        content = []
        for piece in message.pieces:
            if isinstance(piece, View):
                content.append({"type": "image"})
                views.append(piece)
            else:
                text = control.sub(lambda typed: ZERO_WIDTH_SPACE.join(typed[0]), piece)
                content.append({"type": "text", "text": text})
        turns.append({"role": message.role, "content": content if sees else content[0]["text"]})
    return turns, views


def opened(prompt: str, opening: str) -> str:
    return prompt + opening if prompt[-1].isspace() else f"{prompt} {opening}".rstrip()


def _chat_template(checkpoint: Path, settings: dict[str, Any]) -> str:
    """From any of the three places where transformers has kept it."""
    if (path := checkpoint / "chat_template.jinja").exists():
        template = path.read_text("utf-8")
    elif (path := checkpoint / "chat_template.json").exists():
        template = json.loads(path.read_bytes())["chat_template"]
    elif not (template := settings.get("chat_template", "")):
        raise ValueError("it has no chat template")
    # This tag of transformers' own only marks replies for training.
    return re.sub(r"(?m)^ *\{%-? *(end)?generation *-?%\}\n?", "", template)
