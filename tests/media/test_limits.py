import itertools
import os

import numpy as np
import pytest
import soundfile
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media import Limits
from omni_demo.media.container import open_container
from tests.media.make import Recording, beep, card, cut, read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "big"


@pytest.fixture
def no_hashing(monkeypatch):
    """Hashing is the first slow step, so a quick refusal is one that comes before it."""
    monkeypatch.setattr("hashlib.file_digest", lambda *_: pytest.fail("the file was hashed"))


def test_too_many_bytes_are_refused_unread(path, no_hashing):
    card().save(path, "PNG")
    os.truncate(path, 2_000_000_001)
    with pytest.raises(InputError, match=r"^big: it is larger than the limit of 2 GB a file\.$"):
        read(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(path, no_hashing, side):
    path.write_bytes(f"P5 {side} {side} 255 ".encode() + bytes(64))  # or it would be text
    with pytest.raises(InputError, match=r"^big: .* limit of 250 megapixels\.$"):
        read(path)


def test_the_pixel_limit_holds_for_video_frames(path, no_hashing):
    with Recording(path, "mp4") as recording:
        recording.video()
    with pytest.raises(InputError, match="megapixels"):
        read(path, Limits(picture_pixels=96 * 64 - 1))


@pytest.mark.slow
def test_a_picture_that_pillow_would_refuse_decodes_under_our_limit(path):
    Image.new("1", (15_000, 12_000), 1).save(path, "PNG", compress_level=1)
    picture = read(path)
    assert (picture.width, picture.height, picture.pixels.min()) == (15_000, 12_000, 255)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("flac", "flac", {}),
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("adts", "aac", {}),
        ("ogg", "libopus", {}),
        ("ipod", "aac", {}),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "500000"}),
        ("webm", "libopus", {"live": "1"}),
        ("mpegts", "aac", {}),
    ],
)
def test_a_long_recording_is_refused_before_it_is_read(path, request, container, codec, options):
    with Recording(path, container, **options) as recording:
        recording.sound(beep(8000, seconds=6), codec, rate=8000)
    assert read(path, Limits(recording_seconds=6)).seconds == pytest.approx(6, abs=0.2)
    request.getfixturevalue("no_hashing")
    with pytest.raises(InputError, match=r"^big: it is longer than the limit of 4 s\.$"):
        read(path, Limits(recording_seconds=4))


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("ipod", "aac")])
def test_a_header_that_says_too_long_spares_the_reading_of_packets(
    path, monkeypatch, container, codec
):
    with Recording(path, container) as recording:
        recording.sound(beep(8000, seconds=6), codec, rate=8000)
    monkeypatch.delattr("omni_demo.media.survey._read_stamps")
    with pytest.raises(InputError, match="limit of 4 s"):
        read(path, Limits(recording_seconds=4))


def with_duration(content, milliseconds):
    """Rewrites the length that a Matroska header claims."""
    place = content.index(b"\x44\x89\x88") + 3
    return content[:place] + np.array(milliseconds, ">f8").tobytes() + content[place + 8 :]


def test_a_header_that_claims_too_little_does_not_get_past_the_limit(path, no_hashing):
    with Recording(path, "matroska") as recording:
        recording.video(ticks=range(0, 150_000, 5000))
    path.write_bytes(with_duration(path.read_bytes(), 1000))
    with pytest.raises(InputError, match="limit of 3 h"):
        read(path)


def test_a_header_that_claims_too_much_does_not_cost_the_video(path):
    with Recording(path, "matroska") as recording:
        recording.video()
    path.write_bytes(with_duration(path.read_bytes(), 1e9))
    assert read(path).seconds == pytest.approx(3)


def test_only_what_is_left_of_a_truncated_recording_counts(path):
    soundfile.write(path, beep(seconds=12), 48_000, format="WAV")
    cut(path, 0.25)
    assert read(path, Limits(recording_seconds=4)).seconds == pytest.approx(3, abs=0.01)


def recorded(path, container, codec, start=0):
    """The bytes of 8 seconds of sound or of video."""
    with Recording(path, container) as recording:
        if codec in ("aac", "libopus", "flac"):
            noise = np.random.default_rng(0).uniform(-0.5, 0.5, (8 * 48_000, 1))
            recording.sound(noise.astype(np.float32), codec, start=start)
        else:
            ticks = range(25 * start, 25 * start + 200)
            images = [card().rotate(tick) for tick in ticks]
            recording.video(images, codec, rate=25, ticks=ticks, bf="0")
    return path.read_bytes()


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("mpegts", "aac"),
        ("mpegts", "libx264"),
        ("vob", "mpeg2video"),
        ("ogg", "libopus"),
        ("ogg", "flac"),
        ("ogg", "libvpx"),
        ("h264", "libx264"),
    ],
)
def test_joined_recordings_count_together_before_they_are_read(path, request, container, codec):
    path.write_bytes(recorded(path, container, codec) * 3)
    assert read(path, Limits(recording_seconds=24)).seconds == pytest.approx(24, abs=0.3)
    request.getfixturevalue("no_hashing")
    with pytest.raises(InputError, match="limit of 19 s"):
        read(path, Limits(recording_seconds=19))


def test_the_hours_between_two_joined_recordings_do_not_count(path):
    path.write_bytes(b"".join(recorded(path, "mpegts", "aac", start) for start in (0, 40_000)))
    assert read(path).seconds == pytest.approx(16, abs=0.3)


def test_a_join_does_not_make_ffmpeg_hold_the_rest_of_the_file(path):
    late, early = (recorded(path, "vob", "mpeg2video", start) for start in (100, 0))
    path.write_bytes(late + early * 20)
    with path.open("rb") as file, open_container(file) as container:
        next(itertools.islice(container.demux(), 220, None))
        assert file.tell() < path.stat().st_size / 2


@pytest.mark.parametrize("form", ["GIF", "PNG", "WEBP", "AVIF"])
def test_a_long_animation_is_refused(path, form):
    frames = [card(), card().rotate(180).convert("L").convert("RGB")] * 10
    frames[0].save(path, form, save_all=True, append_images=frames[1:], duration=[1500, 500] * 10)
    assert read(path, Limits(recording_seconds=20)).seconds == pytest.approx(20)
    with pytest.raises(InputError, match="limit of 18 s"):
        read(path, Limits(recording_seconds=18))
