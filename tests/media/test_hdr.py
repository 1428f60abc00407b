"""Known light is encoded by ITU-R BT.2100, and must come back as the sRGB that shows it."""

import av
import numpy as np
import pytest
from PIL import Image

from omni_demo.media.hdr import HLG, PQ, tone_mapped
from tests.media.make import read
from tests.shared import SHARED, needs_shared

BT709, BT2020 = 1, 9
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
LUMINANCE = np.array([0.2627, 0.678, 0.0593])
SRGB_COLOURS = [(255, 0, 0), (255, 255, 255), (128, 128, 128), (224, 172, 140), (40, 90, 200)]


def signal_of(nits, transfer):
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    scene = nits / 1000 * (nits @ LUMINANCE / 1000)[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def encoded(colour, transfer):
    level = np.divide(colour, 255)
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return signal_of(203 * TO_BT2020 @ light, transfer)


def write_video(path, rgb, transfer, container="matroska", codec="ffv1"):
    luma = rgb @ LUMINANCE
    planes = 64 + 876 * luma, *(512 + 896 * (rgb[[2, 0]] - luma) / [1.8814, 1.4746])
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, level in zip(frame.planes, planes, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(level), np.uint16))
    with av.open(str(path), "w", container) as file:
        stream = file.add_stream(codec, 10, width=64, height=64, pix_fmt="yuv420p10le")
        for tagged in (stream.codec_context, frame):
            tagged.color_trc, tagged.color_primaries, tagged.colorspace = transfer, BT2020, BT2020
            tagged.color_range = 1
        file.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize("colour", SRGB_COLOURS, ids=str)
@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_video_gives_the_colour_that_a_screen_shows(tmp_path, transfer, colour):
    for tag in (transfer, BT709):
        write_video(tmp_path / str(tag), encoded(colour, transfer), tag)
    mapped, unmapped = (
        read(tmp_path / str(tag)).frames[0][32, 32].tolist() for tag in (transfer, BT709)
    )
    assert mapped == pytest.approx(colour, abs=5)
    assert unmapped != pytest.approx(colour, abs=5)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_an_hdr_photo_gives_the_colour_that_a_screen_shows(tmp_path, transfer):
    rgb = encoded(colour := (224, 172, 140), transfer)
    write_video(tmp_path / "a.avif", rgb, transfer, "avif", "libsvtav1")
    Image.new("RGB", (64, 64), tuple(round(255 * level) for level in rgb)).save(
        tmp_path / "a.heic", quality=95, transfer_characteristics=transfer, color_primaries=BT2020
    )
    for name in ("a.avif", "a.heic"):
        assert read(tmp_path / name).pixels[32, 32].tolist() == pytest.approx(colour, abs=8)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_highlights_stay_apart_and_leave_the_middle_tones_alone(transfer):
    nits = np.array([20, 100, 203, 400, 1000.0])[None, :, None].repeat(3, axis=2)
    rgb = np.rint(65535 * signal_of(nits, transfer)).astype(np.uint16)
    levels = tone_mapped(rgb, transfer, BT2020)[0, :, 1].astype(int)
    assert levels[[0, 1, -1]] == pytest.approx([88, 186, 255], abs=1)
    assert np.diff(levels).min() > 8


@needs_shared
@pytest.mark.parametrize("name", ["red-pq.mp4", "red-hlg.mp4"])
def test_reported_red_videos_are_red(name):
    pixel = read(SHARED / "reports" / name).frames[0][50, 50]
    assert pixel.tolist() == pytest.approx((255, 0, 0), abs=5)
