"""Download, start-up time, memory, gaps in playback and the time to stop, in a new process.

python -m omni_demo.measure.cascade_holds [PROFILE] exits with 1 if stopping takes over a second.
"""

import asyncio
import json
import sys
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from statistics import median

import numpy as np
import psutil
from huggingface_hub import scan_cache_dir
from PIL import Image, ImageDraw

from omni_demo.conversation import Conversation, Done, Settings, Turn
from omni_demo.engines.admission import Request
from omni_demo.engines.cascade.engine import CascadeEngine
from omni_demo.engines.cascade.pipeline import Pipeline
from omni_demo.engines.protocol import Engine, no_progress
from omni_demo.engines.small_models.worker import Steps, Worker
from omni_demo.measure.cascade_beside_long import unheard_speech
from omni_demo.measure.memory import peak_resident_bytes
from omni_demo.media import Document, Media, Picture, Reader
from omni_demo.presets import ASSETS
from omni_demo.profiles import load_profile
from omni_demo.profiles.schema import CascadeProfile

STORY_TOKENS = 160
STOPS = 24
LOG = "\n".join(f"On day {day}, the river stood at {day * 37 % 400} cm." for day in range(2000))
LONGEST_STOP_S = 1


async def holds(profile_name: str = "cpu") -> dict[str, object]:
    profile = load_profile(profile_name)
    assert isinstance(profile, CascadeProfile)
    reader = Reader(profile.media, profile.limits)
    with closing(CascadeEngine(profile, no_progress)) as engine:
        ready_s = time.time() - psutil.Process().create_time()
        video = reader.read(ASSETS / "balloon.mp4")
        chat = Conversation((Turn.question("Write a long story about this video.", [video]),))
        played = {voice: await _play(engine, chat, voice) for voice in engine.abilities.voices}
        stops_s = await _stops_s(engine.pipeline, profile, reader)
        story = Conversation((Turn.question("Write a long story about a fox."),))
        typed_gaps_s, _ = await _play(engine, story, engine.abilities.voices[0])
        # The most memory goes on a scan's OCR and a full context, when the caches are full too.
        files: list[Media] = [_scan(), Document("log.txt", LOG)]
        long = Conversation((Turn.question("Sum this up.", files),))
        await _play(engine, long, engine.abilities.voices[0])
    named = profile.model_dump_json()
    repos = [repo for repo in scan_cache_dir().repos if f'"{repo.repo_id}"' in named]
    return {
        "download_gb": round(sum(repo.size_on_disk for repo in repos) / 1e9, 2),
        "ready_s": round(ready_s, 1),
        "resident_gb": round(max(resident for _, resident in played.values()) / 1e9, 2),
        "peak_gb": round(peak_resident_bytes() / 1e9, 2),
        "typed_gaps_s": round(typed_gaps_s, 2),
        "gaps_s": {voice: round(gaps_s, 2) for voice, (gaps_s, _) in played.items()},
        "median_stop_s": round(median(stops_s), 3),
        "worst_stop_s": round(max(stops_s), 3),
    }


def _scan() -> Picture:
    """A page of A4, at 200 dots an inch."""
    page = Image.new("RGB", (1654, 2339), "white")
    ImageDraw.Draw(page).text((100, 100), LOG[:2000], "black", spacing=16, font_size=24)
    return Picture("scan.png", np.asarray(page), *page.size)


async def _play(engine: Engine, chat: Conversation, voice: str) -> tuple[float, int]:
    """The seconds of gaps in the answer's playback, and the most memory seen."""
    gaps_s, resident_bytes = 0.0, 0
    process = psutil.Process()
    settings = Settings(voice=voice, persona="You tell stories.", max_tokens=STORY_TOKENS)
    async for event in engine.answer(chat, settings):
        resident_bytes = max(resident_bytes, process.memory_info().rss)
        if isinstance(event, Done):
            gaps_s = event.timings.gaps.seconds
    return gaps_s, resident_bytes


async def _stops_s(pipeline: Pipeline, profile: CascadeProfile, reader: Reader) -> list[float]:
    """How long a cancelled answer keeps the cores, at moments spread over the answer."""
    photo = reader.read(ASSETS / "lighthouse.jpg")
    assert isinstance(photo, Picture)

    def new_request(number: int) -> Request:
        """A photo and half a minute of speech that no cache knows."""
        shifted = replace(photo, pixels=np.roll(photo.pixels, number, axis=1))
        media: list[Media] = [shifted, unheard_speech(reader, 30, number)]
        return Request(profile, Conversation((Turn.question("Describe the picture.", media),)))

    def answer(request: Request, ended_at: Future[float]) -> Steps[None]:
        try:
            task = yield from pipeline.listen(request)
            yield from pipeline.answer(request, task, next(iter(pipeline.voices.values()), None))
        finally:
            ended_at.set_result(time.perf_counter())

    stops_s = []
    with closing(Worker()) as worker:
        whole = new_request(0)
        await worker.run(answer(whole, Future()), whole.emit)
        whole_s = whole.stopwatch.now()
        for number in range(1, STOPS + 1):
            request, ended_at = new_request(number), Future[float]()
            job = asyncio.create_task(worker.run(answer(request, ended_at), request.emit))
            await asyncio.wait([job], timeout=whole_s * number / (STOPS + 1))
            cancelled_at = time.perf_counter()
            if not job.cancel():
                await job  # it has ended, perhaps in an error
            stops_s.append(max(0, await asyncio.wrap_future(ended_at) - cancelled_at))
    return stops_s


if __name__ == "__main__":
    figures: dict = asyncio.run(holds(*sys.argv[1:]))
    print(json.dumps(figures))
    sys.exit(figures["worst_stop_s"] > LONGEST_STOP_S)
