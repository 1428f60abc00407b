"""What long and oversized input costs: `python -m tests.media.scaling`. Exits 1 on a miss.

Each case runs in a process of its own, whose memory is capped at 2 GB.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media import Limits, Reader
from tests.media.make import BUDGET, Recording, card, repeat

MEMORY_CAP_BYTES = 2_000_000_000
SEED_SECONDS = 4


def megabytes(field):
    """Not ru_maxrss, which starts from the peak of the parent."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1000


def read_under_the_cap(how, paths):
    """As one "message", or as a "crowd" of visitors, of whom the last comes a second late."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    budget = BUDGET.model_copy(update={"picture_pixels": 1024**2, "frame_pixels": 512**2})
    reader, refusal = Reader(budget, Limits()), None
    with ThreadPoolExecutor(len(paths)) as pool:
        cpu_started = time.process_time()
        others = [pool.submit(reader.read, path) for path in paths[:-1] if how == "crowd"]
        time.sleep(bool(others))
        started = time.perf_counter()
        try:
            reader.read_all(paths[len(others) :])
        except InputError as error:
            refusal = str(error)
        seconds = time.perf_counter() - started
        for other in others:
            other.result()
    cost = {"seconds": seconds, "cpu": time.process_time() - cpu_started, "refusal": refusal}
    print(json.dumps(cost | {"peak_mb": megabytes("VmHWM"), "left_mb": megabytes("VmRSS")}))


def measure(*paths, how="message"):
    command = [sys.executable, "-m", __spec__.name, how, *map(str, paths)]
    cost = json.loads(subprocess.check_output(command))
    figures = "{seconds:6.2f} s {cpu:6.2f} s of CPU {peak_mb:6.0f} MB at most {left_mb:5.0f} after"
    print(figures.format(**cost), cost["refusal"] or f"{paths[-1].name}: read")
    for path in paths:
        path.unlink()
    return cost


def hiss(rate):
    return np.random.default_rng(0).uniform(-0.1, 0.1, (SEED_SECONDS * rate, 1)).astype(np.float32)


def long_videos(folder):
    """1080p H.264 at 30 frames a second with a key frame every 2 s, and AAC sound."""
    scene = card(1920, 1080)
    with Recording(folder / "seed.mp4") as recording:
        images = [scene.rotate(degrees) for degrees in range(10)] * (3 * SEED_SECONDS)
        recording.video(images, rate=30, g="60", preset="ultrafast")
        recording.sound(hiss(48_000))
    for minutes in (1, 10):
        path = folder / f"{minutes}-minutes.mp4"
        repeat(folder / "seed.mp4", path, minutes * 60 // SEED_SECONDS)
        yield path


def big_picture(path):
    Image.new("RGB", (16_600, 15_000), "red").save(path, compress_level=1)
    return path


def copies(path, count):
    """Each ends in other bytes, or the reader would decode only one."""
    for number in range(count):
        (copy := path.with_stem(f"{path.stem}-{number}")).write_bytes(
            path.read_bytes() + bytes(number)
        )
        yield copy


def three_hours(folder):
    with Recording(folder / "seed.mkv") as recording:
        recording.sound(hiss(48_000), "libopus").bit_rate = 16_000
    repeat(folder / "seed.mkv", folder / "3-hours.opus", int(2.98 * 3600 / SEED_SECONDS))
    return folder / "3-hours.opus"


def past_the_limits(folder):
    card().save(path := folder / "2.1-gigabytes.png")
    os.truncate(path, 2_100_000_000)
    yield path
    Image.new("1", (20_000, 20_000)).save(path := folder / "400-megapixels.png")
    yield path
    for name, codec, options in [
        ("3.1-hours.m4a", "aac", {}),
        ("3.1-hours-no-duration.webm", "libopus", {"live": "1"}),
        ("3.1-hours-no-duration.mp3", "libmp3lame", {"write_xing": "0"}),
    ]:
        with Recording(folder / "seed.mkv") as recording:
            recording.sound(hiss(48_000), codec).bit_rate = 32_000
        repeat(folder / "seed.mkv", folder / name, int(3.1 * 3600 / SEED_SECONDS), **options)
        yield folder / name
    with Recording(path := folder / "3.1-hours-claims-4-seconds.mp3") as recording:
        recording.sound(hiss(48_000), "libmp3lame").bit_rate = 32_000
    whole, second = path.read_bytes(), 32_000 // 8
    path.write_bytes(whole + whole[-3 * second :] * int(3.1 * 3600 / 3))  # 3 s: 125 whole frames
    yield path
    yield from joined(folder)


def joined(folder):
    """3.1 hours as 20-second recordings end to end, each with a clock of its own."""
    images = [card().rotate(degrees) for degrees in range(30)] * 20
    for suffix, video, sound in [
        ("ts", "libx264", "aac"),
        ("vob", "mpeg2video", "mp2"),
        ("opus", None, "libopus"),
        ("h264", "libx264", None),
    ]:
        with Recording(path := folder / f"3.1-hours-joined.{suffix}") as recording:
            if video:
                recording.video(images, video, rate=30)
            if sound:
                recording.sound(np.tile(hiss(48_000), (5, 1)), sound).bit_rate = 32_000
        path.write_bytes(path.read_bytes() * int(3.1 * 3600 / 20))
        yield path


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = map(measure, long_videos(folder))
        photo = measure(big_picture(folder / "249-megapixels.jpg"))
        card().save(small := folder / "small-beside-four-of-249-megapixels.png")
        crowd = measure(*copies(big_picture(folder / "big.png"), 4), small, how="crowd")
        refused = [measure(path) for path in past_the_limits(folder)]
        message = measure(*copies(three_hours(folder), 3))
    memory, seconds = (long[key] / short[key] for key in ("peak_mb", "seconds"))
    targets = {
        f"10 minutes take {memory:.2f} times the memory of 1 (at most 1.3)": memory <= 1.3,
        f"10 minutes take {seconds:.2f} times as long as 1 (at most 10)": seconds <= 10,
        "four huge pictures take under 1.5 GB": crowd["peak_mb"] < 1500,
        "a small one beside them takes under a twentieth of their time": (
            crowd["seconds"] < crowd["cpu"] / 20
        ),
        "all within the limits is read": not any(c["refusal"] for c in (short, long, photo, crowd)),
        "all past a limit is refused for it, in under 300 MB": all(
            "limit" in (cost["refusal"] or "") and cost["peak_mb"] < 300
            for cost in (*refused, message)
        ),
    }
    for target, met in targets.items():
        print("met   " if met else "MISSED", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        read_under_the_cap(sys.argv[1], list(map(Path, sys.argv[2:])))
    else:
        sys.exit(main())
