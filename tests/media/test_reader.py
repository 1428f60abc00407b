import hashlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from omni_demo.errors import InputError
from omni_demo.media import Limits, Reader, container, pictures
from omni_demo.media import reader as reader_module
from tests.media.make import BUDGET, Recording, card, numbered, read

PLAYLISTS = {
    "concat": "ffconcat version 1.0\nfile {name}\n",
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{path}\n#EXT-X-ENDLIST\n",
    "m3u": "{path}\n",
    "pls": "[playlist]\nFile1={path}\n",
    "svg": '<svg xmlns="http://www.w3.org/2000/svg"><image href="{path}"/></svg>',
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "video.ts"
    with Recording(path) as recording:
        recording.video()
        recording.sound()
    return path


@pytest.fixture
def decodes(monkeypatch):
    """A list that grows by one each time a picture is decoded."""
    calls, decode = [], pictures.decode_picture

    def slow_decode(*arguments, **options):
        calls.append(arguments)
        time.sleep(0.05)
        return decode(*arguments, **options)

    monkeypatch.setattr(pictures, "decode_picture", slow_decode)
    return calls


def test_the_same_content_is_shared_but_keeps_each_name(video, tmp_path):
    reader = Reader(BUDGET.model_copy(update={"video_tokens": 2}), Limits())
    first = reader.read(video)
    second = reader.read(shutil.copyfile(video, tmp_path / "upload"), "holiday.mov")

    assert second.frames is first.frames
    assert (first.name, second.name, second.soundtrack.name) == ("video.ts", *["holiday.mov"] * 2)
    assert second.notices == (first.notices[0].replace("video.ts", "holiday.mov"),)


def test_media_arrives_hashed_and_read_only(video):
    clip = read(video)
    assert "digest" in vars(clip).keys() & vars(clip.soundtrack).keys()
    assert not any(array.flags.writeable for array in (*clip.frames, clip.soundtrack.samples))


def test_new_content_under_an_old_name_is_decoded_afresh(tmp_path):
    reader, digests = Reader(BUDGET, Limits()), set()
    for number in range(2):
        numbered(number).save(tmp_path / "a.bmp")
        digests.add(reader.read(tmp_path / "a.bmp").digest)
    assert len(digests) == 2


def test_a_settled_file_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    hashes, file_digest = [], hashlib.file_digest
    monkeypatch.setattr("hashlib.file_digest", lambda *a: hashes.append(a) or file_digest(*a))
    monkeypatch.setattr(reader_module, "SETTLED_SECONDS", 0.05)
    reader, path, digests = Reader(BUDGET, Limits()), tmp_path / "a.bmp", set()
    for number in range(2):
        numbered(number).save(path)
        os.utime(path, (0, 0))  # the same size and date, as a copy that keeps dates leaves it
        time.sleep(0.1)
        digests |= {reader.read(path).digest for _ in range(3)}
    assert len(hashes) == len(digests) == 2


def test_threads_that_read_one_file_decode_it_once(tmp_path, decodes):
    card().save(tmp_path / "a.png")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Reader(BUDGET, Limits()).read, [tmp_path / "a.png"] * 4))
    assert len(decodes) == 1
    assert all(picture.pixels is results[0].pixels for picture in results)


def test_a_failure_reaches_every_waiting_thread_under_its_own_name(tmp_path, decodes):
    card().save(tmp_path / "a.png")
    os.truncate(tmp_path / "a.png", 44)
    reader = Reader(BUDGET, Limits())
    with ThreadPoolExecutor(3) as pool:
        reads = [pool.submit(reader.read, tmp_path / "a.png", name) for name in "xyz"]
    assert [str(each.exception())[:2] for each in reads] == ["x:", "y:", "z:"]


@pytest.mark.parametrize(("cache_bytes", "expected"), [(100, 6), (25_000, 4), (35_000, 3)])
def test_the_cache_is_bounded_in_bytes(tmp_path, decodes, cache_bytes, expected):
    reader = Reader(BUDGET, Limits(), cache_bytes=cache_bytes)
    for number in (0, 1, 0, 2, 0, 1):
        numbered(number).save(tmp_path / "a.png")  # 9,216 bytes when decoded
        reader.read(tmp_path / "a.png")
    assert len(decodes) == expected


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.m3u8", "a.txt", "concat:a|b", "12:30 %d.png", "-i", 'it\'s "写真" (1)']
)
def test_the_name_has_no_say_in_how_a_file_is_read(video, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = shutil.copyfile(video, tmp_path / name).relative_to(tmp_path)
    clip = read(path)
    assert (clip.name, clip.digest) == (name, read(video).digest)


def test_a_refusal_is_one_printable_line_whatever_the_name(tmp_path):
    path = tmp_path / os.fsdecode(b"two\nlines\x1b\xff")
    path.touch()
    with pytest.raises(InputError) as refusal:
        read(path)
    assert str(refusal.value) == r"two\nlines\x1b\udcff: the file is empty."


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (os.mkdir, "a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("Shopping list\n" * 500), "not a picture, sound or video"),
        (lambda path: card().save(path, "EPS"), "not a picture, sound or video"),
    ],
)
def test_what_is_not_media_is_refused_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "a.mp4")
    with pytest.raises(InputError, match=rf"^a\.mp4: .*{cause}"):
        read(tmp_path / "a.mp4")


def write_playlist(kind, video, suffix):
    path = video.with_name(f"playlist.{suffix}")
    path.write_text(PLAYLISTS[kind].format(name=video.name, path=video))
    return path


@pytest.mark.parametrize("suffix", ["mp4", "m3u8"])
@pytest.mark.parametrize("kind", PLAYLISTS)
def test_a_playlist_is_refused(video, kind, suffix, monkeypatch):
    monkeypatch.chdir(video.parent)
    with pytest.raises(InputError, match="not a picture, sound or video"):
        read(write_playlist(kind, video, suffix))


@pytest.mark.parametrize("kind", ["concat", "hls"])
@pytest.mark.parametrize("lock", container.OPTIONS)
def test_either_lock_alone_stops_a_playlist_that_ffmpeg_would_follow(video, kind, lock):
    playlist = write_playlist(kind, video, "m3u8")
    with av.open(playlist) as followed:
        assert next(followed.decode(video=0)).width == 96
    with playlist.open("rb") as file, pytest.raises(av.FFmpegError):
        av.open(file, container_options={lock: container.OPTIONS[lock]})


def test_importing_media_does_not_import_torch():
    script = "import sys, omni_demo.media.inspection; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
