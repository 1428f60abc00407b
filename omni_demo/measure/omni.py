"""The Omni engine against the reference loop: the same weights, inputs and reply length."""

import asyncio
import gc
import itertools
import time
from collections.abc import Iterator
from contextlib import aclosing, closing
from statistics import median

import numpy as np
import torch

from omni_demo.conversation import Conversation, Settings, Speech, Text, Turn
from omni_demo.engines.download import fetch
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.engines.omni.qwen2_5.checkpoint import FILES
from omni_demo.engines.omni.qwen2_5.code2wav import CODES_PER_SECOND, SAMPLE_RATE
from omni_demo.engines.protocol import Progress
from omni_demo.hosts.machine import check_machine
from omni_demo.measure.omni_reference import OmniReference
from omni_demo.measure.rows import Row
from omni_demo.media import SAMPLE_RATE as HEARD_RATE
from omni_demo.media import Budget, Clip, Picture, Sound
from omni_demo.profiles import OmniProfile

LONG_REPLY, SHORT_REPLY = 200, 20  # tokens
CONVERSATIONS = 8
RUNS, QUICK_RUNS = 3, 15
USUAL_CODES_PER_TOKEN = 15
VIDEO_SECONDS = 120
VOICE = "Chelsie"
QUESTION = "Tell a long story about this picture."


def rows(profile: OmniProfile, progress: Progress) -> list[Row]:
    """One side is loaded at a time, so that a GPU that holds the engine can run this."""
    check_machine(profile)
    # Greedy, so that both sides say the same; bounded, since a greedy talker may never stop.
    codes_per_token = min(profile.talker.codes_per_token, USUAL_CODES_PER_TOKEN)
    talker = profile.talker.model_copy(
        update={"temperature": 0, "codes_per_token": codes_per_token}
    )
    profile = profile.model_copy(update={"temperature": 0, "talker": talker})

    first_sound_s, speech_rate = _baseline(profile, progress)
    gc.collect()
    torch.cuda.empty_cache()
    with closing(OmniEngine(profile, progress)) as engine:
        engine.start(progress)
        progress("Timing the engine", None)
        return asyncio.run(_ours(engine, profile.media, first_sound_s, speech_rate))


def _baseline(profile: OmniProfile, progress: Progress) -> tuple[float, float]:
    """Seconds to the first sound, and seconds of speech a second. It answers one at a time."""
    folder = fetch(profile.model, FILES, progress)
    progress("Timing plain transformers", None)
    reference = OmniReference(folder, profile, "cuda" if torch.cuda.is_available() else "cpu")

    def answer(question: Conversation, max_tokens: int) -> tuple[float, float]:
        started = time.perf_counter()
        codes = reference.talk(reference.think(question, max_tokens), VOICE).tokens
        samples = reference.sound(codes, VOICE)
        return time.perf_counter() - started, len(samples) / SAMPLE_RATE

    questions = _questions()
    answer(next(questions), SHORT_REPLY)  # it is warmed up too
    runs = [answer(next(questions), LONG_REPLY) for _ in range(RUNS)]
    return median(wall for wall, _ in runs), median(speech / wall for wall, speech in runs)


async def _ours(
    engine: OmniEngine, budget: Budget, first_sound_s: float, speech_rate: float
) -> list[Row]:
    questions = _questions()
    pairs = [
        [await _first_sound_s(engine, next(questions), size) for size in (LONG_REPLY, SHORT_REPLY)]
        for _ in range(QUICK_RUNS)
    ]
    long_s, short_s = map(median, zip(*pairs, strict=True))
    rates = [await _speech_rate(engine, questions) for _ in range(RUNS)]
    loaded = [
        await _codes_beside(engine, next(questions), _video(budget, run)) for run in range(RUNS)
    ]
    return [
        Row.cost("omni-first-sound", "ms", 1000 * long_s, 1000 * first_sound_s),
        Row.cost("omni-first-sound-flat", "ms", 1000 * long_s, 1000 * short_s),
        Row.rate("omni-throughput", "s of speech per s", median(rates), speech_rate),
        Row.rate("omni-talker-beside-video", "codes per s", median(loaded), CODES_PER_SECOND),
    ]


async def _first_sound_s(engine: OmniEngine, question: Conversation, max_tokens: int) -> float:
    await asyncio.sleep(0.2)  # until the last answer has left every stage
    started = time.perf_counter()
    async with aclosing(engine.answer(question, _settings(max_tokens))) as events:
        await anext(event async for event in events if isinstance(event, Speech))
        return time.perf_counter() - started


async def _speech_rate(engine: OmniEngine, questions: Iterator[Conversation]) -> float:
    async def speech_seconds(question: Conversation) -> float:
        events = engine.answer(question, _settings(LONG_REPLY))
        return sum([event.seconds async for event in events if isinstance(event, Speech)])

    started = time.perf_counter()
    seconds = await asyncio.gather(*map(speech_seconds, itertools.islice(questions, CONVERSATIONS)))
    return sum(seconds) / (time.perf_counter() - started)


async def _codes_beside(engine: OmniEngine, question: Conversation, video: Conversation) -> float:
    """A talker's pace, from its first sound on, while another user's video is read."""
    async with (
        aclosing(engine.answer(question, _settings(2 * LONG_REPLY))) as speaking,
        aclosing(engine.answer(video, Settings(speak=False, max_tokens=SHORT_REPLY))) as reading,
    ):
        await anext(event async for event in speaking if isinstance(event, Speech))
        job = engine.pipeline.talker.talking[-1]
        started, codes = time.perf_counter(), len(job.codes)
        await anext(event async for event in reading if isinstance(event, Text))
        return (len(job.codes) - codes) / (time.perf_counter() - started)


def _settings(max_tokens: int) -> Settings:
    return Settings(voice=VOICE, max_tokens=max_tokens)


def _questions() -> Iterator[Conversation]:
    """Each about a new picture, so that no cache has seen it."""
    for seed in itertools.count():
        pixels = np.random.default_rng(seed).integers(0, 256, (448, 448, 3), np.uint8)
        yield Conversation((Turn.question(QUESTION, [Picture("", pixels, 448, 448)]),))


def _video(budget: Budget, seed: int) -> Conversation:
    """As many frames as the budget allows, with sound."""
    random, side = np.random.default_rng(seed), int(budget.frame_pixels**0.5)
    frames = random.integers(0, 256, (budget.max_frames, side, side, 3), np.uint8)
    times = np.linspace(0, VIDEO_SECONDS, len(frames), endpoint=False)
    sound = Sound("", random.uniform(-0.1, 0.1, VIDEO_SECONDS * HEARD_RATE).astype(np.float32))
    clip = Clip("", tuple(frames), tuple(times), VIDEO_SECONDS, side, side, sound)
    return Conversation((Turn.question("What happens?", [clip]),))
