"""Has the speaker finished? Smart Turn 3.2 judges from the sound of their last 8 seconds."""

import os
import sys
import threading
from functools import cache
from pathlib import Path

import numpy as np
from cachetools import cached
from numpy.lib.stride_tricks import sliding_window_view

from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.small_models.checkpoints import reading
from omni_demo.errors import EngineError
from omni_demo.media import SAMPLE_RATE, Samples
from omni_demo.terminal import say
from omni_demo.turns.voice_activity import one_core_session

SOURCE, FILE = "pipecat-ai/smart-turn-v3", "smart-turn-v3.2-cpu.onnx"
# Where the hub does not serve it, `make` unpacks its makers' wheel here.
FROM_WHEEL = Path(sys.prefix, "pipecat/pipecat/audio/turn/smart_turn/data")
MISSING = "Smart Turn could not be loaded, so a turn ends after 0.7 s of silence."

HEARD_SAMPLES = 8 * SAMPLE_RATE
FRAME_SAMPLES, HOP_SAMPLES, MELS = 400, 160, 80


class SmartTurn:
    def __init__(self, model: Path) -> None:
        with reading(model):
            self._model = one_core_session(model)

    def chance_of_end(self, samples: Samples) -> float:
        """`samples` are a turn so far, with about 0.2 s of the pause. Blocks."""
        [chance] = self._model.run(None, {"input_features": features(samples)[None]})
        return float(chance.item())


@cached({}, condition=threading.Condition())
def smart_turn() -> SmartTurn | None:
    """One for the process. None if it cannot be had, which is said once. May download."""
    source = os.environ.get("OMNI_SMART_TURN") or (FROM_WHEEL if FROM_WHEEL.is_dir() else SOURCE)
    try:
        return SmartTurn(fetch(str(source), [FILE], no_progress) / FILE)
    except EngineError as error:
        say(f"{MISSING} {error} OMNI_SMART_TURN may name a folder that holds {FILE}.")
        return None


def features(samples: Samples) -> np.ndarray:
    """Whisper's log-mel spectrogram, (mels, hops). The libraries that have it would load torch."""
    heard = np.pad(samples[-HEARD_SAMPLES:], (max(0, HEARD_SAMPLES - len(samples)), 0))
    heard = (heard - heard.mean()) / np.sqrt(heard.var() + 1e-7)
    frames = sliding_window_view(np.pad(heard, FRAME_SAMPLES // 2, "reflect"), FRAME_SAMPLES)
    taper = np.hanning(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
    power = np.abs(np.fft.rfft(frames[:-1:HOP_SAMPLES] * taper)) ** 2  # (hops, bins)
    # Not a matrix product: its threads would spin on the engine's cores.
    levels = np.log10(np.einsum("mb,hb->mh", _mel_filters(), power).clip(1e-10))
    return (levels.clip(levels.max() - 8) + 4) / 4


@cache
def _mel_filters() -> np.ndarray:
    """Triangles of equal area, (mels, bins), on Slaney's scale: linear up to 1 kHz, then log."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, MELS + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    bins_hz = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SAMPLE_RATE)
    corners = sliding_window_view(edges_hz, 3)
    triangles = [np.interp(bins_hz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners]
    return np.array(triangles, np.float32)
