"""Which moments of a video a model is shown, and at what size it is shown any picture."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from PIL import Image

from omni_demo.media.forms import Clip, Picture, Pixels
from omni_demo.media.limits import Budget, SelectiveBudget, duration

CANDIDATES_PER_SECOND = 2  # at most, so that a short clip stays quick to read
KEY_FRAME_SECONDS = 1.1  # phones write one about every second
SHORT_SECONDS = 4  # so short a clip has too few key frames, and is quick to decode anyway
GRID = 64  # cells a side: averaging over a cell removes noise, and keeps a changed word
VISIBLE_LEVELS = 10  # of 255, in any one cell
SCREEN_ASPECT = 2.25  # a tall phone's. A longer picture is several screens
MOST_SCREENS = 6  # of one file, each with a picture's budget: Omni's context holds that with ease
TILE_OVERLAP = 0.05  # so that a line of text at a seam is whole in one tile

Size = tuple[int, int]  # (width, height)
Frame = TypeVar("Frame")


def shrunk(size: Size, max_pixels: int) -> Size:
    """The largest size of the same shape within `max_pixels`. Nothing is enlarged."""
    scale = min(1.0, math.sqrt(max_pixels / math.prod(size)))
    width, height = (min(max(1, int(side * scale)), max_pixels) for side in size)
    return width, height


def screens(size: Size) -> float:
    return max(1, max(size) / min(size) / SCREEN_ASPECT)


def legible_size(size: Size, budget: Budget) -> Size:
    """The size of a picture's `detail`, or of its `tiles` together."""
    if isinstance(budget, SelectiveBudget):
        most = max(budget.picture_pixels, budget.ocr_pixels)
        return shrunk(size, round(most * min(screens(size), MOST_SCREENS)))
    count = min(round(screens(size)), MOST_SCREENS)
    return shrunk(size, round(budget.picture_pixels * (count - (count - 1) * TILE_OVERLAP)))


def as_picture(legible: Pixels, size: Size, budget: Budget) -> Picture:
    """From upright pixels of `legible_size`. `size` is the picture's own."""
    height, width, _ = legible.shape
    if width * height <= budget.picture_pixels:
        return Picture("", legible, *size)
    small_size = shrunk(size, budget.picture_pixels)
    small = np.asarray(Image.fromarray(legible).resize(small_size, Image.Resampling.LANCZOS))
    if isinstance(budget, SelectiveBudget):
        return Picture("", small, *size, detail=legible)
    length, span = max(width, height), max(1, budget.picture_pixels // min(width, height))
    count = min(1 + math.ceil((length - span) / (span * (1 - TILE_OVERLAP))), MOST_SCREENS)
    parts = (
        slice(start, start + span) for start in np.linspace(0, length - span, count, dtype=int)
    )
    tiles = (legible[part] if height > width else legible[:, part].copy() for part in parts)
    return Picture("", small, *size, tiles=tuple(Picture("", t, *t.shape[1::-1]) for t in tiles))


def sample_times(seconds: float, budget: Budget) -> tuple[float, ...]:
    """The middles of equal spans that cover the whole video."""
    count = min(budget.max_frames, _frames_at_full_rate(seconds, budget))
    if isinstance(budget, SelectiveBudget):
        count = max(count, min(budget.candidate_frames, round(seconds * CANDIDATES_PER_SECOND)))
    return tuple((span + 0.5) * seconds / count for span in range(count))


def on_key_frames(times: Sequence[float], keys: np.ndarray) -> list[float]:
    """Candidates need only be about evenly spaced, and a key frame decodes with no others."""
    if not len(keys) or times[-1] - times[0] < SHORT_SECONDS:
        return list(times)
    reach = max(times[1] - times[0], KEY_FRAME_SECONDS) / 2
    nearest = (float(keys[np.abs(keys - time).argmin()]) for time in times)
    pairs = zip(times, nearest, strict=True)
    return sorted({key if abs(key - time) <= reach else time for time, key in pairs})


def fitted(clip: Clip, budget: Budget) -> Clip:
    """Of the frames at `sample_times`, those that the model is shown. A notice says if few."""
    count, wanted = len(clip.frames), _frames_at_full_rate(clip.seconds, budget)
    kept = list(range(count))
    if isinstance(budget, SelectiveBudget):
        kept = _most_different(clip.frames, min(budget.max_frames, wanted))
    notices = clip.notices
    if len(kept) < wanted:
        notices += (_sampling_notice(clip.seconds, count, len(kept), budget),)
    frames, times = zip(*((clip.frames[index], clip.times[index]) for index in kept), strict=True)
    return replace(clip, frames=frames, times=times, notices=notices)


def _sampling_notice(seconds: float, count: int, kept: int, budget: Budget) -> str:
    if budget.max_frames == 1:
        return f"the model sees one frame, from the middle of its {duration(seconds)}."
    taken = (
        f"{count} frames were taken from its whole {duration(seconds)}, "
        f"about one every {duration(seconds / count)}"
    )
    if kept == 1:
        return f"{taken}. They look alike, so the model sees one."
    if kept < count:
        return f"{taken}. The model sees the {kept} that differ most."
    return f"to fit the model, {taken}."


def _most_different(frames: Sequence[Pixels], most: int) -> list[int]:
    """Starts in the middle, and keeps adding the frame that is least like any so far."""
    small = [Image.fromarray(each).resize((GRID, GRID), Image.Resampling.BOX) for each in frames]
    cells = np.array(small, np.int16).reshape(len(frames), -1)
    distances = np.zeros((len(frames), len(frames)))  # only the kept frames' rows are filled
    kept = [newest := len(frames) // 2]
    while len(kept) < most:
        changes = np.abs(cells - cells[newest])
        distances[newest] = changes.mean(axis=1) * (changes.max(axis=1) >= VISIBLE_LEVELS)
        novelty = distances[kept].min(axis=0)
        if not novelty.any():  # every scene is in, but the return to one is worth showing too
            for index in range(len(frames)):
                after = bisect.bisect(kept, index)
                novelty[index] = distances[kept[max(0, after - 1) : after + 1], index].min()
        if not novelty.any():
            break
        bisect.insort(kept, newest := int(novelty.argmax()))
    return kept


def on_screen(
    frames: Iterable[Frame], start_of: Callable[[Frame], float], times: Sequence[float]
) -> Iterator[Frame]:
    """The frame that a player shows at each of the rising `times`.

    The first frame also stands for the time before it, and the last for the time after it.
    """
    shown, served = None, 0
    for frame in frames:
        while shown is not None and served < len(times) and times[served] < start_of(frame):
            yield shown
            served += 1
        shown = frame
    if shown is not None:
        yield from [shown] * (len(times) - served)


def _frames_at_full_rate(seconds: float, budget: Budget) -> int:
    return max(2, round(seconds * budget.frames_per_second))  # it takes two to show motion
