import bisect
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Sound
from omni_demo.media.survey import Track
from omni_demo.media.video import needed_packets
from tests.media.make import (
    UPRIGHT,
    Recording,
    beep,
    card,
    corners,
    cut,
    loud_spans,
    numbered,
    numbers,
    read,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "video"


def counting(count=30):
    return [numbered(number) for number in range(count)]


def assert_in_step(clip, spans=(1, 2)):
    assert len(clip.soundtrack.samples) == round(clip.seconds * SAMPLE_RATE)
    assert loud_spans(clip.soundtrack.samples) == pytest.approx(spans, abs=0.06)


@pytest.mark.parametrize(
    ("container", "video_codec", "sound_codec", "start"),
    [
        ("mp4", "libx264", "aac", 0),
        ("mp4", "libx264", "aac", 7),
        ("mov", "mjpeg", "pcm_s16le", 0),
        ("webm", "libvpx-vp9", "libopus", 0),
        ("matroska", "libx264", "flac", 20_000),
        ("avi", "mpeg4", "pcm_s16le", 0),
        ("flv", "libx264", "aac", 0),
        ("asf", "wmv2", "pcm_s16le", 0),
        ("mpegts", "libx264", "aac", 50_000),
        ("mpegts", "libx264", "aac", 95_442),  # its 33-bit clock wraps round midway
        ("vob", "mpeg2video", "mp2", 0),
    ],
)
def test_picture_and_sound_keep_time_in_any_format(
    path, container, video_codec, sound_codec, start
):
    pix_fmt = "yuvj420p" if video_codec == "mjpeg" else "yuv420p"
    with Recording(path, container) as recording:
        ticks = range(start * 10, start * 10 + 30)
        recording.video(counting(), video_codec, ticks=ticks, pix_fmt=pix_fmt, g="7")
        recording.sound(codec=sound_codec, start=start)

    clip = read(path)

    assert clip.seconds == pytest.approx(3, abs=0.06)
    assert numbers(clip) == [2, 7, 12, 17, 22, 27]
    assert_in_step(clip)
    assert clip.notices == ()


@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_joined_mpeg_files_give_each_frame_at_its_time(path, b_frames):
    with Recording(path, "vob") as recording:
        recording.video(counting(75), "mpeg2video", rate=25, bf=b_frames)
    path.write_bytes(path.read_bytes() * 2)
    assert numbers(read(path, frames_per_second=25, video_tokens=150)) == [*range(75)] * 2


def test_a_bare_stream_with_no_timestamps_plays_at_its_frame_rate(path):
    with Recording(path, "h264") as recording:
        recording.video(counting(), bf="0")
    assert numbers(read(path)) == [2, 7, 12, 17, 22, 27]


def test_a_stream_that_refreshes_gradually_gives_the_right_frames(path):
    with Recording(path, "mp4") as recording:
        images = [image.resize((96, 64)) for image in counting()]
        recording.video(images, **{"x264-params": "intra-refresh=1:keyint=8"})
    assert numbers(read(path)) == [2, 7, 12, 17, 22, 27]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 24))]
)
def test_each_frame_is_the_one_on_screen_at_its_time(path, seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(2, 200))
    ticks = np.cumsum([0, *random.choice([1, 1, 1, 2, 3, 40], count - 1)]).tolist()
    groups = f"keyint={random.integers(1, 40)}:open-gop={seed % 2}:bframes={random.integers(4)}"
    with Recording(path, ["mp4", "matroska", "mpegts"][seed % 3]) as recording:
        options = {"x264-params": f"{groups}:b-adapt=0:scenecut=0"}
        recording.video(counting(count), rate=25, ticks=ticks, **options)

    clip = read(path, video_tokens=int(random.integers(1, 40)))

    starts = [tick / 25 for tick in ticks]
    assert clip.seconds > starts[-1]
    for time, number in zip(clip.times, numbers(clip), strict=True):
        before, after = (bisect.bisect(starts, time + error) - 1 for error in (-1e-6, 1e-6))
        assert number in (before, after)
    assert not any("damaged" in notice for notice in clip.notices)


def test_only_the_packets_that_a_wanted_frame_draws_on_are_decoded():
    track = Track(0, None, 1, 0, 100, np.arange(100), key_packets=list(range(0, 100, 10)))
    assert np.flatnonzero(needed_packets(track, [12, 70])).tolist() == [10, 11, 12, 70]


def test_a_long_video_gives_frames_from_its_whole_length_and_says_how(path):
    with Recording(path, "mp4") as recording:
        recording.video(counting(600), rate=1)
    clip = read(path, video_tokens=4)
    assert numbers(clip) == [75, 225, 375, 525]
    assert clip.notices == (
        "video: to fit the model, 4 frames were taken from its whole 10 min, "
        "about one every 2.5 min.",
    )


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_every_display_matrix_comes_out_upright(path, degrees, mirrored):
    stored = (ImageOps.mirror(card()) if mirrored else card()).rotate(-degrees, expand=True)
    with Recording(path, "mp4") as recording:
        recording.video([stored] * 3).set_display_rotation(degrees, hflip=mirrored)

    clip = read(path, frame_pixels=48 * 32)

    assert (clip.width, clip.height) == (96, 64)
    assert clip.frames[0].shape == (32, 48, 3)
    assert corners(clip.frames[0]) == UPRIGHT


@pytest.mark.parametrize(("degrees", "size"), [(0, (128, 64)), (90, (64, 128))])
def test_pixels_are_made_square_before_turning(path, degrees, size):
    with Recording(path, "mp4") as recording:
        stream = recording.video()
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees)
    clip = read(path)
    assert (clip.width, clip.height) == size == clip.frames[0].shape[1::-1]


def test_transparent_video_is_laid_over_white(path):
    image = card().convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 48, 32))
    with Recording(path, "mov") as recording:
        recording.video([image] * 3, "qtrle", pix_fmt="argb")
    assert corners(read(path).frames[0]) == ["white", *UPRIGHT[1:]]


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_a_video_of_one_frame_is_a_clip(path, container):
    with Recording(path, container) as recording:
        recording.video([card()], crf="0")
    clip = read(path)
    assert [corners(frame) for frame in clip.frames] == [UPRIGHT] * 2
    assert 0 < clip.times[0] < clip.times[1] < clip.seconds


def test_joined_recordings_may_change_size(path):
    parts = []
    for size in [(48, 32), (96, 64), (60, 64)]:
        with Recording(path, "mpegts") as recording:
            recording.video([card(*size)] * 30)
            recording.sound()
        parts.append(path.read_bytes())
    path.write_bytes(b"".join(parts))

    clip = read(path)

    assert clip.seconds == pytest.approx(9, abs=0.2)
    assert {frame.shape for frame in clip.frames} == {(64, 96, 3)}
    assert [corners(frame) for frame in clip.frames] == [UPRIGHT] * 18
    assert [not frame[:, 0].any() for frame in clip.frames] == [False] * 12 + [True] * 6
    assert loud_spans(clip.soundtrack.samples) == pytest.approx([1, 2, 4, 5, 7, 8], abs=0.15)


@pytest.mark.parametrize(
    "keep",
    [lambda s: s >= 0.8, lambda s: s < 2.2, lambda s: not 0.3 <= s < 0.9],
    ids=["starts late", "ends early", "has a gap"],
)
def test_a_partial_soundtrack_is_filled_with_silence(path, keep):
    with Recording(path, "matroska") as recording:
        recording.video()
        recording.sound(codec="pcm_s16le", keep=keep)
    clip = read(path)
    assert (clip.seconds, clip.notices) == (3, ())
    assert_in_step(clip)


def test_the_first_and_last_frames_cover_sound_that_outlasts_them(path):
    with Recording(path, "matroska") as recording:
        recording.video(counting(10), ticks=range(10, 20))
        recording.sound(codec="flac")
    clip = read(path)
    assert numbers(clip) == [0, 0, 2, 7, 9, 9]
    assert_in_step(clip)


def test_a_silent_first_track_gives_way_to_one_with_sound(path):
    with Recording(path, "mp4") as recording:
        recording.video()
        recording.sound(beep(level=0))
        recording.sound()
    clip = read(path)
    assert_in_step(clip)
    assert clip.notices == ("video: it has 2 sound tracks, and only one was used.",)


def test_the_default_track_is_the_one_heard(path):
    with Recording(path, "matroska") as recording:
        recording.video()
        recording.sound(np.roll(beep(), 24_000))
        recording.sound().disposition = av.stream.Disposition.default
    assert_in_step(read(path))


def test_same_frames_with_other_sound_have_another_digest(path):
    digests = set()
    for level in (0, 0.3, 0.6):
        with Recording(path, "matroska") as recording:
            recording.video()
            recording.sound(beep(level=level), "flac")
        digests.add(read(path).digest)
    assert len(digests) == 3


def noise(count):
    random = np.random.default_rng(0)
    return [Image.fromarray(random.integers(0, 256, (64, 96, 3), np.uint8)) for _ in range(count)]


@pytest.mark.parametrize(
    ("container", "options"), [("mp4", {"movflags": "faststart"}), ("matroska", {}), ("avi", {})]
)
def test_a_truncated_video_gives_its_first_part_with_a_notice(path, container, options):
    with Recording(path, container, **options) as recording:
        recording.video(noise(60), qp="20")
        recording.sound(beep(seconds=6))
    cut(path, 0.5)
    clip = read(path)
    assert clip.seconds == pytest.approx(3, abs=0.4)
    assert "damaged" in clip.notices[0]
    assert clip.soundtrack.seconds == clip.seconds


def test_damage_in_the_middle_costs_only_the_middle(path):
    with Recording(path, "mp4") as recording:
        recording.video(counting(), g="5", bf="0")
    with av.open(path) as container:
        packet = list(container.demux())[11]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    clip = read(path)
    assert numbers(clip)[:2] + numbers(clip)[3:] == [2, 7, 17, 22, 27]
    assert "damaged" in clip.notices[0]


def test_an_mp4_that_lost_its_index_is_refused(path):
    with Recording(path, "mp4") as recording:
        recording.video(noise(30))
    cut(path, 0.5)
    with pytest.raises(InputError, match=r"^video: .*damaged"):
        read(path)


def test_an_unknown_video_codec_leaves_the_sound_and_a_notice(path):
    with Recording(path, "matroska") as recording:
        recording.video(codec="libvpx")
        recording.sound()
    path.write_bytes(path.read_bytes().replace(b"V_VP8", b"V_XYZ"))
    sound = read(path)
    assert isinstance(sound, Sound)
    assert sound.notices == ("video: its video was left out, because the codec is not supported.",)
