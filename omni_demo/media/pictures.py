"""Still pictures and animations, decoded by Pillow."""

import bisect
import io
import itertools
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from omni_demo.errors import InputError
from omni_demo.media.cancelling import stop_if_cancelled
from omni_demo.media.container import open_container
from omni_demo.media.forms import Clip, Picture, Pixels, Plan
from omni_demo.media.hdr import HDR_TRANSFERS, tone_mapped
from omni_demo.media.limits import (
    DAMAGED,
    UNREADABLE,
    Budget,
    Limits,
    check_length,
    check_pixels,
    too_many_pixels,
)
from omni_demo.media.pixels import to_rgb
from omni_demo.media.sampling import Size, as_picture, fitted, legible_size, sample_times, shrunk
from omni_demo.media.truncation import heif_is_cut_short

pillow_heif.register_heif_opener()
# Limits.picture_pixels decides what is too large.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# glibc returns a freed block to the system for certain only above 32 MB. With Pillow's 16 MB,
# each thread would keep the memory of the largest picture that it had decoded.
Image.core.set_block_size(64 * 2**20)

ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
PAGED_FORMATS = ("TIFF", "HEIF")
BUFFERED_FORMATS = ("WEBP", "AVIF", "HEIF", "JPEG2000")
# Listed, because Pillow would also hand a PostScript file to Ghostscript.
FORMATS = ("JPEG", *ANIMATED_FORMATS, *PAGED_FORMATS, "BMP", "ICO", "JPEG2000", "PPM", "PSD", "QOI")

# Pillow has no one exception for broken data.
BROKEN = (
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    RuntimeError,
    LookupError,
    struct.error,
)
JPEG_END = b"\xff\xd9"
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


def plan_picture(file: BinaryIO, budget: Budget, limits: Limits) -> Plan | None:
    """None if it is no picture. Decodes nothing."""
    with _refusing(limits):
        try:
            image = _open(file, limits)
        except UnidentifiedImageError:
            return None
        pixels = math.prod(image.size)
        is_animation = image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)
    decode = partial(decode_picture, is_animation=is_animation, budget=budget, limits=limits)
    # Pillow keeps four bytes a pixel. Some decoders have canvases of their own beside that.
    copies = 4 if is_animation or image.format in BUFFERED_FORMATS else 1
    if is_animation:  # only decoding tells its length
        kept_pixels = budget.max_frames * min(pixels, budget.frame_pixels)
    else:
        small, legible = min(pixels, budget.picture_pixels), legible_size(image.size, budget)
        kept_pixels = small + math.prod(legible) * (math.prod(legible) > small)
    return Plan(decode, decoded_bytes=3 * kept_pixels, working_bytes=4 * copies * pixels)


def decode_picture(
    file: BinaryIO, is_animation: bool, budget: Budget, limits: Limits
) -> Picture | Clip:
    with _refusing(limits):
        return (_decode_animation if is_animation else _decode_still)(file, budget, limits)


@contextmanager
def _refusing(limits: Limits) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise too_many_pixels(limits) from error
    except BROKEN as error:
        raise InputError(UNREADABLE) from error


def _open(file: BinaryIO, limits: Limits) -> ImageFile:
    # Pillow's own guard is process-wide, and by default stricter than our limit.
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.picture_pixels)
    image = Image.open(file, formats=FORMATS)
    check_pixels(math.prod(image.size), limits)
    return image


def _decode_still(file: BinaryIO, budget: Budget, limits: Limits) -> Picture:
    image = _open(file, limits)
    notices = []
    if image.format in PAGED_FORMATS and getattr(image, "is_animated", False):
        notices.append("it holds several pages or pictures, and only the first was used.")
    stored_size = image.size
    size = legible_size(stored_size, budget)
    try:
        _load(image, size)
    except BROKEN:
        notices.append(DAMAGED)
        if image.format in ("JPEG", "MPO"):  # a progressive one shows nothing until it ends
            file.seek(0)
            image = _open(io.BytesIO(file.read() + JPEG_END), limits)
            _load(image, size)
        else:
            image.tile = []  # Pillow then keeps the rows it has, and reads no more
            if not image.getbbox():
                raise
    else:
        if image.format == "HEIF" and heif_is_cut_short(file):
            notices.append(DAMAGED)
    pixels = _upright(image, size)
    transfer, primaries = _colour_tags(file, image)
    if transfer in HDR_TRANSFERS:
        pixels = tone_mapped(pixels, transfer, primaries)
    picture = as_picture(pixels, _upright_size(image, stored_size), budget)
    return replace(picture, notices=tuple(notices))


def _load(image: ImageFile, size: Size) -> None:
    image.draft(None, (2 * size[0], 2 * size[1]))  # a JPEG can skip detail that would be lost
    image.load()


def _colour_tags(file: BinaryIO, image: ImageFile) -> tuple[int, int]:
    """The transfer function and the primaries, or zeros where the picture states none."""
    if image.format == "AVIF":  # Pillow does not hand these on
        with suppress(InputError, IndexError), open_container(file) as container:
            codec = container.streams.video[0].codec_context
            return codec.color_trc, codec.color_primaries
    tags = image.info.get("nclx_profile", {})
    return tags.get("transfer_characteristics", 0), tags.get("color_primaries", 0)


def _decode_animation(file: BinaryIO, budget: Budget, limits: Limits) -> Clip:
    image = _open(file, limits)
    first = int(image.info.get("default_image", False))  # an APNG's poster is not played
    ends: list[float] = []  # the millisecond at which each frame leaves the screen
    notices = []
    try:
        for index in itertools.count(first):
            stop_if_cancelled()
            image.seek(index)
            check_pixels(math.prod(image.size), limits)  # a GIF's canvas can grow
            image.load()
            ends.append(_as_played(image.info.get("duration", 0)) + (ends[-1] if ends else 0))
            check_length(ends[-1] / 1000, limits)
    except BROKEN as error:
        if not ends:
            raise
        if not isinstance(error, EOFError):  # which is how Pillow says "no more frames"
            notices.append(DAMAGED)

    image, seconds = _open(file, limits), ends[-1] / 1000
    stored_size = image.size
    size = shrunk(stored_size, budget.frame_pixels)
    times = sample_times(seconds, budget)
    frames = []
    for time in times:
        for index in range(image.tell(), first + bisect.bisect_right(ends, time * 1000) + 1):
            stop_if_cancelled()
            image.seek(index)
            image.load()  # each frame is drawn over the last, so none can be skipped
        frames.append(_upright(image, size))
    width, height = _upright_size(image, stored_size)
    clip = Clip("", tuple(frames), times, seconds, width, height, notices=tuple(notices))
    return fitted(clip, budget)


def _as_played(delay_milliseconds: float) -> float:
    return delay_milliseconds if delay_milliseconds > 10 else 100  # as browsers play it


def _upright(image: Image.Image, size: Size) -> Pixels:
    small = to_rgb(image, size)
    small.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return np.asarray(ImageOps.exif_transpose(small))


def _upright_size(image: Image.Image, size: Size) -> Size:
    return (size[1], size[0]) if _orientation(image) in SIDEWAYS_ORIENTATIONS else size


def _orientation(image: Image.Image) -> int:
    """Only for a loaded image: Pillow turns a TIFF as it loads it, and then drops the tag."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except BROKEN:
        orientation = None  # viewers, too, show a picture with broken EXIF as it is stored
    return orientation if isinstance(orientation, int) else 1
