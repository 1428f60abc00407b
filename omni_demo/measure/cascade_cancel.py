"""How long a cancelled answer keeps the cores, whatever it was doing. Exits with 1 past a second.

python -m omni_demo.measure.cascade_cancel [PROFILE]
"""

import asyncio
import json
import sys
import time
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from statistics import median

import numpy as np

from omni_demo.conversation import Conversation, Event, Turn
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.cascade.pipeline import Pipeline
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.vad import WINDOW
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.measure.cascade import ASSETS
from omni_demo.media import Media, Picture, Reader, Sound
from omni_demo.profiles import load_profile
from omni_demo.profiles.schema import CascadeProfile

CANCELS = 24
TARGET_S = 1
SPEECH = ("dictation", "order", "voicemail", "directions", "question", "what-is-this")


async def wait_s(
    worker: Worker, steps: Generator[Event | None, None, Reply], cancel_after_s: float
) -> float:
    """From the cancellation until the steps have let go of all."""
    ended_at = Future[float]()

    def watched() -> Generator[Event | None, None, Reply]:
        try:
            return (yield from steps)
        finally:
            ended_at.set_result(time.perf_counter())

    job = asyncio.create_task(worker.run(watched(), lambda event: None))
    await asyncio.wait([job], timeout=cancel_after_s)
    cancelled_at = time.perf_counter()
    if not job.cancel():
        await job  # it has ended, perhaps in an error
    return max(0, await asyncio.wrap_future(ended_at) - cancelled_at)


async def cancel_times(profile_name: str = "cpu") -> dict[str, float]:
    profile = load_profile(profile_name)
    assert isinstance(profile, CascadeProfile)
    pipeline = Pipeline(profile, no_progress)
    read = Reader(profile.media, profile.limits).read
    photo, *sounds = map(read, [ASSETS / "lighthouse.jpg", *(ASSETS / f"{s}.mp3" for s in SPEECH)])
    speech = np.resize(np.concatenate([s.samples for s in sounds if isinstance(s, Sound)]), WINDOW)

    def answer(shift: int) -> Generator[Event | None, None, Reply]:
        """A photo and half a minute of speech that no cache knows."""
        assert isinstance(photo, Picture)
        media: list[Media] = [
            replace(photo, pixels=np.roll(photo.pixels, shift, axis=1)),
            Sound("speech", np.roll(speech, shift)),
        ]
        chat = Conversation((Turn.question("Describe the picture.", media),))
        voice = next(iter(pipeline.voices.values()), None)
        return pipeline.answer(Request(profile, chat), voice)

    with closing(Worker()) as worker:
        stopwatch = Stopwatch()
        await worker.run(answer(0), lambda event: None)
        whole_s = stopwatch.now()
        waits_s = [
            await wait_s(worker, answer(number), whole_s * number / (CANCELS + 1))
            for number in range(1, CANCELS + 1)
        ]
    return {"answer_s": whole_s, "median_s": median(waits_s), "worst_s": max(waits_s)}


if __name__ == "__main__":
    times = asyncio.run(cancel_times(*sys.argv[1:]))
    print(json.dumps({name: round(seconds, 3) for name, seconds in times.items()}))
    sys.exit(times["worst_s"] > TARGET_S)
