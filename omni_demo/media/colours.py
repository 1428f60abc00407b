"""A video frame as RGB, also in the colour spaces that FFmpeg's scaler refuses."""

import errno
from functools import partial

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media.forms import Pixels
from omni_demo.media.hdr import HDR_TRANSFERS, tone_mapped
from omni_demo.media.pixels import to_rgb
from omni_demo.media.sampling import Size

# Colour spaces go by their numbers in ITU-T H.273.
RESERVED = 3  # written by mistake, where nothing was meant
YCGCO = 8
CONSTANT_LUMINANCE = 10
UNSUPPORTED = {
    11: "YDzDx",
    12: "chromaticity-derived YCbCr",
    13: "chromaticity-derived constant-luminance YCbCr",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}


def frame_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame, size: Size) -> Pixels:
    if frame.color_trc in HDR_TRANSFERS:
        deep = _scaled(reformatter, frame, size, "rgba64le")
        return tone_mapped(deep[..., :3], frame.color_trc, frame.color_primaries)
    return np.asarray(to_rgb(Image.fromarray(_scaled(reformatter, frame, size, "rgba")), size))


def _scaled(
    reformatter: VideoReformatter, frame: av.VideoFrame, size: Size, rgba_format: str
) -> np.ndarray:
    """(height, width, 4)."""
    space, usual = frame.colorspace, Colorspace.ITU709
    scaled = partial(reformatter.reformat, frame, *size, interpolation="BICUBIC", threads=1)
    try:
        return scaled(rgba_format).to_ndarray()
    except av.FFmpegError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        if space not in (RESERVED, YCGCO, CONSTANT_LUMINANCE):
            form = UNSUPPORTED.get(space, frame.format.name)
            raise InputError(
                f"its colours are stored as {form}, which is not supported."
            ) from error
    if space == RESERVED:
        return scaled(rgba_format, src_colorspace=usual).to_ndarray()
    # With the same space named on both sides, the scaler resizes the planes and mixes none.
    planes = scaled("yuva444p16le", usual, usual, dst_color_range=ColorRange.JPEG).to_ndarray()
    luma, first, second, alpha = np.moveaxis(planes / np.float32(65535), -1, 0)
    rgb = (_ycgco if space == YCGCO else _constant_luminance)(luma, first - 0.5, second - 0.5)
    return np.rint(255 * np.dstack([*rgb, alpha]).clip(0, 1)).astype(np.uint8)


def _ycgco(luma: np.ndarray, green: np.ndarray, orange: np.ndarray) -> list[np.ndarray]:
    return [luma - green + orange, luma + green, luma - green - orange]


def _constant_luminance(luma: np.ndarray, cb: np.ndarray, cr: np.ndarray) -> list[np.ndarray]:
    """The figures are those of ITU-R BT.2020, table 4."""
    blue = luma + cb * np.where(cb <= 0, 1.9404, 1.5816)
    red = luma + cr * np.where(cr <= 0, 1.7184, 0.9936)
    green = ((_light(luma) - 0.2627 * _light(red) - 0.0593 * _light(blue)) / 0.678).clip(0)
    return [red, np.where(green < 0.018, 4.5 * green, 1.099 * green**0.45 - 0.099), blue]


def _light(signal: np.ndarray) -> np.ndarray:
    return np.where(signal < 0.081, signal / 4.5, ((signal.clip(0) + 0.099) / 1.099) ** (1 / 0.45))
