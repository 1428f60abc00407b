"""Running the engine, watching its batches, and recordings to give it."""

import asyncio
import itertools
from contextlib import closing, contextmanager

import numpy as np

from omni_demo.engines.loading import load_engine
from omni_demo.media import SAMPLE_RATE, Sound
from tests.engines.cascade.asking import ASSETS, read
from tests.engines.omni.answers import changed

QUESTION, DIRECTIONS, VOICEMAIL = (
    read(ASSETS / f"{name}.mp3") for name in ("question", "directions", "voicemail")
)
_seeds = itertools.count()


def running(profile, **changes):
    """vLLM's state is process-wide, so only one of these may be open at a time."""
    return closing(load_engine(changed(profile, **changes)))


def unheard(sound, seconds=None):
    """The same speech, repeated to a length if need be, with a hiss that no cache has seen."""
    samples = np.resize(
        sound.samples, int(seconds * SAMPLE_RATE) if seconds else sound.samples.shape
    )
    hiss = np.random.default_rng(next(_seeds)).normal(0, 1e-3, len(samples))
    return Sound(sound.name, (samples + hiss).astype(np.float32))


@contextmanager
def batches(engine, together=1):
    """Collects each step's (request, its first token). Holds all until `together` are waiting."""
    scheduler, steps = engine.decoder.host.scheduler, []
    before = scheduler.may_run, scheduler.on_scheduled

    def note(work):
        running = engine.decoder._running
        steps.extend([[(running[one.request_id], one.start) for one in work]] if work else [])

    def once_all_are_in(request_id, tokens):
        if len(scheduler.requests) >= together:
            scheduler.may_run = before[0]
        return False

    scheduler.may_run, scheduler.on_scheduled = once_all_are_in, note
    try:
        yield steps
    finally:
        scheduler.may_run, scheduler.on_scheduled = before


def with_sound(steps):
    return {request for step in steps for request, _ in step if request.prompt.audio}


async def emptied(engine):
    """Waits until vLLM holds no request and no KV block, and nobody has a place."""
    scheduler = engine.decoder.host.scheduler
    pool = scheduler.kv_cache_manager.block_pool

    def held():
        blocks = pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()
        return scheduler.requests or blocks or engine.admission.queue.admitted

    async with asyncio.timeout(60):
        while held():  # noqa: ASYNC110 (other threads free these, and signal nothing)
            await asyncio.sleep(0.01)
