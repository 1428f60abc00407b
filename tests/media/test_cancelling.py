import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from omni_demo.media import Limits, Reader, pictures, recordings, sound, video
from omni_demo.media import reader as reader_module
from tests.media.make import BUDGET, Recording, card, numbered, read


@pytest.fixture
def reader():
    return Reader(BUDGET, Limits())


@pytest.fixture
def cancel_at(monkeypatch):
    """Gives an event that the first call of a function sets, and the list of its calls."""

    def patch(owner, name):
        event, calls, real = threading.Event(), [], getattr(owner, name)

        def cancelling(*arguments, **options):
            event.set()
            calls.append(real(*arguments, **options))
            return calls[-1]

        monkeypatch.setattr(owner, name, cancelling)
        return event, calls

    return patch


@pytest.mark.parametrize(
    ("name", "owner", "step"),
    [
        ("a.mp4", reader_module, "plan_recording"),
        ("a.mp4", recordings, "decode_recording"),
        ("a.mp4", video.VideoTrack, "_as_shown"),
        ("a.mp4", sound._Mixer, "mix"),
        ("a.webp", pictures, "_as_played"),
        ("a.gif", pictures, "_upright"),
        ("a.jpg", pictures, "_upright"),
    ],
)
def test_a_cancelled_read_takes_no_further_step_and_leaves_nothing_behind(
    reader, cancel_at, tmp_path, name, owner, step
):
    path = tmp_path / name
    if name == "a.mp4":
        with Recording(path) as recording:
            recording.video()
            recording.sound()
    elif name == "a.jpg":
        card().save(path)
    else:
        card(96, 32).save(path, save_all=True, append_images=map(numbered, range(30)))
    whole = read(path)
    event, calls = cancel_at(owner, step)

    with pytest.raises(InterruptedError):
        reader.read(path, cancelled=event)
    assert len(calls) <= 1
    assert not reader._decode_once.cache
    again = reader.read(path)
    assert (again.digest, again.notices) == (whole.digest, ())


def test_cancelled_hashing_reads_no_more_and_is_not_kept(reader, cancel_at, tmp_path, monkeypatch):
    monkeypatch.setattr(reader_module, "SETTLED_SECONDS", -1)
    card(900, 900).save(path := tmp_path / "a.bmp")
    event, hashes = cancel_at(hashlib, "file_digest")
    with pytest.raises(InterruptedError):
        reader.read(path, cancelled=event)
    reader.read(path)
    assert hashes[0].digest() != hashes[1].digest() == hashlib.sha256(path.read_bytes()).digest()


@pytest.mark.parametrize("who", [0, 1], ids=["the decoder", "the waiter"])
def test_of_two_threads_with_one_file_only_the_cancelled_one_stops(
    reader, tmp_path, monkeypatch, who
):
    card().save(path := tmp_path / "a.png")
    decoding, waiting, go_on, *events = (threading.Event() for _ in range(5))
    decode, wait = pictures.decode_picture, reader_module.CancellableCondition.wait

    def held_decode(*arguments, **options):
        decoding.set()
        assert go_on.wait(60)
        return decode(*arguments, **options)

    monkeypatch.setattr(pictures, "decode_picture", held_decode)
    monkeypatch.setattr(
        reader_module.CancellableCondition, "wait", lambda *a: waiting.set() or wait(*a)
    )
    with ThreadPoolExecutor(2) as pool:
        reads = []
        for event, arrived in zip(events, (decoding, waiting), strict=True):
            reads.append(pool.submit(reader.read, path, cancelled=event))
            assert arrived.wait(60)
        events[who].set()
        if who:
            reads[who].exception(60)  # it leaves while the other is still at work
        go_on.set()
    assert isinstance(reads[who].exception(), InterruptedError)
    assert reads[1 - who].result().width == 96
