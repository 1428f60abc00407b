"""What kind of thing a question asks for, as a sentence encoder judges its meaning.

A language model could judge it too, but would delay every answer by a third of a second. This
takes a few milliseconds: logistic regression on the embeddings of the examples in intents.yaml.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import reading
from omni_demo.engines.small_models.runtime import open_session
from omni_demo.yaml_files import read_mapping

EXAMPLES = Path(__file__).with_name("intents.yaml")
ENCODER_FILES = ["tokenizer.json", "onnx/model_quantized.onnx"]
MOST_TOKENS = 64
LIKELY, SURE = 0.6, 0.8
STEPS, STEP_SIZE = 300, 20  # of gradient descent: stopping early keeps the odds modest


@dataclass(frozen=True)
class Intent:
    """How likely each kind is. intents.yaml says what they mean."""

    anything: float = 0
    looks: float = 0
    sounds: float = 0
    words: float = 0
    rework: float = 0
    transcript: float = 0
    english: float = 0
    chat: float = 0


UNKNOWN = Intent(anything=1)


class IntentClassifier:
    def __init__(self, source: str, progress: Progress) -> None:
        folder = fetch(source, ENCODER_FILES, progress)
        vocabulary, model = (folder / name for name in ENCODER_FILES)
        with reading(vocabulary):
            self._tokenizer = Tokenizer.from_file(str(vocabulary))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)
        with reading(model):
            self._encoder = open_session(model, threads=1)

        examples = read_mapping(EXAMPLES, as_text=True)
        kinds = [examples[kind.name] for kind in fields(Intent)]
        embeddings = np.stack([self._embed(text) for texts in kinds for text in texts])
        truths = np.repeat(np.eye(len(kinds)), list(map(len, kinds)), axis=0)  # (examples, kinds)
        self._weights = np.zeros((embeddings.shape[1], len(kinds)))
        for _ in range(STEPS):
            errors = _softmax(embeddings @ self._weights) - truths
            self._weights -= STEP_SIZE * embeddings.T @ errors / len(embeddings)

    def judge(self, question: str) -> Intent:
        if not question.strip():
            return UNKNOWN
        return Intent(*_softmax(self._embed(question) @ self._weights).tolist())

    def _embed(self, text: str) -> np.ndarray:
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        mean = self._encoder.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def _softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores)
    return odds / odds.sum(axis=-1, keepdims=True)
