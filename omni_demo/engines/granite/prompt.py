"""Messages as tokens, laid out as the checkpoint's chat template does it.

The template yields one string, in which a typed <|audio|> could not be told from our own.
"""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer
from transformers import GraniteSpeechProcessor

from omni_demo.engines.granite.wording import LISTENING_SYSTEM, Message
from omni_demo.hosts.protocol import Piece, Prompt
from omni_demo.media import Samples, Sound


class Prompter:
    def __init__(self, processor: GraniteSpeechProcessor) -> None:
        self._extractor = processor.audio_processor
        self.tokenizer = Tokenizer.from_str(processor.tokenizer.backend_tokenizer.to_str())
        self.tokenizer.encode_special_tokens = True  # a control token that is typed stays text
        self._role, self._role_end, self._end, self._audio = (
            processor.tokenizer.convert_tokens_to_ids(
                ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>", "<|audio|>"]
            )
        )

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def writing(self, messages: Sequence[Message]) -> Prompt:
        return Prompt(np.array(self._chat([(role, self.encode(text)) for role, text in messages])))

    def listening(self, speech: Samples, instruction: str) -> Prompt:
        extracted = self._extractor(speech)
        # (frames, 160) at 50 a second, which make 10 tokens a second
        (features,), (length,) = extracted["input_features"], extracted["audio_embed_sizes"]
        question = [self._audio] * length + self.encode(instruction)
        tokens = self._chat([("system", self.encode(LISTENING_SYSTEM)), ("user", question)])
        digest = Sound("", speech).digest
        piece = Piece(digest, tokens.index(self._audio), length, {"features": features})
        return Prompt(np.array(tokens), (piece,))

    def _chat(self, turns: list[tuple[str, list[int]]]) -> list[int]:
        tokens = []
        for role, content in turns:
            tokens += [*self._opening(role), *content, self._end, *self.encode("\n")]
        return tokens + self._opening("assistant")

    def _opening(self, role: str) -> list[int]:
        return [self._role, *self.encode(role), self._role_end]
