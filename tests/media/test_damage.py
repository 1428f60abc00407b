"""Bytes that were overwritten or cut out of a file."""

import functools

import numpy as np
import pytest
import soundfile

from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Clip, Limits
from omni_demo.media.forms import arrays
from omni_demo.media.limits import DAMAGED
from tests.media.make import Recording, cut, numbered, read

SECONDS = 6
# The container, its video codec, its sound codec, and its options.
KINDS = {
    "mp3": ("mp3", None, "libmp3lame", {}),
    "bare.mp3": ("mp3", None, "libmp3lame", {"write_xing": "0"}),
    "flac": ("flac", None, "flac", {}),
    "aac": ("adts", None, "aac", {}),
    "ac3": ("ac3", None, "ac3", {}),
    "opus": ("ogg", None, "libopus", {}),
    "wav": ("wav", None, "pcm_s16le", {}),
    "webm": ("webm", None, "libopus", {}),
    "live.webm": ("webm", "libvpx", "libopus", {"live": "1"}),
    "mkv": ("matroska", "libx264", "aac", {}),
    "flv": ("flv", "libx264", "aac", {}),
    "ts": ("mpegts", "libx264", "aac", {}),
    "mpg": ("vob", "mpeg2video", "mp2", {}),
    "avi": ("avi", "mpeg4", "libmp3lame", {}),
    "mp4": ("mp4", "libx264", "aac", {"movflags": "faststart"}),
    "wmv": ("asf", "wmv2", "mp2", {}),
}
PASSED_OVER = ("flac", "opus", "wav", "webm", "live.webm", "avi")  # FFmpeg may not report it
MERE_STREAMS = ("bare.mp3", "aac", "ac3", "ts", "mpg", "wmv")  # these may end anywhere
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, (SECONDS * 48_000, 1)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The bytes of a recording of each kind, whose sound never pauses."""
    path = tmp_path_factory.mktemp("damage") / "clean"

    @functools.cache
    def content(kind):
        container, video, sound, options = KINDS[kind]
        with Recording(path, container, fflags="+bitexact", **options) as recording:
            if video:
                recording.video([numbered(n) for n in range(10 * SECONDS)], video, g="10")
            recording.sound(NOISE, sound)
        return path.read_bytes()

    return content


def samples_of(media):
    sound = media.soundtrack if isinstance(media, Clip) else media
    return sound.samples if sound else np.zeros(0)


def heard_seconds(media):
    samples, step = samples_of(media), SAMPLE_RATE // 100
    return np.count_nonzero(np.abs(samples[step // 2 :: step]) > 1e-5) / 100


def spoil(content, how, place, length, random):
    filling = {"zero": bytes(length), "junk": random.bytes(length), "cut": b""}[how]
    return content[:place] + filling + content[place + length :]


@pytest.mark.parametrize("kind", KINDS)
def test_a_clean_file_gives_all_its_sound_and_no_notice(path, clean, kind):
    path.write_bytes(clean(kind))
    media = read(path)
    assert heard_seconds(media) == pytest.approx(SECONDS, abs=0.1)
    assert media.notices == ()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["zero", "junk", "cut"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "wmv"])
def test_damage_in_the_middle_leaves_what_can_be_read(path, clean, kind, how):
    content = clean(kind)
    path.write_bytes(spoil(content, how, len(content) // 2, 3000, np.random.default_rng(0)))
    media = read(path)
    assert heard_seconds(media) > SECONDS / 4
    if kind not in PASSED_OVER:
        assert media.notices == (f"file: {DAMAGED}",)


@pytest.mark.parametrize("keeps_its_index", [True, False])
def test_a_video_of_which_nothing_is_left_is_called_damaged(path, clean, keeps_its_index):
    content = clean("mp4")
    path.write_bytes(content[: content.index(b"mdat") + 4 if keeps_its_index else 300])
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_the_tags_of_an_aac_file_are_not_damage(path):
    with Recording(path, "adts", write_id3v2="1") as recording:
        recording.sound()
    path.write_bytes(path.read_bytes() * 2 + b"TAG" + b"Title".ljust(125))
    assert read(path).notices == ()


@pytest.mark.parametrize("kind", ["mp3", "bare.mp3", "flac", "opus", "live.webm", "flv"])
def test_a_download_whose_end_never_came_gets_a_notice(path, clean, kind):
    content = clean(kind)
    path.write_bytes(content[: int(len(content) * 0.6)].ljust(len(content), b"\0"))
    media = read(path)
    assert heard_seconds(media) == pytest.approx(SECONDS * 0.6, abs=1)
    assert media.notices == (f"file: {DAMAGED}",)


@pytest.mark.parametrize("fraction", [0.31, pytest.param(0.83, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in MERE_STREAMS])
def test_a_truncated_file_gives_its_first_part_with_a_notice(path, clean, kind, fraction):
    path.write_bytes(clean(kind))
    cut(path, fraction)
    media = read(path)
    assert heard_seconds(media) == pytest.approx(SECONDS * fraction, abs=1.1)
    assert media.notices[0] == f"file: {DAMAGED}"


@pytest.mark.parametrize("kind", ["mp3", "flac", "opus", "webm", "live.webm", "avi", "flv"])
@pytest.mark.parametrize("tail", [b"\0", b"TAG" + b"Title".ljust(125)], ids=["a byte", "a tag"])
def test_what_follows_the_end_of_a_recording_is_not_damage(path, clean, kind, tail):
    path.write_bytes(clean(kind) + tail)
    assert read(path).notices == ()


@pytest.mark.parametrize(("form", "codec"), [("OGG", "VORBIS"), ("MP3", "MPEG_LAYER_III")])
def test_the_headers_between_joined_recordings_are_not_damage(path, form, codec):
    parts = []
    for _ in range(2):
        soundfile.write(path, NOISE, 48_000, codec, format=form)
        parts.append(path.read_bytes())
    path.write_bytes(b"".join(parts))
    sound = read(path)
    assert (sound.seconds, sound.notices) == (pytest.approx(2 * SECONDS, abs=0.1), ())


def damaged_copies(content, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        flipped = np.frombuffer(content, np.uint8).copy()
        flipped[random.integers(len(content), size=40)] ^= random.integers(1, 256, 40, np.uint8)
        yield flipped.tobytes()
        for how in ("zero", "junk", "cut"):
            place = random.integers(random.choice([2000, len(content)]))  # the header, or anywhere
            yield spoil(content, how, place, random.choice([1, 100, 3000]), random)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_damage_gives_usable_media_or_a_refusal_by_name(path, clean, kind):
    refusals, count = [], 0
    for content in damaged_copies(clean(kind), count=4):
        path.write_bytes(content)
        try:
            media = read(path, Limits(picture_pixels=1_000_000, recording_seconds=600))
        except InputError as refusal:
            refusals.append(str(refusal))
        else:
            count += 1
            assert media.seconds > 0
            assert (np.abs(samples_of(media)) <= 1).all()
    assert all(refusal.startswith("file: ") for refusal in refusals)
    assert count > len(refusals)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "tiff", "heic", "avif"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_damage_to_a_picture_gives_usable_media_or_a_refusal_by_name(tmp_path, suffix):
    more = {} if suffix == "jpg" else {"save_all": True, "append_images": [numbered(1)]}
    numbered(5).save(path := tmp_path / f"a.{suffix}", **more)
    content, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(15):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(len(content), size=8)] = random.integers(256, size=8)
        path.write_bytes(damaged[: random.choice([len(content), random.integers(len(content))])])
        try:
            media = read(path, Limits(picture_pixels=1_000_000, recording_seconds=60))
        except InputError as refusal:
            assert str(refusal).startswith(f"{path.name}: ")
        else:
            assert all(array.size for array in arrays(media))
