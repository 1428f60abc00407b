import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from omni_demo.errors import InputError
from omni_demo.media import write_wav
from omni_demo.media.inspection import describe, save
from tests.media.make import Recording, beep, card, read

KEYS = ["width", "height", "seconds", "frames", "has_sound", "pages", "text"]
NOTHING = dict.fromkeys(KEYS) | {"notices": []}


def inspect(path):
    media = read(path, picture_pixels=100, frame_pixels=100, frames_per_second=1)
    save(media, path.parent / "new" / "folder", path)
    return describe(media), sorted(file.name for file in path.parent.glob("new/folder/*"))


def test_a_picture_is_described_at_its_full_size(tmp_path):
    card().save(tmp_path / "a.png")
    facts, files = inspect(tmp_path / "a.png")
    assert facts == NOTHING | {"kind": "image", "width": 96, "height": 64}
    assert files == ["frame-000.png"]


@pytest.mark.parametrize("level", [0, 0.5])
def test_a_sound_is_saved_as_16_khz_mono(tmp_path, level):
    soundfile.write(tmp_path / "a.wav", beep(level=level, channels=(1, 1)), 48_000)
    facts, files = inspect(tmp_path / "a.wav")
    assert facts == NOTHING | {"kind": "audio", "seconds": 3, "has_sound": level > 0}
    saved = soundfile.info(tmp_path / "new" / "folder" / "sound.wav")
    assert (files, saved.samplerate, saved.channels) == (["sound.wav"], 16_000, 1)


def test_a_clip_is_saved_as_frames_and_sound(tmp_path):
    with Recording(tmp_path / "a.mkv") as recording:
        recording.video()
        recording.sound(codec="flac")
    facts, files = inspect(tmp_path / "a.mkv")
    size = {"width": 96, "height": 64}
    assert facts == NOTHING | size | {"kind": "video", "seconds": 3, "frames": 3, "has_sound": True}
    assert files == ["frame-000.png", "frame-001.png", "frame-002.png", "sound.wav"]


@pytest.fixture
def used(tmp_path, monkeypatch):
    """The folder `rec`, in which a clip's six frames and its sound have been saved."""
    monkeypatch.chdir(tmp_path)
    with Recording(clip := Path("clip.mkv")) as recording:
        recording.video()
        recording.sound(codec="flac")
    save(read(clip), Path("rec"), clip)
    card().save("photo.png")
    return Path("rec")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["sound.wav", "frame-000.png", "frame-004.png"])
@pytest.mark.parametrize("spelling", ["plain", "symlink", "hard link", "linked folder", "detour"])
def test_saving_never_replaces_the_input(used, name, spelling):
    before, source, folder = contents(used), used / name, used
    match spelling:
        case "symlink":
            (source := Path("link")).symlink_to(used / name)
        case "hard link":
            (source := Path("link")).hardlink_to(used / name)
        case "linked folder":
            (folder := Path("link")).symlink_to(used)
        case "detour":
            folder = Path("new/../rec")
    with pytest.raises(InputError, match=f"^{source}: saving in .* would replace it"):
        save(read(source), folder, source)
    assert contents(used) == before


def test_a_reused_folder_loses_what_was_saved_before_and_nothing_else(used):
    mine = {"notes.txt": b"notes", "frame-100.png": Path("photo.png").read_bytes()}
    mine["kept.png"] = (used / "frame-001.png").read_bytes()
    for name, content in mine.items():
        (used / name).write_bytes(content)

    left = save(read(photo := Path("photo.png")), used, photo)

    assert left == [used / "frame-100.png"]
    assert np.array_equal(read(used / "frame-000.png").pixels, card())
    (used / "frame-000.png").unlink()
    assert contents(used) == mine


@pytest.mark.parametrize("is_link", [False, True])
def test_saving_replaces_no_file_of_the_users(used, is_link):
    soundfile.write(memo := Path("memo.wav"), beep(), 48_000)
    (taken := used / "sound.wav").unlink()
    taken.symlink_to(memo.resolve()) if is_link else memo.rename(taken)
    before = contents(used)
    with pytest.raises(InputError, match=r"^rec/sound\.wav: saving would replace this file"):
        save(read(clip := Path("clip.mkv")), used, clip)
    assert contents(used) == before


@pytest.mark.parametrize(
    ("chunks", "expected"), [([[0, 0.5], [], [-2, 2]], [0, 0.5, -1, 1]), ([], [])]
)
def test_chunks_are_joined_and_clipped_into_a_wav(chunks, expected):
    file = io.BytesIO()
    write_wav(file, [np.array(chunk, np.float32) for chunk in chunks], 24_000)
    samples, rate = soundfile.read(io.BytesIO(file.getvalue()))
    assert (samples.tolist(), rate) == (pytest.approx(expected, abs=1e-4), 24_000)


def test_a_wav_that_cannot_be_written_says_why(tmp_path):
    with pytest.raises(FileNotFoundError):
        write_wav(tmp_path / "missing" / "answer.wav", [], 24_000)
