"""Where a picture, sound or video lies in the prompt: its tokens and their M-RoPE positions.

Each token has a time, a height and a width position. Text and sound use one value for all three.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

MELS_PER_SECOND = 100
MERGE = 2  # a token covers MERGE by MERGE patches


@dataclass(frozen=True)
class Markers:
    """The ids of the tokens that stand for media, and of those around them."""

    image: int
    video: int
    audio: int
    vision_bos: int
    vision_eos: int
    audio_bos: int
    audio_eos: int


@dataclass(frozen=True)
class Shape(ABC):
    """All that the layout needs to know of one item. Each model's subclass has its own rules."""

    PATCH_PIXELS: ClassVar[int]
    POSITIONS_PER_SECOND: ClassVar[int]  # also the number of sound tokens in a second
    WINDOW_SECONDS: ClassVar[int]  # the sound encoder attends within windows of this length
    SHORTEST_CUT_MELS: ClassVar[int]  # a shorter end of a sound would be encoded otherwise alone
    LONGEST_SECONDS: ClassVar[int]  # of the sounds that the model was trained on
    PADS_SOUND: ClassVar[bool]  # whether the stock processor has silence follow a sound
    MARKER_STEP: ClassVar[int]  # between the positions of a sounding video's two opening markers

    grid: tuple[int, int, int] = (0, 0, 0)  # patches in time, height and width
    mel_frames: int = 0
    seconds_per_grid: float | None = None  # set for a video

    @property
    def tokens_per_grid(self) -> int:
        return self.grid[1] * self.grid[2] // MERGE**2

    @property
    @abstractmethod
    def sound_tokens(self) -> int: ...

    def grid_times(self) -> np.ndarray:
        """(grid steps,) The time position of each."""
        # In float32, so that a time on the edge between two positions falls as it did in training.
        seconds = np.arange(self.grid[0], dtype=np.float32) * np.float32(self.seconds_per_grid or 0)
        return seconds * self.POSITIONS_PER_SECOND

    def picture_times(self) -> np.ndarray:
        """(picture tokens,) In float64, by which the stock processor orders them."""
        steps = np.repeat(np.arange(self.grid[0]), self.tokens_per_grid)
        return steps * (self.seconds_per_grid or 0) * self.POSITIONS_PER_SECOND

    @abstractmethod
    def interleave(self) -> np.ndarray:
        """For each token, whether it is sound."""


@dataclass(frozen=True, eq=False)
class Layout:
    tokens: np.ndarray  # (tokens,), with the opening and closing markers
    positions: np.ndarray  # (3, tokens), from 0
    opening: int  # how many markers come first; as many come last
    is_sound: np.ndarray  # (tokens between the markers,)


@dataclass(frozen=True)
class Cut:
    """A run of an item's tokens that can be encoded alone."""

    tokens: slice  # among those between the markers
    grids: slice
    mels: slice


def lay_out(shape: Shape, markers: Markers) -> Layout:
    seen = _grid_positions(shape)
    heard = np.tile(np.arange(shape.sound_tokens), (3, 1))
    is_sound = shape.interleave()
    inner = np.empty((3, len(is_sound)), seen.dtype)
    inner[:, ~is_sound], inner[:, is_sound] = seen, heard

    opening = [markers.vision_bos] * bool(seen.size) + [markers.audio_bos] * bool(heard.size)
    closing = [markers.audio_eos] * bool(heard.size) + [markers.vision_eos] * bool(seen.size)
    picture = markers.image if shape.seconds_per_grid is None else markers.video
    # The closing markers follow the last run of pictures or of sound, even if the other is longer.
    last_run = inner[:, is_sound == is_sound[-1]]
    around = np.tile(shape.MARKER_STEP * np.arange(len(opening)), (3, 1))
    first = around.max() + 1
    return Layout(
        tokens=np.concatenate([opening, np.where(is_sound, markers.audio, picture), closing]),
        positions=np.hstack([around, first + inner, first + last_run.max() + 1 + around]),
        opening=len(opening),
        is_sound=is_sound,
    )


def cut(shape: Shape, is_sound: np.ndarray, max_tokens: int) -> list[Cut]:
    """Split an item into runs of at most `max_tokens`, or as little more as its grid allows.

    The encoders attend within one grid step and within one window of sound, so cutting at those
    borders changes no embedding. It bounds the encoders' work in one step of the thinker.
    """
    heard = np.concatenate([[0], np.cumsum(is_sound)])  # sound tokens before each place
    seen = np.arange(len(heard)) - heard
    per_grid = max(1, shape.tokens_per_grid)
    sound_over = heard == shape.sound_tokens
    mels = heard * MELS_PER_SECOND // shape.POSITIONS_PER_SECOND
    mels[sound_over] = shape.mel_frames
    at_window = heard % (shape.WINDOW_SECONDS * shape.POSITIONS_PER_SECOND) == 0
    at_window &= (heard == 0) | (shape.mel_frames - mels >= shape.SHORTEST_CUT_MELS)
    borders = np.flatnonzero((seen % per_grid == 0) & (at_window | sound_over))

    cuts, start = [], 0
    while start < len(is_sound):
        ahead = borders[borders > start]
        end = int(ahead[ahead <= start + max_tokens].max(initial=ahead[0]))
        grids = slice(int(seen[start]) // per_grid, int(seen[end]) // per_grid)
        cuts.append(Cut(slice(start, end), grids, slice(int(mels[start]), int(mels[end]))))
        start = end
    return cuts


def _grid_positions(shape: Shape) -> np.ndarray:
    (_, height, width), times = shape.grid, shape.grid_times()
    axes = np.meshgrid(times, np.arange(height // MERGE), np.arange(width // MERGE), indexing="ij")
    return np.stack(axes).reshape(3, -1)
