"""The Omni engine against plain transformers: the same weights, inputs and reply length."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from statistics import median
from unittest.mock import patch

import numpy as np
from transformers import Qwen3OmniMoeForConditionalGeneration

from omni_demo.conversation import Answer, Conversation, Settings, Speech, Text, Turn
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.code2wav import CODES_PER_SECOND, SAMPLE_RATE
from omni_demo.engines.protocol import Progress
from omni_demo.hosts.gpu import find_gpu
from omni_demo.hosts.loop import give_memory_back
from omni_demo.hosts.machine import check_machine, obstacle
from omni_demo.hosts.torch.device import device_for
from omni_demo.measure import qwen3_reference
from omni_demo.measure.omni_reference import OmniReference
from omni_demo.measure.rows import Row
from omni_demo.media import SAMPLE_RATE as HEARD_RATE
from omni_demo.media import Budget, Clip, Picture, Sound
from omni_demo.profiles import OmniProfile
from omni_demo.profiles.schema import TalkerStage

LONG_REPLY, SHORT_REPLY = 200, 20  # tokens
CONVERSATIONS = 8
RUNS, QUICK_RUNS = 3, 15
USUAL_CODES_PER_TOKEN = 15
VIDEO_SECONDS = 120
VOICE = "Chelsie"
QUESTION = "Tell a long story about this picture."


def rows(profile: OmniProfile, progress: Progress) -> list[Row]:
    """Qwen2.5-Omni's. One side is loaded at a time, so a GPU that holds the engine can run this."""
    profile = _comparable(profile)
    baseline = time_baseline(profile, progress, LONG_REPLY, RUNS)
    give_memory_back()
    with started(profile, progress) as engine:
        progress("Timing the engine", None)
        measured = asyncio.run(_ours(engine, profile.media, baseline))

    on_torch = profile.model_copy(update={"host": "torch"})
    if reason := obstacle(on_torch, find_gpu()):
        progress(f"There is no row for the torch host, because {reason}", None)
        return measured
    with started(on_torch, progress) as engine:
        progress("Timing the torch host", None)
        seconds = asyncio.run(median_first_sound_s(engine, questions(), QUICK_RUNS))
    return [
        *measured,
        Row.cost("omni-torch-first-sound", "ms", 1000 * seconds, 1000 * baseline.first_sound_s),
    ]


def qwen3_rows(profile: OmniProfile, progress: Progress) -> list[Row]:
    profile = _comparable(profile)
    baseline = _time_generate(profile, progress)
    give_memory_back()
    with started(profile, progress) as engine:
        progress("Timing the engine", None)
        return asyncio.run(_answer_rows("qwen3", engine, questions(), baseline))


def _comparable(profile: OmniProfile) -> OmniProfile:
    """Greedy, so that both sides say the same; bounded, since a greedy talker may never stop."""
    profile, _ = check_machine(profile)
    talker = bounded(profile.talker).model_copy(update={"temperature": 0})
    thinker = profile.thinker.model_copy(update={"repetition_penalty": 1})
    return profile.model_copy(update={"temperature": 0, "thinker": thinker, "talker": talker})


@dataclass(frozen=True)
class Baseline:
    """Plain transformers. It answers one at a time, and its first sound is its whole answer."""

    first_sound_s: float
    speech_rate: float  # seconds of speech a second
    codes_per_s: float = np.nan  # of the thinker and the talker alone, from the question on


def time_baseline(profile: OmniProfile, progress: Progress, max_tokens: int, runs: int) -> Baseline:
    progress("Timing plain transformers", None)
    reference = OmniReference(
        open_checkpoint(profile, progress).download(), profile, device_for(profile).type
    )

    def answer(question: Conversation, max_tokens: int) -> tuple[float, float, float]:
        since = time.perf_counter()
        codes = reference.talk(reference.think(question, max_tokens), VOICE).tokens
        codes_per_s = len(codes) / (time.perf_counter() - since)
        speech_seconds = len(reference.sound(codes, VOICE)) / SAMPLE_RATE
        seconds = time.perf_counter() - since
        return seconds, speech_seconds / seconds, codes_per_s

    return _medians(answer, max_tokens, runs)


def _time_generate(profile: OmniProfile, progress: Progress) -> Baseline:
    """Qwen3-Omni's baseline is transformers' own `generate`."""
    progress("Timing plain transformers", None)
    checkpoint = open_checkpoint(profile, progress).download()
    model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(
        None, config=checkpoint.config, state_dict=dict(checkpoint.weights()), dtype=profile.dtype
    ).to(device_for(profile))

    def answer(question: Conversation, max_tokens: int) -> tuple[float, float]:
        since = time.perf_counter()
        samples = qwen3_reference.generate(
            model, checkpoint.processor, profile, question, max_tokens, VOICE
        ).samples.cpu()
        seconds = time.perf_counter() - since
        return seconds, len(samples) / SAMPLE_RATE / seconds

    return _medians(answer, LONG_REPLY, RUNS)


def _medians(
    answer: Callable[[Conversation, int], tuple[float, ...]], max_tokens: int, runs: int
) -> Baseline:
    asked = questions()
    answer(next(asked), 2)  # it is warmed up too
    timed = [answer(next(asked), max_tokens) for _ in range(runs)]
    return Baseline(*map(median, zip(*timed, strict=True)))


def bounded(talker: TalkerStage) -> TalkerStage:
    """To the usual length of speech."""
    codes_per_token = min(talker.codes_per_token, USUAL_CODES_PER_TOKEN)
    return talker.model_copy(update={"codes_per_token": codes_per_token})


@contextmanager
def started(profile: OmniProfile, progress: Progress) -> Iterator[OmniEngine]:
    with closing(OmniEngine(profile, progress)) as engine:
        engine.start(progress)
        yield engine


async def _answer_rows(
    name: str, engine: OmniEngine, asked: Iterator[Conversation], baseline: Baseline
) -> list[Row]:
    """Those that both models have."""
    from omni_demo.measure import live_turn  # `measure.gpu` runs without its libraries

    pairs = [
        [await first_sound_s(engine, next(asked), size) for size in (LONG_REPLY, SHORT_REPLY)]
        for _ in range(QUICK_RUNS)
    ]
    long_s, short_s = map(median, zip(*pairs, strict=True))
    rates = [await _speech_rate(engine, asked) for _ in range(RUNS)]
    return [
        Row.cost(f"{name}-first-sound", "ms", 1000 * long_s, 1000 * baseline.first_sound_s),
        Row.cost(f"{name}-first-sound-flat", "ms", 1000 * long_s, 1000 * short_s),
        Row.rate(f"{name}-throughput", "s of speech per s", median(rates), baseline.speech_rate),
        await live_turn.row(engine),
    ]


async def _ours(engine: OmniEngine, budget: Budget, baseline: Baseline) -> list[Row]:
    asked = questions()
    measured = await _answer_rows("omni", engine, asked, baseline)
    alone = median([await codes_per_s(engine, next(asked), LONG_REPLY) for _ in range(RUNS)])
    measured.append(Row.rate("omni-thinker-talker", "codes per s", alone, baseline.codes_per_s))
    if engine.plan.answers_at_once == 1:  # the video would wait its turn
        return measured
    loaded = [await _codes_beside(engine, next(asked), video(budget, run)) for run in range(RUNS)]
    beside = Row.rate("omni-talker-beside-video", "codes per s", median(loaded), CODES_PER_SECOND)
    return [*measured, beside]


async def first_sound_s(engine: OmniEngine, question: Conversation, max_tokens: int) -> float:
    await asyncio.sleep(0.2)  # until the last answer has left every stage
    since = time.perf_counter()
    async with aclosing(engine.answer(question, _settings(max_tokens))) as events:
        await anext(event async for event in events if isinstance(event, Speech))
        return time.perf_counter() - since


async def median_first_sound_s(
    engine: OmniEngine, asked: Iterator[Conversation], runs: int
) -> float:
    return median([await first_sound_s(engine, next(asked), LONG_REPLY) for _ in range(runs)])


async def codes_per_s(engine: OmniEngine, question: Conversation, max_tokens: int) -> float:
    """The thinker and the talker alone: their codes are counted, and make no sound."""
    counted: list[int] = []

    def count(job: Job, codes: list[int], is_last: bool) -> None:
        counted.extend(codes)
        if is_last:
            job.finished("speech")

    await asyncio.sleep(0.2)
    with patch.object(engine.pipeline.code2wav, "take_codes", count):
        since = time.perf_counter()
        await Answer.of(engine.answer(question, _settings(max_tokens)))
        return len(counted) / (time.perf_counter() - since)


async def _speech_rate(engine: OmniEngine, asked: Iterator[Conversation]) -> float:
    async def speech_seconds(question: Conversation) -> float:
        events = engine.answer(question, _settings(LONG_REPLY))
        return sum([event.seconds async for event in events if isinstance(event, Speech)])

    since = time.perf_counter()
    seconds = await asyncio.gather(*map(speech_seconds, itertools.islice(asked, CONVERSATIONS)))
    return sum(seconds) / (time.perf_counter() - since)


async def _codes_beside(engine: OmniEngine, question: Conversation, other: Conversation) -> float:
    """A talker's pace, from its first sound on, while another user's video is read."""
    async with (
        aclosing(engine.answer(question, _settings(2 * LONG_REPLY))) as speaking,
        aclosing(engine.answer(other, Settings(speak=False, max_tokens=SHORT_REPLY))) as reading,
    ):
        await anext(event async for event in speaking if isinstance(event, Speech))
        job = engine.pipeline.talker.talking[-1]
        since, codes = time.perf_counter(), len(job.codes)
        await anext(event async for event in reading if isinstance(event, Text))
        return (len(job.codes) - codes) / (time.perf_counter() - since)


def _settings(max_tokens: int) -> Settings:
    return Settings(voice=VOICE, max_tokens=max_tokens)


def questions() -> Iterator[Conversation]:
    """Each about a new picture, so that no cache has seen it."""
    for seed in itertools.count():
        pixels = np.random.default_rng(seed).integers(0, 256, (448, 448, 3), np.uint8)
        yield Conversation((Turn.question(QUESTION, [Picture("", pixels, 448, 448)]),))


def video(budget: Budget, seed: int) -> Conversation:
    """As many frames as the budget allows, with sound."""
    random, side = np.random.default_rng(seed), int(budget.frame_pixels**0.5)
    frames = random.integers(0, 256, (budget.max_frames, side, side, 3), np.uint8)
    times = np.linspace(0, VIDEO_SECONDS, len(frames), endpoint=False)
    sound = Sound("", random.uniform(-0.1, 0.1, VIDEO_SECONDS * HEARD_RATE).astype(np.float32))
    clip = Clip("", tuple(frames), tuple(times), VIDEO_SECONDS, side, side, sound)
    return Conversation((Turn.question("What happens?", [clip]),))
