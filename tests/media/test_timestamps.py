"""Streams that begin late, recordings that were joined, and timestamps that are damaged."""

import av
import numpy as np
import pytest

from omni_demo.errors import InputError
from omni_demo.media import Limits
from omni_demo.media.container import demux, open_container
from omni_demo.media.limits import DAMAGED
from tests.media.make import Recording, beep, loud_spans, numbered, numbers, read

CODECS = {
    "flv": ("libx264", "aac"),
    "mpegts": ("libx264", "aac"),
    "vob": ("mpeg2video", "mp2"),
    "matroska": ("libx264", "aac"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "video"


def record(path, container, seconds=3, start=0, sound_at=0, sound_seconds=3, **options):
    """Frames that count tenths of a second, and a beep one second into the sound."""
    video, sound = CODECS[container]
    with Recording(path, container, **options) as recording:
        ticks = range(10 * start, 10 * (start + seconds))
        recording.video([numbered(n) for n in range(len(ticks))], video, ticks=ticks, g="10")
        if sound_seconds:
            recording.sound(beep(seconds=sound_seconds), sound, start=start + sound_at)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("container", "sound_at"),
    [("flv", 20), pytest.param("flv", 100, marks=pytest.mark.slow), ("mpegts", 20), ("vob", 20)],
)
def test_sound_that_begins_late_is_heard_at_its_time(path, container, sound_at):
    record(path, container, seconds=sound_at + 5, sound_at=sound_at)
    clip = read(path, video_tokens=1000)
    assert numbers(clip) == list(range(2, 10 * (sound_at + 5), 5))
    spans = loud_spans(clip.soundtrack.samples)
    assert spans == pytest.approx([sound_at + 1, sound_at + 2], abs=0.06)
    assert clip.notices == ()


def with_late_picture(path):
    with Recording(path, "flv") as recording:
        recording.video([numbered(n) for n in range(30)], "flv", ticks=range(1000, 1030))
        recording.sound(beep(8000, seconds=103), rate=8000)


def test_a_picture_that_begins_late_is_seen_at_its_time(path):
    with_late_picture(path)
    clip = read(path, video_tokens=1000)
    assert numbers(clip)[200:] == pytest.approx([2, 7, 12, 17, 22, 27], abs=1)
    assert clip.notices == ()


def test_the_pixel_limit_holds_for_a_picture_that_begins_late(path):
    with_late_picture(path)
    with pytest.raises(InputError, match="megapixels"):
        read(path, Limits(picture_pixels=96 * 32 - 1))


def test_demuxing_ends_before_pyav_flushes_a_stream_that_it_does_not_know(path):
    record(path, "vob", seconds=25, sound_at=20)
    with path.open("rb") as file, open_container(file) as container:
        packets = container.demux(container.streams[0])
        assert [bool(next(packets).buffer_ptr) for _ in range(251)] == [True] * 250 + [False]
    with path.open("rb") as file, open_container(file) as container:
        assert len(list(demux(container, container.streams[0]))) == 250


@pytest.mark.parametrize("container", ["mpegts", "vob"])
@pytest.mark.parametrize(
    "starts", [pytest.param((0, 0, 0), marks=pytest.mark.slow), (500, 0, 40_000)], ids=str
)
@pytest.mark.parametrize(
    ("sounds", "beeps"),
    [
        ([(0, 3), (0, 3), (0, 3)], [1, 7, 13]),
        ([(2, 3), (0, 6), (3, 3)], [3, 7, 16]),
        ([(0, 2.5), (3, 3), (0, 3)], [1, 10, 13]),
        ([(0, 3), (0, 0), (1, 3)], [1, 14]),
    ],
    ids=["ends early", "begins late", "seems to run on", "is missing"],
)
def test_joined_recordings_keep_sound_and_picture_in_step(path, container, starts, sounds, beeps):
    parts = [record(path, container, 6, at, *each) for at, each in zip(starts, sounds, strict=True)]
    path.write_bytes(b"".join(parts))

    clip = read(path, video_tokens=36)

    assert numbers(clip) == list(range(2, 60, 5)) * 3
    assert loud_spans(clip.soundtrack.samples)[::2] == pytest.approx(beeps, abs=0.1)
    assert clip.notices == ()


def test_joined_flv_files_give_the_first_with_a_notice(path):
    path.write_bytes(record(path, "flv") * 2)
    assert_is_mended(read(path))


def test_joined_matroska_files_follow_each_other(path):
    path.write_bytes(record(path, "matroska") * 2)
    clip = read(path)
    assert numbers(clip) == pytest.approx([2, 7, 12, 17, 22, 27] * 2, abs=1)
    assert loud_spans(clip.soundtrack.samples) == pytest.approx([1, 2, 4, 5], abs=0.15)
    assert clip.notices == ()


def test_sound_that_pauses_while_the_picture_plays_on_is_not_a_join(path):
    with Recording(path, "mpegts", pes_payload_size="0") as recording:
        recording.video([numbered(n) for n in range(230)])
        samples = np.vstack([beep(seconds=20), beep()])
        recording.sound(samples, "mp2", keep=lambda second: not 3 <= second < 20)
    clip = read(path, video_tokens=1000)
    assert loud_spans(clip.soundtrack.samples) == pytest.approx([1, 2, 21, 22], abs=0.06)
    assert clip.notices == ()


@pytest.mark.parametrize("container", ["flv", "matroska"])
@pytest.mark.parametrize("pause_after", [1, 13, 14, 15, 28, 29])
def test_a_picture_that_stands_still_for_minutes_is_not_damage(path, container, pause_after):
    ticks = [n + 3000 * (n >= pause_after) for n in range(30)]
    with Recording(path, container) as recording:
        options = {"x264-params": "b-adapt=0:scenecut=0"}
        recording.video([numbered(n) for n in range(30)], ticks=ticks, **options)
    clip = read(path, frames_per_second=0.01)
    assert clip.seconds == pytest.approx(303, abs=0.1)
    assert (numbers(clip), clip.notices) == ([pause_after - 1] * 3, ())


def packet_place(path, kind, number):
    with av.open(path) as container:
        return [packet.pos for packet in container.demux(**{kind: 0}) if packet.pos][number]


def shift_flv_stamp(content, place, seconds):
    stamp = (int.from_bytes(content[place + 4 : place + 7]) + 1000 * seconds).to_bytes(4)
    content[place + 4 : place + 8] = stamp[1:] + stamp[:1]


def shift_pes_stamp(content, place, seconds):
    """Its five bytes hold 3, 15 and 15 bits of a 90 kHz clock, each followed by a marker."""
    bits = int.from_bytes(content[place : place + 5])
    ticks = (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF
    ticks += 90_000 * seconds
    stamp = ticks >> 30 << 33 | (ticks >> 15 & 0x7FFF) << 17 | (ticks & 0x7FFF) << 1
    content[place : place + 5] = (bits & 0xF1_0001_0001 | stamp).to_bytes(5)


def assert_is_mended(clip, seconds=3):
    assert clip.seconds == pytest.approx(seconds, abs=0.1)
    assert numbers(clip) == pytest.approx(list(range(2, 10 * seconds, 5)), abs=1)
    assert loud_spans(clip.soundtrack.samples) == pytest.approx([1, 2], abs=0.1)
    assert clip.notices == (f"video: {DAMAGED}",)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [-1000, 10_900])
@pytest.mark.parametrize("number", [0, 1, 15, -2, -1])
@pytest.mark.parametrize("kind", ["video", "audio"])
def test_one_bad_timestamp_in_an_flv_is_put_back_in_line(path, kind, number, seconds):
    content = bytearray(record(path, "flv"))
    if seconds < 0:
        with av.open(path) as container:
            places = [packet.pos for packet in container.demux() if packet.size]
        for place in places:
            shift_flv_stamp(content, place, -seconds)
    shift_flv_stamp(content, packet_place(path, kind, number), seconds)
    path.write_bytes(content)
    assert_is_mended(read(path))


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [-50, 20_000])
@pytest.mark.parametrize(
    ("kind", "number", "offsets"),
    [("video", 5, [9]), ("video", 10, [14]), ("video", 10, [9, 14]), ("audio", 4, [9])],
    ids=["shown", "decoded", "both", "sound"],
)
def test_one_bad_timestamp_in_mpeg_ts_is_put_back_in_line(path, kind, number, offsets, seconds):
    content = bytearray(record(path, "mpegts", seconds=5, start=100))
    header = content.index(b"\0\0\1", packet_place(path, kind, number) + 4)
    for offset in offsets:
        shift_pes_stamp(content, header + offset, seconds)
    path.write_bytes(content)
    assert_is_mended(read(path), seconds=5)


def test_one_bad_timestamp_of_a_matroska_cluster_is_put_back_in_line(path):
    with Recording(path, "matroska", write_crc32="0", cluster_time_limit="500") as recording:
        recording.video([numbered(n) for n in range(30)], "libvpx")
        recording.sound()
    pieces = path.read_bytes().split(mark := b"\x1f\x43\xb6\x75")
    size, rest = pieces[2].split(b"\xe7\x82", 1)  # a timestamp of two bytes, which gets four
    longer = (int.from_bytes(size) + 2).to_bytes(len(size))
    pieces[2] = longer + b"\xe7\x84\x01\x00" + rest
    path.write_bytes(mark.join(pieces))
    assert_is_mended(read(path))


AVI_CODECS = [("mpeg4", "libmp3lame"), ("libx264", "pcm_s16le"), ("msmpeg4", "pcm_s16le")]


@pytest.mark.parametrize(("video", "sound"), AVI_CODECS)
def test_an_avi_that_lost_its_index_gives_the_right_frames(path, video, sound):
    with Recording(path, "avi") as recording:
        recording.video([numbered(n) for n in range(30)], video)
        recording.sound(codec=sound)
    whole, content = read(path), path.read_bytes()
    assert whole.notices == () and numbers(whole) == pytest.approx(range(2, 30, 5), abs=1)
    path.write_bytes(content[: content.rindex(b"idx1")])
    mended = read(path)
    assert mended.notices == (f"video: {DAMAGED}",)
    assert np.array_equal(mended.frames, whole.frames)
    assert np.array_equal(mended.soundtrack.samples, whole.soundtrack.samples)
