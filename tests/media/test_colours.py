import av
import numpy as np
import pytest

from omni_demo.errors import InputError
from omni_demo.media.pixels import CONSTANT_LUMINANCE, UNSUPPORTED, YCGCO
from tests.media.make import UPRIGHT, Recording, card, corners, read

COLOUR = np.array([0.8, 0.25, 0.6])


def ycgco(red, green, blue):
    return green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2


def constant_luminance(red, green, blue):
    light = ((np.array([red, green, blue]) + 0.099) / 1.099) ** (1 / 0.45)
    luma = 1.099 * (light @ [0.2627, 0.678, 0.0593]) ** 0.45 - 0.099
    return luma, (blue - luma) / 1.5816, (red - luma) / 0.9936  # both are above luma in COLOUR


def shown(path, planes, space, is_full_range):
    """The colour that is read back from a lossless video of these planes."""
    scales, black = ((255, 255, 255), 0) if is_full_range else ((219, 224, 224), 16)
    levels = np.rint(np.multiply(planes, scales) + np.array([black, 128, 128])).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(np.tile(levels[:, None, None], (1, 32, 32)), "yuv444p")
    with av.open(str(path), "w", "mp4") as container:
        stream = container.add_stream(
            "libx264", 10, {"qp": "0"}, width=32, height=32, pix_fmt="yuv444p"
        )
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = space, 1 + is_full_range
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return read(path, frame_pixels=256).frames[-1][8, 8]


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("space", "encode"), [(YCGCO, ycgco), (CONSTANT_LUMINANCE, constant_luminance)]
)
def test_a_space_that_the_scaler_refuses_gives_its_colours(tmp_path, space, encode, is_full_range):
    right, as_bt2020 = (
        shown(tmp_path / "a", encode(*COLOUR), s, is_full_range) for s in (space, 9)
    )
    assert right == pytest.approx(255 * COLOUR, abs=4)
    assert as_bt2020 != pytest.approx(255 * COLOUR, abs=4)


@pytest.mark.parametrize("space", [space for space in range(1, 18) if space != YCGCO])
def test_every_colour_space_is_read_or_named(tmp_path, space):
    with Recording(path := tmp_path / "a", "matroska") as recording:
        recording.video([card()] * 2, "ffv1").codec_context.colorspace = space
    if space in UNSUPPORTED:
        with pytest.raises(
            InputError, match=f"^a: its colours are stored as {UNSUPPORTED[space]},"
        ):
            read(path)
    else:
        assert corners(read(path).frames[0]) == UPRIGHT
