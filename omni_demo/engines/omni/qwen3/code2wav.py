"""Frames of 16 codes to sound. Each layer keeps its past, so chunks equal the whole utterance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen3.transformer import Transformer
from omni_demo.engines.omni.qwen3.vocoder import Past, Vocoder
from omni_demo.engines.omni.streaming import CodeStream, StreamDecoder
from omni_demo.hosts.graphs import Graphed, batch_sizes, side_stream

SAMPLE_RATE = 24_000
SAMPLES_PER_FRAME = 1920
FRAMES_PER_SECOND = SAMPLE_RATE / SAMPLES_PER_FRAME

# The frames in each chunk; the last figure repeats. Small chunks come soon and large ones are
# cheap. None is over half of all before it, so each is made before the listener gets there.
CHUNK_FRAMES = (1, 1, 1, 1, 2, 2, 4, 4, 8)
FRAME_DEADLINE_S = 0.05  # provided that a frame comes this often

Frame = Sequence[int]


@dataclass(frozen=True)
class Progress:
    past: Tensor  # every layer's, end to end: empty before the first chunk
    chunks: int = 0
    frames: int = 0


class Stream(CodeStream[Frame, Progress]):
    def __init__(self, codebooks: int, codebook_size: int, progress: Progress) -> None:
        super().__init__(codebook_size, progress)
        self._codebooks = codebooks

    def feed(self, codes: Sequence[Frame]) -> None:
        if any(len(frame) != self._codebooks for frame in codes):
            raise ValueError(f"A frame must have {self._codebooks} codes.")
        super().feed(codes)

    @property
    def shape(self) -> tuple[int, torch.Size]:
        return self._window_codes, self.progress.past.shape

    def next_chunk(self) -> tuple[list[Frame], int]:
        """Its frames, and how many of them only fill up the last chunk."""
        frames = self._codes[: self._window_codes]
        padding = self._window_codes - len(frames)
        return frames + frames[-1:] * padding, padding

    def advance(self, progress: Progress) -> None:
        del self._codes[: self._window_codes]
        self.progress = progress

    @property
    def _window_codes(self) -> int:
        return CHUNK_FRAMES[min(self.progress.chunks, len(CHUNK_FRAMES) - 1)]


class Code2Wav(StreamDecoder[Stream]):
    """`config` is the checkpoint's `code2wav_config`, and `weights` lack the `code2wav.` prefix."""

    @torch.inference_mode()
    def __init__(
        self,
        config: Any,
        weights: Mapping[str, Tensor],
        *,
        device: torch.device | str,
        dtype: torch.dtype,
        max_batch: int = 8,
    ) -> None:
        super().__init__(device, max_batch)
        samples = math.prod([*config.upsampling_ratios, *config.upsample_rates])
        if samples != SAMPLES_PER_FRAME:
            raise ValueError(
                f"code2wav needs {SAMPLES_PER_FRAME} samples a frame, but this model has {samples}."
            )
        self._codebooks, self._codebook_size = config.num_quantizers, config.codebook_size
        self._window_frames = config.sliding_window
        with side_stream(self._cuda_stream):
            tensors = LayerWeights(weights, self._device, "code2wav")
            shape = self._codebooks * self._codebook_size, config.hidden_size
            self._embedding = tensors.take("code_embedding.weight", *shape, dtype=dtype)
            self._transformer = Transformer(config, tensors, "pre_transformer", dtype)
            self._vocoder = Vocoder(config, tensors, dtype)
            tensors.check_all_used()
            self._start = Progress(self._embedding.new_zeros(0))
        self._decode = Graphed(self._forward)

    def open(self) -> Stream:
        return Stream(self._codebooks, self._codebook_size, self._start)

    def warm_up(self) -> None:
        if self._cuda_stream is not None:
            self._capture_graphs()
        self.step([self._filled_stream()])

    def _make(self, streams: Sequence[Stream]) -> dict[Stream, tuple[Tensor, Progress]]:
        waves, pasts = self._decode(*self._inputs(streams))
        # Copies: a view would be overwritten by the next replay, or keep the whole batch alive.
        kept = [past.clone() for past in pasts]
        waves = waves.cpu()  # the step's only wait for the device
        made = {}
        for stream, wave, past in zip(streams, waves, kept, strict=True):
            frames, padding = stream.next_chunk()
            progress = Progress(
                past, stream.progress.chunks + 1, stream.progress.frames + len(frames)
            )
            made[stream] = wave[: len(wave) - padding * SAMPLES_PER_FRAME].clone(), progress
        return made

    def _inputs(self, streams: Sequence[Stream]) -> list[Tensor]:
        from_host = [
            torch.tensor([stream.next_chunk()[0] for stream in streams]),
            torch.tensor([[stream.progress.frames] for stream in streams]),
        ]
        return [
            *(tensor.to(self._device, non_blocking=True) for tensor in from_host),
            torch.stack([stream.progress.past for stream in streams]),
        ]

    def _forward(self, codes: Tensor, start: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        """`codes`, (rows, frames, 16), from frame `start`, (rows, 1), to samples and a new past."""
        past, reach = Past(before), self._window_frames - 1
        offsets = torch.arange(self._codebooks, device=self._device) * self._codebook_size
        x = F.embedding(codes + offsets, self._embedding).mean(2)
        seen = start + torch.arange(-reach, codes.shape[1], device=self._device)
        positions = seen[:, reach:]
        ago = positions[:, :, None] - seen[:, None]  # (rows, frames, reach + frames)
        mask = (ago >= 0) & (ago <= reach) & (seen[:, None] >= 0)
        x = self._transformer(x, positions, lambda _, new: past.extend(new, reach), mask[:, None])
        return self._vocoder(x.mT, past).float(), past.after()

    @torch.inference_mode()
    def _capture_graphs(self) -> None:
        with side_stream(self._cuda_stream):
            stream = self._filled_stream()
            while stream.ready:
                for rows in batch_sizes(self._max_batch):
                    self._decode.capture(*self._inputs([stream] * rows))
                self.step([stream])

    def _filled_stream(self) -> Stream:
        """With the frames for a chunk of every shape."""
        stream = self.open()
        stream.feed([[0] * self._codebooks] * sum(CHUNK_FRAMES))
        return stream
