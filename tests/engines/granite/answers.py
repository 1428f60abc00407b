"""Running the engine, watching its batches, and recordings to give it."""

import itertools
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from omni_demo.conversation import Conversation, Settings, Turn
from omni_demo.media import SAMPLE_RATE, Reader, Sound
from omni_demo.presets import ASSETS
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import Recorded, held_by, starting_together, until

_PUBLISHED = load_profile("granite-speech-3.3-2b")
QUESTION, DIRECTIONS, VOICEMAIL = (
    Reader(_PUBLISHED.media, _PUBLISHED.limits).read(ASSETS / f"{name}.mp3")
    for name in ("question", "directions", "voicemail")
)
_seeds = itertools.count()


def chat(text, *media):
    return Conversation((Turn.question(text, media),))


async def ask(engine, conversation, **settings):
    settings = Settings(**{"speak": False, "max_tokens": 32, **settings})
    return await Recorded.of(engine.answer(conversation, settings))


def heard(answer):
    return [(event.name, event.text) for event in answer.heard]


def unheard(sound, seconds=None):
    """The same speech, repeated to a length if need be, with a hiss that no cache has seen."""
    samples = np.resize(
        sound.samples, int(seconds * SAMPLE_RATE) if seconds else sound.samples.shape
    )
    hiss = np.random.default_rng(next(_seeds)).normal(0, 1e-3, len(samples))
    return Sound(sound.name, (samples + hiss).astype(np.float32))


@contextmanager
def batches(engine, together=1):
    """Collects each step's (generation, its first token). Holds all until `together` wait."""
    host, steps = engine.decoder.host, []
    original = host.scheduler.on_scheduled

    def note(work):
        running = engine.decoder._running
        steps.extend([[(running[one.request_id], one.start) for one in work]] if work else [])
        original(work)

    with starting_together(host, together), patch.object(host.scheduler, "on_scheduled", note):
        yield steps


def with_sound(steps):
    return {generation for step in steps for generation, _ in step if generation.prompt.pieces}


async def emptied(engine):
    """Waits until vLLM holds no request and no KV block, and nobody has a place."""
    await until(lambda: not held_by(engine.decoder.host) and not engine.admission.queue.admitted)
