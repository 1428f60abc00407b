"""Qwen3-Omni's code predictor and code2wav against transformers', on random weights.

It needs only torch and transformers.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import Qwen3OmniMoeCode2Wav, Qwen3OmniMoeTalkerConfig
from transformers.models.qwen3_omni_moe.configuration_qwen3_omni_moe import (
    Qwen3OmniMoeCode2WavConfig,
    Qwen3OmniMoeTalkerCodePredictorConfig,
)
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeTalkerCodePredictorModelForConditionalGeneration as TheirPredictor,
)

from omni_demo.engines.omni.qwen3.code2wav import FRAMES_PER_SECOND, Code2Wav, Stream
from omni_demo.engines.omni.qwen3.code_predictor import (
    FIRST_EMBEDDING,
    TOP_K,
    TOP_P,
    CodePredictor,
)
from omni_demo.errors import EngineError
from omni_demo.measure.code2wav import SHORT_SECONDS, StreamBench, median_seconds
from omni_demo.measure.rows import Row, within

REAL_SIZE: Mapping[str, Any] = {}  # transformers' defaults are the published sizes
SMALL_SIZE: Mapping[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "decoder_dim": 16,
}
CODEBOOKS = 16
PAST_THE_WINDOW_SECONDS = 7
SOUND_BOUND = 1e-3


def their_predictor(size: Mapping[str, Any]) -> TheirPredictor:
    return TheirPredictor(Qwen3OmniMoeTalkerCodePredictorConfig(**size, num_code_groups=CODEBOOKS))


def their_code2wav(size: Mapping[str, Any]) -> Qwen3OmniMoeCode2Wav:
    return Qwen3OmniMoeCode2Wav(Qwen3OmniMoeCode2WavConfig(**size))


class PredictorBench:
    def __init__(
        self, size: Mapping[str, Any], device: str, dtype: str, temperature: float
    ) -> None:
        with torch.device(device):
            self._theirs = theirs = their_predictor(size).to(getattr(torch, dtype)).eval()
        config = Qwen3OmniMoeTalkerConfig(
            code_predictor_config=theirs.config.to_dict(), num_code_groups=CODEBOOKS
        )
        shape = config.text_config.vocab_size, theirs.config.hidden_size
        self._table = torch.randn(shape, dtype=theirs.dtype, device=device)
        self._ours = CodePredictor(
            config,
            theirs.state_dict(prefix="code_predictor.") | {FIRST_EMBEDDING: self._table},
            device=device,
            dtype=theirs.dtype,
            max_batch=16,
            temperature=temperature,
        )
        self._ours.warm_up()
        self._sampling = {"do_sample": True, "top_k": TOP_K, "top_p": TOP_P} if temperature else {}

    def ours(self, hidden: Tensor, first: Tensor) -> list[list[int]]:
        return self._ours(hidden, first)[0][:, 1:].tolist()

    def theirs(self, hidden: Tensor, first: Tensor) -> list[list[int]]:
        opening = torch.stack([hidden, self._table[first]], dim=1)
        return self._theirs.generate(
            inputs_embeds=opening, max_new_tokens=CODEBOOKS - 1, **self._sampling
        ).tolist()

    def inputs(self, rows: int) -> tuple[Tensor, Tensor]:
        return torch.randn_like(self._table[:rows]), torch.arange(rows, device=self._table.device)

    def frame(self, rows: int, runs: int) -> Row:
        inputs = self.inputs(rows)
        ours_s = median_seconds(lambda: self.ours(*inputs), 5 * runs)
        theirs_s = median_seconds(lambda: self.theirs(*inputs), runs)
        return Row.cost(f"a frame, {rows} at once", "ms", 1000 * ours_s, 1000 * theirs_s)


class Code2WavBench(StreamBench):
    _ours: Code2Wav

    def __init__(self, size: Mapping[str, Any], device: str, dtype: str) -> None:
        with torch.device(device):
            theirs = their_code2wav(size).to(getattr(torch, dtype))
        self._theirs = theirs.eval().requires_grad_(False)
        theirs.decoder[-1].conv.weight *= 1e-3  # clear of the clamp, where any two would agree
        self._ours = Code2Wav(theirs.config, theirs.state_dict(), device=device, dtype=theirs.dtype)
        self._ours.warm_up()

    def baseline_seconds(self, runs: int) -> float:
        self._whole(seconds=1)  # it is warmed up too
        return median_seconds(lambda: self._whole(SHORT_SECONDS), runs)

    def error(self, forgets: bool = False) -> float:
        """Of the chunks against the whole utterance, relative."""
        stream, sounds = self._open(PAST_THE_WINDOW_SECONDS), []
        while stream.ready:
            sounds += self._ours.step([stream])
            if forgets:
                nothing = torch.zeros_like(stream.progress.past)
                stream.progress = replace(stream.progress, past=nothing)
        whole = self._whole(PAST_THE_WINDOW_SECONDS)
        return float((torch.cat(sounds) - whole).norm() / whole.norm())

    def _whole(self, seconds: int) -> Tensor:
        codes = self._frames(seconds).T[None].to(self._theirs.device)
        return self._theirs(codes).flatten().float().cpu()

    def _open(self, seconds: int) -> Stream:
        stream = self._ours.open()
        stream.feed(self._frames(seconds).tolist())
        stream.end()
        return stream

    def _frames(self, seconds: int) -> Tensor:
        codes = torch.arange(int(seconds * FRAMES_PER_SECOND) * CODEBOOKS).view(-1, CODEBOOKS)
        return codes % self._theirs.config.codebook_size


def code2wav_row(dtype: str) -> Row:
    """At real size, on a GPU if there is one."""
    bench = Code2WavBench(REAL_SIZE, "cuda" if torch.cuda.is_available() else "cpu", dtype)
    return replace(bench.first_chunk(bench.baseline_seconds(runs=3), 9), name="qwen3-code2wav")


class Measurement:
    """The phases of `measure.gpu --model qwen3`."""

    def __init__(self, tiny: bool) -> None:
        self._model = (SMALL_SIZE, "cpu") if tiny else (REAL_SIZE, "cuda")
        self._runs = 1 if tiny else 7
        self.phases = self.parity, self.code_predictor, self.code2wav

    def parity(self) -> Iterator[str]:
        """In float32, with the graphs, against transformers on the same device."""
        torch.manual_seed(0)
        predictor = PredictorBench(*self._model, "float32", temperature=0)
        hidden, first = predictor.inputs(3)
        ours, theirs = predictor.ours(hidden, first), predictor.theirs(hidden, first)
        if ours != theirs:
            raise EngineError(f"The code predictor chose {ours}, not {theirs}.")
        yield f"parity, code predictor: the same {sum(map(len, ours))} codes"
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            code2wav = Code2WavBench(*self._model, "float32")
            error, forgetting = code2wav.error(), code2wav.error(forgets=True)
        yield within("parity, code2wav: the waveform", error, SOUND_BOUND)
        if forgetting <= SOUND_BOUND or predictor.ours(hidden.roll(1, 0), first) == theirs:
            raise EngineError("A control passes too, so this parity proves nothing.")
        yield f"parity, control: chunks that forget their past are off by {forgetting:.1g}"

    def code_predictor(self) -> Iterator[str]:
        bench = PredictorBench(*self._model, "bfloat16", temperature=1)
        for rows in (1, 16):
            yield f"code predictor, {bench.frame(rows, self._runs).line}"

    def code2wav(self) -> Iterator[str]:
        for dtype in ("float32", "bfloat16"):
            for row in Code2WavBench(*self._model, dtype).speed(self._runs, streams=1 + self._runs):
                yield f"{dtype} {row.line}"
