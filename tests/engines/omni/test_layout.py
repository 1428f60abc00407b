import numpy as np
import pytest

from omni_demo.engines.omni.layout import Markers, cut, lay_out
from omni_demo.engines.omni.qwen2_5.layout import Qwen25Shape as Shape

IMAGE, VIDEO, AUDIO, VISION_BOS, VISION_EOS, AUDIO_BOS, AUDIO_EOS = range(7)
MARKERS = Markers(IMAGE, VIDEO, AUDIO, VISION_BOS, VISION_EOS, AUDIO_BOS, AUDIO_EOS)


def between_two_text_tokens(layout):
    after = layout.positions[0, -1] + 3
    return [[0, 1, *(row + 2), after, after + 1] for row in layout.positions]


def test_a_picture_has_the_published_positions():
    layout = lay_out(Shape((1, 4, 4)), MARKERS)
    assert layout.tokens.tolist() == [VISION_BOS, *[IMAGE] * 4, VISION_EOS]
    assert between_two_text_tokens(layout) == [
        [0, 1, 2, 3, 3, 3, 3, 5, 6, 7],
        [0, 1, 2, 3, 3, 4, 4, 5, 6, 7],
        [0, 1, 2, 3, 4, 3, 4, 5, 6, 7],
    ]


def test_a_video_with_sound_has_the_published_positions():
    layout = lay_out(Shape((3, 4, 4), mel_frames=300, seconds_per_grid=1.0), MARKERS)
    inner = [VIDEO] * 8 + [AUDIO] * 50 + [VIDEO] * 4 + [AUDIO] * 25
    assert layout.tokens.tolist() == [VISION_BOS, AUDIO_BOS, *inner, AUDIO_EOS, VISION_EOS]
    first, second, end = range(3, 53), range(53, 78), [78, 78, 79, 80]
    assert between_two_text_tokens(layout) == [
        [0, 1, 2, 2, 3, 3, 3, 3, 28, 28, 28, 28, *first, 53, 53, 53, 53, *second, *end],
        [0, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4, *first, 3, 3, 4, 4, *second, *end],
        [0, 1, 2, 2, 3, 4, 3, 4, 3, 4, 3, 4, *first, 3, 4, 3, 4, *second, *end],
    ]


def test_only_a_video_with_sound_shares_positions_between_markers():
    for shape in (Shape((2, 4, 4), seconds_per_grid=1.0), Shape(mel_frames=100), Shape((1, 2, 2))):
        layout = lay_out(shape, MARKERS)
        assert layout.opening == 1
        assert layout.positions[:, 1].tolist() == [1, 1, 1]


def random_shape(seed):
    random = np.random.default_rng(seed)
    grid = (int(random.integers(1, 40)), *(2 * int(side) for side in random.integers(1, 9, 2)))
    seconds_per_grid = float(random.choice([1, 2, random.uniform(0.05, 12)]))
    mel_frames = max(10, round(100 * grid[0] * seconds_per_grid * random.uniform(0.9, 1)))
    return [
        Shape(grid, mel_frames, seconds_per_grid),
        Shape(grid, 0, seconds_per_grid),
        Shape(mel_frames=mel_frames),
    ][seed % 3]


@pytest.mark.parametrize("seed", range(90))
def test_any_item_keeps_every_token_in_time_order_and_is_cut_without_loss(seed):
    shape = random_shape(seed)
    layout = lay_out(shape, MARKERS)
    is_sound = layout.is_sound
    assert is_sound.sum() == shape.sound_tokens
    assert (~is_sound).sum() == shape.grid[0] * shape.tokens_per_grid
    times = layout.positions[0, layout.opening : -layout.opening]
    assert (np.diff(times[is_sound]) == 1).all()
    assert (np.diff(times[~is_sound]) >= 0).all()

    cuts = cut(shape, is_sound, max_tokens=200)
    for part, total in [
        ("tokens", len(is_sound)),
        ("grids", shape.grid[0]),
        ("mels", shape.mel_frames),
    ]:
        spans = [getattr(run, part) for run in cuts]
        assert [span.start for span in spans] + [total] == [0] + [span.stop for span in spans]
    for run in cuts:
        heard = is_sound[run.tokens]
        grids, mels = run.grids.stop - run.grids.start, run.mels.stop - run.mels.start
        assert (~heard).sum() == grids * shape.tokens_per_grid
        assert heard.sum() == Shape(mel_frames=mels).sound_tokens
        assert len(heard) <= max(
            200, 2 * shape.tokens_per_grid + 25 * (shape.seconds_per_grid or 0) + 100
        )
