import io

import numpy as np
import pytest
import soundfile
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Sound
from tests.media.make import Recording, beep, cut, loud_spans, read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sound"


def assert_is_the_beep(sound, level=0.5):
    assert isinstance(sound, Sound)
    assert sound.seconds == pytest.approx(3, abs=0.1)
    assert loud_spans(sound.samples) == pytest.approx([1, 2], abs=0.06)
    assert sound.samples[20_000:28_000].max() == pytest.approx(level, rel=0.1)
    assert sound.notices == ()


def hiss(seconds, rate=48_000):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (seconds * rate, 1)).astype(np.float32)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("ipod", "aac"),
        ("ipod", "alac"),
        ("adts", "aac"),
        ("mp3", "libmp3lame"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
        ("flac", "flac"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s24le"),
        ("ac3", "ac3"),
        ("mpegts", "mp2"),
    ],
)
def test_any_format_is_known_without_an_extension(path, container, codec):
    with Recording(path, container) as recording:
        recording.sound(codec=codec)
    assert_is_the_beep(read(path))


@pytest.mark.parametrize(
    ("rate", "depth"),
    [(8000, "PCM_U8"), (8000, "ALAW"), (11025, "IMA_ADPCM"), (44100, "PCM_24"), (192000, "DOUBLE")],
)
def test_any_rate_and_depth_gives_the_same_sound(path, rate, depth):
    soundfile.write(path, beep(rate), rate, depth, format="WAV")
    assert_is_the_beep(read(path))


def test_sound_already_in_the_normal_form_is_untouched(path):
    samples = hiss(3, SAMPLE_RATE)[:, 0]
    soundfile.write(path, samples, SAMPLE_RATE, "FLOAT", format="WAV")
    assert np.array_equal(read(path).samples, samples)


@pytest.mark.parametrize(
    "channels",
    [(1, 1), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0), (0, 0, 0, 1, 0, 0), (0, 1, -1), (0,) * 15 + (1,)],
    ids=str,
)
def test_the_mix_is_as_loud_as_the_loudest_channel(path, channels):
    soundfile.write(path, beep(channels=channels), 48_000, format="WAV")
    assert_is_the_beep(read(path))


def test_speakers_on_separate_channels_are_both_kept(path):
    soundfile.write(path, np.hstack([beep(), np.roll(beep(), 72_000)]), 48_000, format="WAV")
    assert loud_spans(read(path).samples) == pytest.approx([0, 0.5, 1, 2, 2.5, 3], abs=0.02)


@pytest.mark.parametrize(("stored", "heard"), [(0.0005, 0.1), (30_000, 1)])
def test_very_quiet_sound_is_raised_and_overloud_sound_is_lowered(path, stored, heard):
    soundfile.write(path, beep(level=stored), 48_000, "FLOAT", format="WAV")
    assert_is_the_beep(read(path), level=heard)


def test_dither_is_not_raised_into_noise(path):
    dither = np.random.default_rng(0).integers(-1, 2, SAMPLE_RATE, np.int16)
    soundfile.write(path, dither, SAMPLE_RATE, format="WAV")
    assert np.abs(read(path).samples).max() < 1e-4


def test_samples_that_are_not_numbers_do_not_spread(path):
    samples = beep()
    samples[100] = np.nan
    soundfile.write(path, samples, 48_000, "FLOAT", format="WAV")
    assert_is_the_beep(read(path))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("adts", "aac"), ("mp3", "libmp3lame"), ("mpegts", "mp2"), ("ogg", "libopus")],
)
@pytest.mark.parametrize("rates", [(48_000, 24_000), (24_000, 48_000)], ids=str)
def test_joined_recordings_may_change_rate_and_channels(path, container, codec, rates):
    parts = []
    for rate, channels in zip(rates, [(1,), (1,) if container == "ogg" else (1, 1)], strict=True):
        with Recording(path, container) as recording:
            recording.sound(beep(rate, channels=channels), codec, rate)
        parts.append(path.read_bytes())
    path.write_bytes(b"".join(parts))

    sound = read(path)

    assert loud_spans(sound.samples) == pytest.approx([1, 2, 4, 5], abs=0.2)
    assert sound.seconds == pytest.approx(6, abs=0.25)
    assert sound.notices == ()


@pytest.mark.parametrize(
    ("container", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("matroska", "flac")]
)
def test_tags_that_are_not_utf_8_do_no_harm(path, container, codec):
    crc = {"write_crc32": "0"} if container == "matroska" else {}
    with Recording(path, container, **crc) as recording:
        recording.tags["title"] = recording.sound(codec=codec).metadata["title"] = "Caf? cr?me"
    content = path.read_bytes()
    assert b"Caf? cr?me" in content
    path.write_bytes(content.replace(b"Caf? cr?me", "Café crème".encode("latin-1")))
    assert_is_the_beep(read(path))


def test_a_gap_in_a_recording_stays_a_gap(path):
    with Recording(path, "matroska") as recording:
        recording.sound(codec="pcm_s16le", keep=lambda second: not 0.3 <= second < 0.8)
    assert_is_the_beep(read(path))


def test_megabytes_of_cover_art_do_not_hide_the_sound(path):
    cover = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    Image.fromarray(noise).save(cover, "PNG")
    body = b"\0image/png\0\3\0" + cover.getvalue()
    frame = b"APIC" + len(body).to_bytes(4) + b"\0\0" + body
    tag = b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
    with Recording(path, "mp3", id3v2_version="0") as recording:
        recording.sound(codec="libmp3lame")
    path.write_bytes(tag + path.read_bytes())
    assert_is_the_beep(read(path))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("matroska", "flac")],
)
def test_a_truncated_recording_gives_its_first_part_with_a_notice(path, container, codec):
    with Recording(path, container) as recording:
        recording.sound(hiss(4), codec)
    cut(path, 0.5)
    sound = read(path)
    assert sound.seconds == pytest.approx(2, abs=0.2)
    assert "damaged" in sound.notices[0]


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
def test_a_streamed_wav_with_no_length_is_not_damaged(path, size):
    soundfile.write(path, beep(), 48_000, format="WAV")
    content = path.read_bytes()
    path.write_bytes(content[:4] + size + content[8:40] + size + content[44:])
    assert_is_the_beep(read(path))


def test_a_recording_of_no_samples_is_refused(path):
    soundfile.write(path, np.zeros(0), 48_000, format="WAV")
    with pytest.raises(InputError, match=r"^sound: no sound .* was saved empty"):
        read(path)
