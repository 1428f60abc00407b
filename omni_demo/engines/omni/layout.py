"""Where a picture, sound or video lies in the prompt: its tokens and their M-RoPE positions.

Each token has a time, a height and a width position. Text and sound use one value for all three.
"""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

POSITIONS_PER_SECOND = 25  # also the number of sound tokens in a second
CHUNK_POSITIONS = 2 * POSITIONS_PER_SECOND  # pictures and sound alternate every two seconds
MELS_PER_TOKEN = 4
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
class Shape:
    """All that the layout needs to know of one item."""

    grid: tuple[int, int, int] = (0, 0, 0)  # patches in time, height and width
    mel_frames: int = 0
    seconds_per_grid: float | None = None  # set for a video

    @property
    def tokens_per_grid(self) -> int:
        return self.grid[1] * self.grid[2] // MERGE**2

    @property
    def sound_tokens(self) -> int:
        return (self.mel_frames + 1) // MELS_PER_TOKEN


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
    is_sound = _interleave(shape)
    inner = np.empty((3, len(is_sound)), np.int64)
    inner[:, ~is_sound], inner[:, is_sound] = seen, heard

    opening = [markers.vision_bos] * bool(seen.size) + [markers.audio_bos] * bool(heard.size)
    closing = [markers.audio_eos] * bool(heard.size) + [markers.vision_eos] * bool(seen.size)
    picture = markers.image if shape.seconds_per_grid is None else markers.video
    # The closing markers follow the last run of pictures or of sound, even if the other is longer.
    last_run = inner[:, is_sound == is_sound[-1]]
    shared = np.ones((3, len(opening)), np.int64)  # a sounding video's two markers share a position
    return Layout(
        tokens=np.concatenate([opening, np.where(is_sound, markers.audio, picture), closing]),
        positions=np.hstack([shared * 0, inner + 1, shared * (last_run.max() + 2)]),
        opening=len(opening),
        is_sound=is_sound,
    )


def cut(shape: Shape, is_sound: np.ndarray, max_tokens: int) -> list[Cut]:
    """Split an item into runs of at most `max_tokens`, or as little more as its grid allows.

    The encoders attend within one grid step and within two seconds of sound, so cutting at those
    borders changes no embedding. It bounds the encoders' work in one step of the thinker.
    """
    heard = np.concatenate([[0], np.cumsum(is_sound)])  # sound tokens before each place
    seen = np.arange(len(heard)) - heard
    per_grid = max(1, shape.tokens_per_grid)
    sound_over = heard == shape.sound_tokens
    borders = np.flatnonzero((seen % per_grid == 0) & ((heard % CHUNK_POSITIONS == 0) | sound_over))
    mels = np.where(sound_over, shape.mel_frames, heard * MELS_PER_TOKEN)

    cuts, start = [], 0
    while start < len(is_sound):
        ahead = borders[borders > start]
        end = int(ahead[ahead <= start + max_tokens].max(initial=ahead[0]))
        grids = slice(int(seen[start]) // per_grid, int(seen[end]) // per_grid)
        cuts.append(Cut(slice(start, end), grids, slice(int(mels[start]), int(mels[end]))))
        start = end
    return cuts


def _grid_positions(shape: Shape) -> np.ndarray:
    steps, height, width = shape.grid
    # In float32, so that a time on the edge between two positions falls as it did in training.
    seconds = np.arange(steps, dtype=np.float32) * np.float32(shape.seconds_per_grid or 0)
    times = (seconds * POSITIONS_PER_SECOND).astype(np.int64)
    axes = np.meshgrid(times, np.arange(height // MERGE), np.arange(width // MERGE), indexing="ij")
    return np.stack(axes).reshape(3, -1)


def _interleave(shape: Shape) -> np.ndarray:
    """For each token, whether it is sound. In every chunk the pictures come first."""
    steps = np.repeat(np.arange(shape.grid[0]), shape.tokens_per_grid)
    seen = _chunk_sizes(steps * (shape.seconds_per_grid or 0) * POSITIONS_PER_SECOND)
    heard = _chunk_sizes(np.arange(shape.sound_tokens))
    runs = np.array(list(zip_longest(seen, heard, fillvalue=0))).ravel()
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def _chunk_sizes(times: np.ndarray) -> list[int]:
    """No chunk is empty: where frames lie far apart, it takes one token of the next frame."""
    starts = [0]
    while True:
        start = max(int(np.searchsorted(times, len(starts) * CHUNK_POSITIONS)), starts[-1] + 1)
        if start >= len(times):
            return np.diff([*starts, len(times)]).tolist()
        starts.append(start)
