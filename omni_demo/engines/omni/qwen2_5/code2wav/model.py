"""Codes to mel to samples, one chunk at a time, for several conversations at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from omni_demo.engines.omni.layer_weights import LayerWeights
from omni_demo.engines.omni.qwen2_5.code2wav.dit import DiT
from omni_demo.engines.omni.qwen2_5.code2wav.solver import Solver, SolverName, noise
from omni_demo.engines.omni.qwen2_5.code2wav.stream import SHAPES, Chunk, Progress, Stream, Voice
from omni_demo.engines.omni.qwen2_5.code2wav.units import (
    BLOCK_CODES,
    BLOCK_FRAMES,
    FRAMES_PER_CODE,
    MELS,
    SAMPLES_PER_FRAME,
)
from omni_demo.engines.omni.qwen2_5.code2wav.vocoder import Vocoder
from omni_demo.engines.omni.streaming import StreamDecoder
from omni_demo.hosts.graphs import Graphed, batch_sizes, side_stream

KEPT_MEL_FRAMES = max(shape.vocoder_frames for shape in SHAPES)
CROSSFADE_SAMPLES = SAMPLES_PER_FRAME


class Code2Wav(StreamDecoder[Stream]):
    """`config` is the checkpoint's `token2wav_config`, and `weights` lack that part's prefix."""

    @torch.inference_mode()
    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        *,
        device: torch.device | str,
        dtype: torch.dtype,
        solver: SolverName = "rk4",
        steps: int = 9,
        max_batch: int = 8,
    ) -> None:
        _check_units(config)
        super().__init__(device, max_batch)
        with side_stream(self._cuda_stream):
            tensors = LayerWeights(weights, self._device, "code2wav")
            self._dit = DiT(
                config["dit_config"], tensors, "code2wav_dit_model", Solver(solver, steps), dtype
            )
            vocoder = Vocoder(config["bigvgan_config"], tensors, "code2wav_bigvgan_model")
            tensors.check_all_used()
            self._start = Progress(
                past=torch.zeros(self._dit.past_shape, dtype=dtype, device=device),
                mel=torch.zeros(0, MELS, device=device),
            )
        self._solve = Graphed(self._dit.solve)
        self._vocode = Graphed(lambda mel: (vocoder(mel),))
        self._cond_size: int = config["dit_config"]["enc_emb_dim"]
        self.codebook_size = self._dit.codebook_size

    @torch.inference_mode()
    def voice(self, cond: Tensor, ref_mel: Tensor) -> Voice:
        """From a speaker's `cond`, (1, 192), and `ref_mel`, (1, frames, 80)."""
        if (
            cond.shape != (1, self._cond_size)
            or ref_mel.ndim != 3
            or ref_mel.shape[::2] != (1, MELS)
        ):
            raise ValueError(
                f"A voice needs a cond of shape (1, {self._cond_size}) and a ref_mel of shape "
                f"(1, frames, {MELS}), not {tuple(cond.shape)} and {tuple(ref_mel.shape)}."
            )
        with side_stream(self._cuda_stream):
            cond, ref_mel = (x.to(self._device, torch.float32) for x in (cond, ref_mel))
            return Voice(self._dit.embed_voice(cond, ref_mel))

    def open(self, voice: Voice, seed: int) -> Stream:
        return Stream(voice, seed, self.codebook_size, self._start)

    def warm_up(self) -> None:
        voice = self.voice(torch.zeros(1, self._cond_size), torch.zeros(1, BLOCK_FRAMES, MELS))
        if self._cuda_stream is not None:
            self._capture_graphs(voice)
        stream = self.open(voice, seed=0)
        stream.feed([0] * 2 * BLOCK_CODES)
        self.step([stream])

    def _make(self, streams: Sequence[Stream]) -> dict[Stream, tuple[Tensor, Progress]]:
        batch = {stream: stream.next_chunk() for stream in streams}
        windows, pasts = self._solve(*self._solver_inputs(batch))
        # Copies: a view would be overwritten by the next replay, or keep the whole batch alive.
        kept = [past.clone() for past in pasts]
        mels, heard = [], []
        for (stream, chunk), window in zip(batch.items(), windows, strict=True):
            mel = torch.cat([stream.progress.mel, window[: chunk.known_frames - chunk.first_frame]])
            # Counting back from the newest frame gives the last chunk a usual shape with no
            # padding, which the vocoder would hear.
            heard.append(mel[-chunk.shape.vocoder_frames :])
            provisional = chunk.known_frames - chunk.settled_frames
            mels.append(mel[: len(mel) - provisional][-KEPT_MEL_FRAMES:])
        waves = self._vocode(torch.stack(heard))[0].cpu()  # the step's only wait for the device

        made = {}
        for (stream, chunk), wave, mel, past in zip(batch.items(), waves, mels, kept, strict=True):
            sound, overhang = _cut(wave, chunk, stream.progress)
            progress = Progress(
                past=past,
                mel=mel,
                overhang=overhang,
                chunks=stream.progress.chunks + 1,
                settled_frames=chunk.settled_frames,
                spoken_frames=chunk.spoken_frames,
            )
            made[stream] = sound, progress
        return made

    def _solver_inputs(self, batch: Mapping[Stream, Chunk]) -> list[Tensor]:
        noises = [
            noise(
                stream.seed, len(chunk.codes) * FRAMES_PER_CODE, chunk.first_frame // BLOCK_FRAMES
            )
            for stream, chunk in batch.items()
        ]
        from_host = [
            torch.tensor([chunk.codes for chunk in batch.values()]),
            torch.stack(noises),
            torch.tensor([[chunk.first_frame, chunk.known_frames] for chunk in batch.values()]),
        ]
        return [
            *(tensor.to(self._device, non_blocking=True) for tensor in from_host),
            torch.stack([stream.voice.embedding for stream in batch]),
            torch.stack([stream.progress.past for stream in batch]),  # a copy, for the DiT to write
        ]

    @torch.inference_mode()
    def _capture_graphs(self, voice: Voice) -> None:
        with side_stream(self._cuda_stream):
            for rows in batch_sizes(self._max_batch):
                for shape in reversed(SHAPES):
                    frames = shape.window_blocks * BLOCK_FRAMES
                    chunk = Chunk(shape, [0] * (frames // FRAMES_PER_CODE), 0, frames, 0, 0)
                    batch = {self.open(voice, seed): chunk for seed in range(rows)}
                    self._solve.capture(*self._solver_inputs(batch))
                    mel = torch.zeros(rows, shape.vocoder_frames, MELS, device=self._device)
                    self._vocode.capture(mel)


def _cut(wave: Tensor, chunk: Chunk, before: Progress) -> tuple[Tensor, Tensor]:
    """The chunk's own samples out of all that the vocoder made, and the few that follow them."""
    first_frame = chunk.known_frames - chunk.shape.vocoder_frames
    start = (before.spoken_frames - first_frame) * SAMPLES_PER_FRAME
    end = (chunk.spoken_frames - first_frame) * SAMPLES_PER_FRAME
    sound = wave[start:end].clone()
    # Sound made with provisional context does not quite meet what follows it, and could click.
    fade = len(before.overhang)
    sound[:fade].lerp_(before.overhang, torch.linspace(1, 0, fade))
    return sound, wave[end : end + CROSSFADE_SAMPLES].clone()


def _check_units(config: Mapping[str, Any]) -> None:
    dit, vocoder = config["dit_config"], config["bigvgan_config"]
    for name, found, expected in [
        ("block_size", dit["block_size"], BLOCK_FRAMES),
        ("repeats", dit["repeats"], FRAMES_PER_CODE),
        ("product of upsample_rates", math.prod(vocoder["upsample_rates"]), SAMPLES_PER_FRAME),
    ]:
        if found != expected:
            raise ValueError(f"code2wav needs a {name} of {expected}, but this model's is {found}.")
