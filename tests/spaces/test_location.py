"""Each file holds PLACE wherever its format allows. Its copy must not, and must look the same."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from omni_demo.errors import InputError
from omni_demo.spaces.location import without_location
from tests.media.make import UPRIGHT, Recording, card, corners, loud_spans, read
from tests.shared import SHARED, needs_shared

PLACE = "+48.8584+002.2945/"


def copied(path):
    assert PLACE.encode() in path.read_bytes()
    copy = path.with_stem("copy")
    copy.write_bytes(without_location(path))
    assert PLACE.encode() not in copy.read_bytes()
    return copy


def save_tagged(image, destination, kind, orientation=1, **options):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: PLACE}
    text.add_text("Location", PLACE)
    tags = {"exif": exif.tobytes(), "xmp": PLACE.encode(), "comment": PLACE, "pnginfo": text}
    image.save(destination, kind, **tags, **options)


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_a_photo_loses_its_location_and_stays_upright(tmp_path, kind):
    path, sideways = tmp_path / "photo", card().transpose(Image.Transpose.ROTATE_90)
    second = {"save_all": True, "append_images": [sideways]} if kind == "MPO" else {}
    save_tagged(sideways, path, kind, orientation=6, **second)
    path.write_bytes(path.read_bytes() + PLACE.encode() * (kind == "JPEG"))  # as a motion photo's
    picture = read(copy := copied(path))
    assert (picture.width, picture.height, corners(picture.pixels)) == (96, 64, UPRIGHT)
    with Image.open(copy) as image:
        assert not image.getexif().get_ifd(ExifTags.IFD.GPSInfo)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_keeps_its_frames_and_their_times(tmp_path, kind):
    later = {"append_images": [card(names=UPRIGHT[::-1])], "duration": [500, 1500]}
    save_tagged(card(), tmp_path / "moving", kind, save_all=True, **later)
    clip = read(copied(tmp_path / "moving"))
    assert clip.seconds == 2
    assert (corners(clip.frames[0]), corners(clip.frames[-1])) == (UPRIGHT, UPRIGHT[::-1])


@pytest.mark.parametrize(
    ("name", "video", "sound"),
    [
        ("a.mov", "libx264", "pcm_s16le"),
        ("a.mp4", "libx264", "aac"),
        ("a.mkv", "libx264", "aac"),
        ("a.webm", "libvpx", "libopus"),
        ("a.avi", "mpeg4", "mp3"),
        ("a.ts", "libx264", "aac"),
        *(("a.m4a", None, "aac"), ("a.mp3", None, "mp3"), ("a.flac", None, "flac")),
        *(("a.ogg", None, "libopus"), ("a.wav", None, "pcm_s16le"), ("a.caf", None, "pcm_s16le")),
    ],
)
def test_a_recording_loses_its_tags_and_plays_the_same(tmp_path, name, video, sound):
    with Recording(tmp_path / name) as recording:
        recording.tags.update(dict.fromkeys(["location", "comment", "service_name"], PLACE))
        if video:
            recording.video(codec=video).metadata["handler_name"] = PLACE
        recording.sound(codec=sound).metadata["title"] = PLACE
    before, after = read(tmp_path / name), read(copied(tmp_path / name))
    if video:
        assert np.array_equal(before.frames, after.frames)
        before, after = before.soundtrack, after.soundtrack
    assert loud_spans(after.samples) == pytest.approx(loud_spans(before.samples), abs=0.03)


def test_a_phones_video_stays_upright(tmp_path):
    with Recording(tmp_path / "a.mov") as recording:
        recording.tags["location"] = PLACE
        stream = recording.video([card().transpose(Image.Transpose.ROTATE_90)] * 10)
        stream.set_display_rotation(-90)
    assert corners(read(copied(tmp_path / "a.mov")).frames[0]) == UPRIGHT


def test_a_location_inside_the_frames_or_in_a_track_of_its_own_goes_too(tmp_path):
    save_tagged(card(), photo := io.BytesIO(), "JPEG")
    with av.open(tmp_path / "a.nut", "w") as container:
        frames = container.add_stream("mjpeg", 1, width=96, height=64, pix_fmt="yuvj420p")
        track = container.add_mux_stream("text")
        for stream, content in ((frames, photo.getvalue()), (track, PLACE.encode())):
            packet = av.Packet(content)
            packet.stream, packet.time_base = stream, Fraction(1)
            packet.pts, packet.dts, packet.duration = 0, 0, 1
            container.mux(packet)
    assert corners(read(copied(tmp_path / "a.nut")).frames[0]) == UPRIGHT


@pytest.mark.parametrize(
    ("codec", "signature"), [("libx264", b"x264 - core"), ("libx265", b"x265 (build")]
)
def test_frames_lose_the_units_in_which_a_camcorder_writes_its_position(tmp_path, codec, signature):
    with Recording(path := tmp_path / "a.ts") as recording:
        recording.video(codec=codec)
    assert signature in path.read_bytes()  # the encoder signs in such a unit of the first frame
    assert signature not in without_location(path)


@needs_shared
def test_a_cover_picture_goes(tmp_path):
    [song] = SHARED.rglob("cover-art.mp3")
    with av.open(song) as before, av.open(io.BytesIO(without_location(song))) as after:
        assert (len(before.streams.video), len(after.streams.video)) == (1, 0)


def test_a_file_that_cannot_be_copied_is_named_and_not_sent_as_it_is(tmp_path):
    (tmp_path / "notes.pdf").write_text(f"%PDF-1.7 {PLACE}")
    with pytest.raises(InputError, match=r"notes\.pdf: it cannot be copied without its location"):
        without_location(tmp_path / "notes.pdf")


def test_a_text_file_goes_as_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("Buy milk.")
    assert without_location(tmp_path / "notes.txt") == b"Buy milk."
