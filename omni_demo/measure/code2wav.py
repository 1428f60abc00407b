"""code2wav against transformers' token2wav: a reference for parity, and the benchmark's rows.

`python -m omni_demo.measure.code2wav` needs only torch and transformers, and no download.
"""

import argparse
import json
import logging
import statistics
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any, get_args

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers.models.qwen2_5_omni.configuration_qwen2_5_omni import Qwen2_5OmniToken2WavConfig
from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import (
    Qwen2_5OmniToken2WavModel,
    RungeKutta4ODESolver,
)

from omni_demo.engines.omni.qwen2_5.code2wav import (
    CODES_PER_SECOND,
    Code2Wav,
    SolverName,
    Stream,
    noise,
)
from omni_demo.engines.omni.streaming import CodeStream, StreamDecoder
from omni_demo.measure.rows import Row

log = logging.getLogger(__name__)

SHORT_SECONDS = 6
LONG_SECONDS = 60
STREAMS = 32
REAL_SIZE: Mapping[str, Any] = {}  # transformers' defaults are the 7B's
SMALL_SIZE: Mapping[str, Any] = {
    "dit_config": {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "head_dim": 16,
        "num_hidden_layers": 3,
        "look_backward_layers": [0, 2],
        "look_ahead_layers": [1],
    },
    "bigvgan_config": {
        "upsample_initial_channel": 4,
        "upsample_rates": [15, 16],
        "upsample_kernel_sizes": [31, 32],
    },
}


@torch.inference_mode()
def reference_mel(
    token2wav: Any,
    codes: Sequence[int],
    cond: Tensor,
    ref_mel: Tensor,
    seed: int,
    solver: SolverName = "rk4",
    steps: int = 9,
) -> Tensor:
    """(frames, mels) from transformers' DiT over the whole utterance, starting from our noise."""
    dit, device = token2wav.code2wav_dit_model, token2wav.device
    frames = len(codes) * dit.repeats
    mel = noise(seed, frames)[None].to(device)
    given = {
        "quantized_code": torch.tensor([list(codes)], device=device),
        "speaker_embedding": cond.to(mel)[:, None].expand(-1, frames, -1),
        "condition_vector": ref_mel.to(mel),
    }

    def velocity(time: Tensor, mel: Tensor) -> Tensor:
        guided, free = dit(hidden_states=mel, time_step=time, **given).chunk(2)
        return guided + 0.5 * (guided - free)

    times = torch.linspace(0, 1, steps + 1, device=device)
    times -= torch.cos(torch.pi / 2 * times) - 1 + times
    if solver == "rk4":
        return RungeKutta4ODESolver(velocity, mel).integrate(times)[-1, 0]
    for start, end in pairwise(times):
        slope, size = velocity(start, mel), end - start
        if solver == "midpoint":
            slope = velocity(start + size / 2, mel + size / 2 * slope)
        mel = mel + size * slope
    return mel[0]


@torch.inference_mode()
def reference_waveform(
    token2wav: Any,
    codes: Sequence[int],
    cond: Tensor,
    ref_mel: Tensor,
    seed: int,
    solver: SolverName = "rk4",
    steps: int = 9,
) -> Tensor:
    """The samples that transformers makes of the whole utterance, on the CPU."""
    if not codes:
        return torch.empty(0)
    mel = reference_mel(token2wav, codes, cond, ref_mel, seed, solver, steps)
    return token2wav.code2wav_bigvgan_model(mel.T[None])


def rows(solver: SolverName = "rk4", steps: int = 9, dtype: str = "float32") -> list[Row]:
    """Speed at real size, on a GPU if there is one, and flatness at a small size on the CPU."""
    flatness = Bench(SMALL_SIZE, "cpu", solver, steps).flatness()
    if torch.cuda.is_available():
        return [*Bench(REAL_SIZE, "cuda", solver, steps, dtype).speed(runs=5), *flatness]
    log.info("Timing code2wav at real size. With no GPU this takes minutes.")
    bench = Bench(REAL_SIZE, "cpu", solver, steps, dtype)
    return [bench.first_chunk(bench.baseline_seconds(runs=1), runs=1), *flatness]


class StreamBench(ABC):
    """A code2wav of ours against transformers', on the same random weights and codes."""

    _ours: StreamDecoder[Any]

    @abstractmethod
    def baseline_seconds(self, runs: int) -> float:
        """transformers gives its first sound when it has finished the whole utterance."""

    def speed(self, runs: int, streams: int = STREAMS) -> list[Row]:
        baseline_seconds = self.baseline_seconds(runs)
        first_chunk = self.first_chunk(baseline_seconds, runs=4 * runs + 1)
        return [first_chunk, *self.streams(baseline_seconds, streams, min(runs, 3))]

    def first_chunk(self, baseline_seconds: float, runs: int) -> Row:
        seconds = median_seconds(lambda: self._ours.step([self._open(SHORT_SECONDS)]), runs)
        return Row.cost("code2wav-first-chunk", "ms", 1000 * seconds, 1000 * baseline_seconds)

    def streams(self, baseline_seconds: float, count: int = STREAMS, runs: int = 3) -> list[Row]:
        """The baseline speaks one utterance after another."""
        baseline = baseline_seconds / SHORT_SECONDS
        alone, together = (
            self._real_time_factor(SHORT_SECONDS, 1, runs),
            self._real_time_factor(SHORT_SECONDS, count, runs),
        )
        return [
            Row.cost("code2wav-one-stream", "s per s of speech", alone, baseline),
            Row.rate("code2wav-streams", "s of speech per s", 1 / together, 1 / baseline),
        ]

    def flatness(self) -> list[Row]:
        """Here the baseline is ourselves on short speech, so a ratio of 1 or more means flat."""
        lengths = LONG_SECONDS, SHORT_SECONDS
        return [
            Row.cost(
                "code2wav-flat-time", "s per s of speech", *map(self._real_time_factor, lengths)
            ),
            Row.cost("code2wav-flat-memory", "MB", *map(self._peak_megabytes, lengths)),
        ]

    def _real_time_factor(self, seconds: int, count: int = 1, runs: int = 3) -> float:
        return median_seconds(lambda: self._speak(seconds, count), runs) / (seconds * count)

    def _peak_megabytes(self, seconds: int) -> float:
        with PeakMemory() as memory:
            self._speak(seconds, count=1)
        return memory.peak_bytes / 1e6

    def _speak(self, seconds: int, count: int) -> None:
        streams = [self._open(seconds) for _ in range(count)]
        while streams := [stream for stream in streams if not stream.done]:
            self._ours.step(sorted(streams, key=lambda stream: stream.progress.chunks))

    @abstractmethod
    def _open(self, seconds: int) -> CodeStream[Any, Any]:
        """A stream that has all its codes."""


class Bench(StreamBench):
    """Qwen2.5-Omni's. Both sides have the same voice and solver."""

    _ours: Code2Wav

    def __init__(
        self,
        size: Mapping[str, Any],
        device: str,
        solver: SolverName,
        steps: int,
        dtype: str = "float32",
    ) -> None:
        config = Qwen2_5OmniToken2WavConfig(**size)
        with torch.device(device):
            self._theirs = Qwen2_5OmniToken2WavModel(config).eval()  # it supports only float32
        self._ours = Code2Wav(
            config.to_dict(),
            self._theirs.state_dict(),
            device=device,
            dtype=getattr(torch, dtype),
            solver=solver,
            steps=steps,
        )
        self._ours.warm_up()
        self._solver, self._steps = solver, steps
        self._speaker = torch.randn(1, 192), torch.randn(1, 400, 80)
        self._voice = self._ours.voice(*self._speaker)

    def baseline_seconds(self, runs: int) -> float:
        def speak(codes: Sequence[int], steps: int) -> None:
            reference_waveform(self._theirs, codes, *self._speaker, 0, self._solver, steps)

        codes = self._codes(SHORT_SECONDS)
        speak(codes[:CODES_PER_SECOND], steps=1)  # it is warmed up too
        return median_seconds(lambda: speak(codes, self._steps), runs)

    def _open(self, seconds: int) -> Stream:
        stream = self._ours.open(self._voice, seed=0)
        stream.feed(self._codes(seconds))
        stream.end()
        return stream

    def _codes(self, seconds: int) -> list[int]:
        return [code % self._ours.codebook_size for code in range(seconds * CODES_PER_SECOND)]


class PeakMemory(TorchFunctionMode):
    """The most bytes held at once by the tensors that torch returns inside the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = 0
        self._live: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and (storage := result.untyped_storage()) not in self._live:
            self._live[storage] = storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, sum(self._live.values()))
        return result


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """The work must end with its results on the CPU, which waits for any GPU."""
    durations = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print code2wav's benchmark rows as JSON.")
    parser.add_argument("--solver", choices=get_args(SolverName), default="rk4")
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print(json.dumps([asdict(row) for row in rows(**vars(options))], indent=2))


if __name__ == "__main__":
    main()
