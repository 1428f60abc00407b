import bisect
import math
import random
import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from omni_demo.media import Clip, Limits, Reader
from omni_demo.media.sampling import fitted, on_key_frames, on_screen, sample_times, shrunk
from omni_demo.profiles import load_profile
from tests.media.make import BUDGET, Recording, card, colour
from tests.shared import SHARED, needs_shared

CASES = 2000
SELECTIVE = load_profile("cpu").media
GREY = np.full((256, 256, 3), 128, np.uint8)


def log_uniform(generator, low, high):
    return math.exp(generator.uniform(math.log(low), math.log(high)))


def test_times_cover_the_whole_video_evenly_within_the_budget():
    generator = random.Random(0)
    for _ in range(CASES):
        seconds, rate = log_uniform(generator, 0.01, 10_800), log_uniform(generator, 0.1, 30)
        most = round(log_uniform(generator, 1, 500))
        budget = BUDGET.model_copy(update={"video_tokens": most, "frames_per_second": rate})

        times = sample_times(seconds, budget)

        wanted = max(2, round(seconds * rate))
        assert len(times) == min(most, wanted)
        span = seconds / len(times)
        assert np.allclose(np.diff([-span / 2, *times, seconds + span / 2]), span)
        clip = fitted(Clip("", (GREY,) * len(times), times, seconds, 9, 9), budget)
        assert (clip.times, bool(clip.notices)) == (times, len(times) < wanted)


def test_shrinking_fills_the_budget_keeps_the_shape_and_never_enlarges():
    generator = random.Random(1)
    for _ in range(CASES):
        size = tuple(round(log_uniform(generator, 1, 60_000)) for _ in range(2))
        budget = round(log_uniform(generator, 1, 4_000_000))

        width, height = shrunk(size, budget)

        assert 1 <= width <= size[0]
        assert 1 <= height <= size[1]
        assert width * height <= budget
        if math.prod(size) <= budget:
            assert (width, height) == size
        elif min(width, height) > 1:
            assert (width + 1) * (height + 1) > budget
            assert width / (height + 1) <= size[0] / size[1] <= (width + 1) / height


@pytest.mark.parametrize("seed", range(5))
def test_the_frame_on_screen_is_the_last_one_to_have_started(seed):
    generator = random.Random(seed)
    for _ in range(CASES // 5):
        starts = sorted(generator.sample(range(100), generator.randint(1, 30)))
        times = sorted(generator.choices(range(110), k=generator.randint(1, 30)))
        expected = [starts[max(0, bisect.bisect(starts, time) - 1)] for time in times]
        assert list(on_screen(starts, float, times)) == expected


@pytest.mark.parametrize("start", [0, 3, 8, 13, 18])
def test_a_brief_scene_is_among_the_few_frames_that_the_cpu_default_sees(tmp_path, start):
    images = [card().rotate(tick / 4) for tick in range(100)]  # no two frames are alike
    images[5 * start : 5 * start + 10] = [card(names=["white"] * 4)] * 10
    with Recording(tmp_path / "a.mp4") as recording:
        recording.video(images, rate=5)

    clip = Reader(SELECTIVE, Limits()).read(tmp_path / "a.mp4")

    is_seen = [colour(frame[16, 24]) == "white" for frame in clip.frames]
    assert is_seen == [start <= time < start + 2 for time in clip.times]
    assert sum(is_seen) == 1
    assert re.fullmatch(
        r"a.mp4: 3[012] frames were taken from its whole 20 s, about one every 0.6\d+ s. "
        r"The model sees the 4 that differ most.",
        *clip.notices,
    )


def test_candidates_move_to_key_frames_that_are_near():
    times = sample_times(20, SELECTIVE)
    assert on_key_frames(times, np.arange(20.0)) == [*range(20), times[-1]]
    assert on_key_frames(times, np.array([10.0])) == [*times[:15], 10, *times[17:]]


def selected(*frames):
    return fitted(Clip("", frames, tuple(range(len(frames))), len(frames), 9, 9), SELECTIVE)


def test_a_noisy_copy_of_a_frame_is_dropped_but_a_small_change_is_kept():
    noisy = GREY + np.random.default_rng(0).integers(0, 8, GREY.shape, np.uint8)
    marked = GREY.copy()
    marked[100:108, 200:204] = 0
    assert selected(noisy, GREY, marked).times == (1, 2)
    assert selected(noisy, GREY, noisy).notices[0].endswith("look alike, so the model sees one.")


def test_the_return_to_a_scene_is_kept_where_there_is_room():
    def levels(*scenes):
        clip = selected(*(np.full_like(GREY, level) for level in scenes for _ in range(3)))
        return [frame[0, 0, 0] for frame in clip.frames]

    assert levels(0, 255, 0) == [0, 255, 0]
    assert sorted(levels(0, 255, 0, 255, 0, 100, 120)) == [0, 100, 120, 255]


@needs_shared
def test_a_released_cascade_profile_sees_the_brief_cat():
    profile = load_profile(str(SHARED / "released/cascade.yaml"))
    clip = Reader(profile.media, profile.limits).read(SHARED / "reports/brief-cat.mp4")
    cat = ImageOps.fit(Image.open(SHARED / "samples/photos/cat.png").convert("RGB"), (320, 240))
    assert min(np.abs(frame - np.asarray(cat, int)).mean() for frame in clip.frames) < 10
