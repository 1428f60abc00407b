"""A decoded image or video frame, of any mode and size, becomes small 8-bit RGB."""

import errno
import math
from collections.abc import Iterator
from functools import partial

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media.forms import Pixels
from omni_demo.media.hdr import HDR_TRANSFERS, tone_mapped
from omni_demo.media.sampling import Size, shrunk

STRIP_PIXELS = 1_000_000
WHITE, BLACK, GREY = 255, 0, 128
LEAST_CONTRAST = 64  # levels of grey, between ink and what is behind it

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


def to_rgb(image: Image.Image, size: Size) -> Image.Image:
    """Works strip by strip, so that a huge picture is never in memory twice."""
    # Averaging whole blocks is quick. It stops at twice the size, and Lanczos does the rest.
    factor = max(1, min(image.width // size[0], image.height // size[1]) // 2)
    width, height = image.width / factor, image.height / factor
    reduced = Image.new("RGB", (math.ceil(width), math.ceil(height)))
    levels = _deep_grey_levels(image)
    backdrop = WHITE if levels else _backdrop(image)
    for top, strip in _strips(image, factor):
        if levels:
            strip = _to_8_bits(strip, *levels)
        reduced.paste(_over(backdrop, strip).reduce(factor), (0, top // factor))
    return reduced.resize(size, Image.Resampling.LANCZOS, box=(0, 0, width, height))


def _strips(image: Image.Image, row_multiple: int = 1) -> Iterator[tuple[int, Image.Image]]:
    rows = row_multiple * max(1, STRIP_PIXELS // (image.width * row_multiple))
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _deep_grey_levels(image: Image.Image) -> tuple[float, float] | None:
    """Black and white, for the modes that Pillow would clip at 255 and not scale."""
    if image.mode.startswith("I;16"):
        return 0, 65535
    if image.mode in ("I", "F"):  # these have no fixed range
        black, white = 0.0, 1.0
        for _, strip in _strips(image):
            values = np.nan_to_num(np.asarray(strip), posinf=0, neginf=0)
            black, white = min(black, float(values.min())), max(white, float(values.max()))
        return black, white
    return None


def _to_8_bits(image: Image.Image, black: float, white: float) -> Image.Image:
    values = np.asarray(image)
    grey = np.interp(np.nan_to_num(values), (black, white), (0, 255))
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.round().astype(np.uint8))


def _backdrop(image: Image.Image) -> int:
    """The grey to put behind what is transparent: white, unless the ink would vanish on it."""
    if not image.has_transparency_data:
        return WHITE
    sample = image.resize(shrunk(image.size, STRIP_PIXELS), Image.Resampling.NEAREST)
    grey, alpha = map(np.asarray, sample.convert("RGBA").convert("LA").split())
    is_ink = alpha > alpha.max() // 2
    around = np.pad(is_ink, 1, mode="edge")
    is_inside = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    outline = grey[is_ink & ~is_inside]

    def lost(ink: np.ndarray, backdrop: int) -> float:
        return float(np.mean(np.abs(ink.astype(np.int16) - backdrop) < LEAST_CONTRAST))

    if not outline.size or lost(outline, WHITE) < 0.02:
        return WHITE
    # The inside counts too: dark letters may have a pale fringe.
    return min((WHITE, BLACK, GREY), key=lambda b: lost(outline, b) + lost(grey[is_ink], b))


def _over(backdrop: int, image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (backdrop, backdrop, backdrop))
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")


def frame_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame, size: Size) -> Pixels:
    if frame.color_trc in HDR_TRANSFERS:
        deep = _scaled(reformatter, frame, size, "rgba64le")
        return tone_mapped(deep[..., :3], frame.color_trc, frame.color_primaries)
    return np.asarray(to_rgb(Image.fromarray(_scaled(reformatter, frame, size, "rgba")), size))


def _scaled(
    reformatter: VideoReformatter, frame: av.VideoFrame, size: Size, rgba_format: str
) -> np.ndarray:
    """(height, width, 4), also in the colour spaces that FFmpeg's scaler refuses."""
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
