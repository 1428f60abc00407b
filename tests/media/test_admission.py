"""Decoding is admitted by what the headers say that it will take."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from omni_demo.media import FileError, Limits, Reader, decoded_bytes, pictures, recordings
from omni_demo.media.cancelling import CancellableSemaphore
from tests.media.make import BUDGET, Recording, beep, card, read
from tests.media.scaling import copies, measure

HOURS = 3600


@pytest.fixture
def reader():
    return Reader(BUDGET, Limits())


def long_recording(path, seconds):
    """A frame every few minutes, and a beep: tiny as a file, and 230 MB an hour once decoded."""
    with Recording(path, "matroska") as recording:
        recording.video([card()] * 31, "ffv1", rate=1, ticks=range(0, seconds + 1, seconds // 30))
        recording.sound(beep(8000), "flac", 8000)
    return path


def test_three_long_recordings_are_refused_before_any_is_decoded(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "decode_recording", lambda *_, **__: pytest.fail("decoded"))
    paths = [long_recording(tmp_path / name, int(2.9 * HOURS)) for name in "abc"]
    with pytest.raises(FileError) as refusal:
        reader.read_all(paths)
    assert refusal.value.index == 1
    assert str(refusal.value) == (
        "b: with it, the message is past the limit of 1 GB once decoded, or 4.34 h of sound. "
        "Send its files in separate messages."
    )
    with pytest.raises(FileError, match=r"^c: with it"):
        reader.read_all(paths[2:], held_bytes=500_000_000)


def test_a_raised_length_limit_makes_room_in_a_message(tmp_path, monkeypatch):
    card().save(photo := tmp_path / "a.png")
    monkeypatch.setattr(recordings, "decode_recording", lambda *_, **__: read(photo))
    paths = [long_recording(tmp_path / "a", 5 * HOURS), photo]
    assert len(Reader(BUDGET, Limits(recording_seconds=6 * HOURS)).read_all(paths)) == 2


def test_a_bad_last_file_is_refused_before_the_first_is_decoded(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "decode_picture", lambda *_, **__: pytest.fail("decoded"))
    card().save(tmp_path / "a.png")
    (tmp_path / "b").write_text("Shopping list")
    with pytest.raises(FileError, match=r"^list\.mp3: it is not a picture"):
        reader.read_all([tmp_path / "a.png", tmp_path / "b"], ["photo", "list.mp3"])


@pytest.mark.parametrize("name", ["a.png", "sound.webm", "video.webm"])
def test_a_plan_foresees_what_the_media_holds(reader, tmp_path, name):
    if name == "a.png":
        card(900, 600).save(tmp_path / name)
    else:
        with Recording(tmp_path / name, live="1") as recording:  # its header states no length
            recording.sound(codec="libopus")
            if name == "video.webm":
                recording.video([card(480, 320)] * 3, "libvpx", rate=1)
    with (tmp_path / name).open("rb") as file:
        plan, _ = reader._examine(file, text_too=False)
    assert plan.decoded_bytes == pytest.approx(decoded_bytes(read(tmp_path / name)), rel=0.03)


def test_huge_pictures_take_turns_and_hold_up_no_small_one(reader, tmp_path, monkeypatch):
    card().save(small := tmp_path / "small.png")
    huge = [tmp_path / f"{number}.pgm" for number in range(4)]
    for number, path in enumerate(huge):
        path.write_bytes(f"P5 16600 {15_000 - number} 255 ".encode())
    stand_in, decode, acquire = read(small), pictures.decode_picture, CancellableSemaphore.acquire
    started, waiting, three_wait, go_on = [], set(), threading.Event(), threading.Event()

    def held_decode(file, **options):
        file.seek(0)
        if file.read(2) != b"P5":
            return decode(file, **options)
        started.append(file)
        assert go_on.wait(60)
        return stand_in

    def noted_acquire(lane, timeout):
        if not (is_in := acquire(lane, timeout=timeout)) and started:
            waiting.add(threading.get_ident())
        if len(waiting) == 3:
            three_wait.set()
        return is_in

    monkeypatch.setattr(pictures, "decode_picture", held_decode)
    monkeypatch.setattr(CancellableSemaphore, "acquire", noted_acquire)
    with ThreadPoolExecutor(5) as pool:
        reads = [pool.submit(reader.read, path) for path in huge]
        assert three_wait.wait(30)
        assert reader.read(small).width == 96

        (tmp_path / "late.pgm").write_bytes(b"P5 16000 15000 255 ")
        threading.Timer(0.2, (cancelled := threading.Event()).set).start()
        with pytest.raises(InterruptedError):
            reader.read(tmp_path / "late.pgm", cancelled=cancelled)
        assert len(started) == 1
        go_on.set()
    assert all(each.result() for each in reads) and len(started) == 4


def test_a_picture_does_not_wait_for_recordings(reader, tmp_path):
    card().save(tmp_path / "a.png")
    for lane in reader._recordings._lanes.values():
        while lane.acquire(blocking=False):
            pass
    give_up = threading.Timer(30, (cancelled := threading.Event()).set)
    give_up.start()
    assert reader.read(tmp_path / "a.png", cancelled=cancelled).width == 96
    give_up.cancel()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_memory_of_large_pictures_is_given_back(tmp_path):
    Image.new("RGB", (8000, 5000)).save(tmp_path / "a.png", compress_level=1)  # 160 MB each
    cost = measure(*copies(tmp_path / "a.png", 4), how="crowd")
    assert cost["left_mb"] < cost["peak_mb"] - 150
