"""A video that comes as a list of pictures."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageOps

from omni_demo.media.forms import Clip, Picture
from omni_demo.media.limits import Budget
from omni_demo.media.sampling import fitted, sample_times, shrunk


def clip_of(
    picture: Callable[[int], Picture], count: int, frames_per_second: float, budget: Budget
) -> Clip:
    """Somebody chose these frames, so all are shown if they fit. Only those are decoded."""
    budget = budget.model_copy(update={"frames_per_second": frames_per_second})
    seconds = count / frames_per_second
    taken = min(len(sample_times(seconds, budget)), max(count, 2))
    shares = [(span + 0.5) / taken for span in range(taken)]

    @cache
    def frame(number: int) -> tuple[tuple[int, int], Image.Image]:
        whole = picture(number)
        image = Image.fromarray(whole.pixels)
        return (whole.width, whole.height), image.resize(shrunk(image.size, budget.frame_pixels))

    sizes, images = zip(*(frame(int(share * count)) for share in shares), strict=True)
    largest = max((image.size for image in images), key=math.prod)
    frames = tuple(np.asarray(ImageOps.pad(image, largest)) for image in images)
    times = tuple(share * seconds for share in shares)
    return fitted(Clip("", frames, times, seconds, *max(sizes, key=math.prod)), budget)
