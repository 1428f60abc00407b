"""A copy of a picture, sound or video that does not say where it was made.

A location can lie in EXIF, XMP, comments, a cover picture, a track of its own or an appended clip.
So nothing is searched for: the copy gets what is seen and heard, and no tags.
"""

import io
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import av
from av.bitstream import BitStreamFilterContext
from av.stream import Disposition, Stream
from PIL import ExifTags, Image, ImageOps, ImageSequence, JpegImagePlugin, UnidentifiedImageError

from omni_demo.errors import InputError
from omni_demo.media.container import open_container
from omni_demo.media.documents import may_be_text, plan_text
from omni_demo.media.limits import Limits
from omni_demo.media.pictures import ANIMATED_FORMATS, BROKEN, FORMATS

KEPT_INFO = ("icc_profile", "nclx_profile", "transparency", "duration", "loop")
SAVE_OPTIONS: dict[str, dict] = {
    "AVIF": {"quality": 90},
    "GIF": {"disposal": 2},  # each frame is written whole
    "HEIF": {"quality": 70, "enc_params": {"preset": "ultrafast"}},  # else a photo takes a minute
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True},
}
# What writes each of FFmpeg's formats, where its name differs. Matroska is the last resort.
MUXERS = {"mov": ["mp4", "mov", "3gp"], "matroska": ["webm"], "aac": ["adts"]}
# Camcorders and dashcams put their position in each frame's SEI unit.
FILTERS = {"h264": "filter_units=remove_types=6", "hevc": "filter_units=remove_types=39|40"}


def without_location(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if may_be_text(path.name) and plan_text(file, Limits()):  # text has no tags
                return path.read_bytes()
            with suppress(UnidentifiedImageError):
                return _picture(file)
            return _recording(file)
    except (*BROKEN, InputError, av.FFmpegError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{path}: it cannot be copied without its location ({str(error).rstrip('.')}). "
            "Save it again as JPEG, MP4, WAV or plain text."
        ) from error


def _picture(file: BinaryIO) -> bytes:
    image, copy = Image.open(file, formats=FORMATS), io.BytesIO()
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # With its own tables, and not turned, a JPEG hardly changes when it is encoded again.
        bare, sampling = _bare(image), JpegImagePlugin.get_sampling(image)
        options: dict = {"qtables": image.quantization, "subsampling": sampling, **bare.info}
        bare.save(copy, "JPEG", exif=bare.getexif(), **options)
        return copy.getvalue()

    # Pillow writes no PSD, and would shrink an icon. The app goes by a file's content.
    kind = "PNG" if image.format in ("PSD", "ICO") else str(image.format)
    shown = ImageSequence.Iterator(image) if image.format in ANIMATED_FORMATS else [image]
    frames = [ImageOps.exif_transpose(_bare(frame)) for frame in shown]
    first, *rest = frames[bool(image.info.get("default_image")) :]  # an APNG's poster is not played
    options = first.info | SAVE_OPTIONS.get(kind, {})
    if rest:
        durations = [frame.info.get("duration", 0) for frame in (first, *rest)]
        options |= {"save_all": True, "append_images": rest, "duration": durations}
    first.save(copy, kind, **options)
    return copy.getvalue()


def _bare(image: Image.Image) -> Image.Image:
    """The pixels, with their colours, timing and orientation."""
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key in KEPT_INFO}
    with suppress(*BROKEN):  # a picture with broken EXIF is shown as it is stored
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in range(2, 9):
            bare.getexif()[ExifTags.Base.Orientation] = orientation
    return bare


def _recording(file: BinaryIO) -> bytes:
    with open_container(file) as source:
        kind = source.format.name.partition(",")[0]
    for muxer in MUXERS.get(kind, [kind]):
        with suppress(ValueError, av.FFmpegError):  # it does not take these codecs
            return _remuxed(file, muxer)
    return _remuxed(file, "matroska")


def _remuxed(file: BinaryIO, muxer: str) -> bytes:
    """The packets are copied, so nothing is lost. A video's rotation travels with its stream."""
    copy = io.BytesIO()
    same_each_time = {"fflags": "+bitexact"}
    with open_container(file) as source, av.open(copy, "w", muxer, same_each_time) as target:
        copies, filters = {}, {}
        for stream in filter(_is_played, source.streams):
            copies[stream] = target.add_stream_from_template(stream, opaque=True)
            copies[stream].disposition = stream.disposition
            name = FILTERS.get(stream.codec_context.name, "null")
            filters[stream] = BitStreamFilterContext(name, stream, copies[stream])
        if not copies:
            raise InputError("it holds no sound or video")
        for packet in source.demux(*copies):
            stream = packet.stream
            for each in filters[stream].filter(packet) if packet.size else ():
                clean = _without_exif(each) if stream.codec_context.name == "mjpeg" else each
                clean.stream = copies[stream]
                target.mux(clean)
    return copy.getvalue()


def _is_played(stream: Stream) -> bool:
    is_cover = Disposition.attached_pic in stream.disposition
    return stream.type in ("audio", "video") and stream.codec_context is not None and not is_cover


def _without_exif(frame: av.Packet) -> av.Packet:
    """A frame of Motion JPEG is a whole photo."""
    bare = av.Packet(_picture(io.BytesIO(frame)))
    for field in ("time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(bare, field, getattr(frame, field))
    return bare
