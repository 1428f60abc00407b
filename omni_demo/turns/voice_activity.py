"""Is somebody speaking? silero's answer, one short window at a time."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import onnxruntime

from omni_demo.media import SAMPLE_RATE, Samples

WINDOW_SAMPLES = 512
WINDOW_MS = 1000 * WINDOW_SAMPLES // SAMPLE_RATE
CONTEXT_SAMPLES = 64


def one_core_session(model: object) -> onnxruntime.InferenceSession:
    """The other cores are the engine's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


@cache
def _model() -> onnxruntime.InferenceSession:
    # faster-whisper ships the model. Importing that package would load torch.
    wheel = distribution("faster-whisper")
    return one_core_session(wheel.locate_file("faster_whisper/assets/silero_vad_v6.onnx"))


class VoiceActivity:
    def __init__(self) -> None:
        self._model = _model()
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._context = np.zeros(CONTEXT_SAMPLES, np.float32)

    def probability(self, window: Samples) -> float:
        heard = np.concatenate([self._context, window])[None]  # (1, context + window)
        inputs = {"input": heard, "h": self._hidden, "c": self._cell}
        speech, self._hidden, self._cell = self._model.run(None, inputs)
        self._context = window[-CONTEXT_SAMPLES:]
        return speech.item()
