"""One answer's speech in the making: its codes, how far it has got, and where to cut next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_CODES, BLOCK_FRAMES, FRAMES_PER_CODE
from omni_demo.engines.omni.streaming import CodeStream

# Blocks that each chunk settles; the last figure repeats. Small chunks come soon and large ones
# are cheap. The plan is fixed, since cutting elsewhere would change the sound a little.
CHUNK_BLOCKS = (1, 1, 2, 2, 2, 2, 2, 6)
CODE_DEADLINE_S = 0.012  # while the chunks grow, they need a code this often to come in time
VOCODER_CONTEXT_FRAMES = 24  # on each side of the frames whose samples are kept


class Shape(NamedTuple):
    """Chunks of one shape can share a batch and a CUDA graph."""

    window_blocks: int  # what the DiT solves: the chunk, and one block of look-ahead
    vocoder_frames: int  # what the vocoder reads: that window, and earlier frames as context


def chunk_shape(index: int, known_frames: int | None = None) -> Shape:
    """The shape of a stream's nth chunk, once this many frames of its mel are known."""
    blocks = CHUNK_BLOCKS[min(index, len(CHUNK_BLOCKS) - 1)] + 1
    if known_frames is None:
        known_frames = (sum(CHUNK_BLOCKS[:index]) + blocks) * BLOCK_FRAMES
    return Shape(blocks, min(blocks * BLOCK_FRAMES + 2 * VOCODER_CONTEXT_FRAMES, known_frames))


# Every shape that occurs, except in the last chunk of speech too short to fill the vocoder's.
SHAPES = sorted({chunk_shape(index) for index in range(len(CHUNK_BLOCKS))})


@dataclass(frozen=True)
class Voice:
    embedding: Tensor  # (branches, width)


@dataclass(frozen=True)
class Progress:
    """All that a chunk leaves for the next. It is replaced whole, once the chunk is made."""

    past: Tensor  # the DiT's keys and values for the last settled block
    mel: Tensor  # (frames, mels): the last settled frames
    overhang: Tensor = field(default_factory=lambda: torch.empty(0))  # made, but not yet given out
    chunks: int = 0
    settled_frames: int = 0
    spoken_frames: int = 0


@dataclass(frozen=True)
class Chunk:
    """A stream's next piece of work. Frames count from the start of the speech."""

    shape: Shape
    codes: list[int]  # padded to fill the window
    first_frame: int  # the window's
    known_frames: int  # where its codes end
    settled_frames: int  # past here the mel is provisional, and the next chunk solves it again
    spoken_frames: int  # where this chunk's sound ends


class Stream(CodeStream[int, Progress]):
    def __init__(self, voice: Voice, seed: int, codebook_size: int, progress: Progress) -> None:
        super().__init__(codebook_size, progress)
        self.voice = voice
        self.seed = seed

    @property
    def shape(self) -> Shape:
        return self.next_chunk().shape

    @property
    def _window_codes(self) -> int:
        return chunk_shape(self.progress.chunks).window_blocks * BLOCK_CODES

    def next_chunk(self) -> Chunk:
        codes = self._codes[: self._window_codes]
        padding = self._window_codes - len(codes)
        first = self.progress.settled_frames
        known = settled = spoken = first + len(codes) * FRAMES_PER_CODE
        # A full window is never taken for the last, or the sound would depend on when `end` came.
        if not padding:
            settled = spoken = known - BLOCK_FRAMES
            # The opening chunks have nothing to spare, and make do with provisional context.
            if settled - first > VOCODER_CONTEXT_FRAMES:
                spoken -= VOCODER_CONTEXT_FRAMES
        shape = chunk_shape(self.progress.chunks, known)
        return Chunk(shape, codes + [0] * padding, first, known, settled, spoken)

    def advance(self, progress: Progress) -> None:
        settled = progress.settled_frames - self.progress.settled_frames
        del self._codes[: settled // FRAMES_PER_CODE]
        self.progress = progress
