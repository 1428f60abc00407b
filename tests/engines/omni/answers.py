"""Running the engine, and comparing what it did with the reference."""

import asyncio
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from omni_demo.conversation import Answer, Settings
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni.engine import READ_ALOUD
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.hosts.torch.host import TorchHost
from omni_demo.measure.omni_reference import OmniReference
from tests.engines.omni.inputs import asking

MAX_TOKENS = 8
LOGPROB_BOUND = 1e-4


@dataclass
class Recorded(Answer):
    """An answer that also keeps its events."""

    events: list = field(default_factory=list)

    def add(self, event):
        super().add(event)
        self.events.append(event)

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def trace(self, stage):
        return next(trace for trace in self.traces if trace.stage == stage)

    @property
    def samples(self):
        return np.concatenate([speech.samples for speech in self.speech])

    @property
    def told(self):
        return " ".join(self.notices)


async def answer(engine, conversation, max_tokens=MAX_TOKENS, **settings):
    settings = Settings(max_tokens=max_tokens, trace=True, **settings)
    return await Recorded.of(engine.answer(conversation, settings))


async def first(events, kind):
    async for event in events:
        if isinstance(event, kind):
            return event
    raise AssertionError(f"no {kind.__name__} came")


def reference_for(profile, **options):
    return OmniReference(open_checkpoint(profile), profile, **options)


def assert_same_choices(trace, choices):
    assert list(trace.tokens) == choices.tokens
    np.testing.assert_allclose(trace.logprobs, choices.logprobs, rtol=0, atol=LOGPROB_BOUND)


def assert_matches(got, reference, conversation, max_tokens=MAX_TOKENS, voice="Chelsie"):
    thought = reference.think(conversation, max_tokens)
    assert got.done.prompt_tokens == len(thought.prompt_rows)
    assert_same_choices(got.trace("thinker"), thought.reply)
    assert_same_choices(got.trace("talker"), reference.talk(thought, voice))


def to_say(reference, text):
    """What the thinker is asked for a text that it must say, and the text's tokens."""
    return asking(text=READ_ALOUD + text), reference.processor.tokenizer.encode(text)


async def assert_seed_holds(engine, step_tokens):
    """First with a prompt that is read in chunks, and then from the cache, beside others."""
    question, talker = asking(text="seed " * (step_tokens // 4)), engine.pipeline.talker
    drawing = talker._stage.model_copy(update={"temperature": 1})
    with patch.object(talker, "_stage", drawing):
        alone = await answer(engine, question, 4, temperature=1.5, seed=-1)
        other, again, _ = await asyncio.gather(
            *(answer(engine, question, 4, temperature=1.5, seed=seed) for seed in (2, -1, None))
        )
    assert alone.done.prompt_tokens > step_tokens
    assert again.text == alone.text != other.text
    assert again.trace("talker").rows.tolist() == alone.trace("talker").rows.tolist()
    np.testing.assert_allclose(again.samples, alone.samples, atol=1e-3)


def changed(profile, **changes):
    """A copy of the profile. A dict changes those keys of a section."""
    for key, value in changes.items():
        if isinstance(value, dict):
            changes[key] = getattr(profile, key).model_copy(update=value)
    return profile.model_copy(update=changes)


_loaded = []  # a profile and its engine. vLLM's state is process-wide, so there is one at most.


def shared_engine(profile):
    """The last test's engine, if it has this profile and is still alive."""
    if not _loaded or _loaded[0] != profile or _loaded[1].failure:
        unload()
        _loaded[:] = profile, load_engine(profile)
    return _loaded[1]


def unload():
    if _loaded:
        _loaded[1].close()
        _loaded.clear()


@contextmanager
def running(profile, **changes):
    """An engine of this test's own."""
    unload()
    with closing(load_engine(changed(profile, **changes))) as engine:
        yield engine


@contextmanager
def scheduled(stage):
    """Collects what vLLM computes in each step of a stage."""
    scheduler, steps = stage.host.scheduler, []
    original = scheduler.on_scheduled

    def note(work):
        steps.append(work)
        original(work)

    scheduler.on_scheduled = note
    try:
        yield steps
    finally:
        scheduler.on_scheduled = original


@contextmanager
def computed(stage):
    """Collects how many positions either host computes in each step of a stage."""
    step, counts = stage.host.step, []

    def note(*arguments):
        outputs = step(*arguments)
        counts.extend(output.computed for output in outputs)
        return outputs

    with patch.object(stage.host, "step", note):
        yield counts


@contextmanager
def starting_together(host, count):
    """Holds the host until so many requests wait, however unevenly they arrive."""
    scheduler = host.scheduler
    original = scheduler.may_run

    def once_all_are_in(request_id, tokens):
        if len(scheduler.requests) >= count:
            scheduler.may_run = original
        return False

    scheduler.may_run = once_all_are_in
    try:
        yield scheduler
    finally:
        scheduler.may_run = original


def held_by(host):
    """Requests, and on vLLM their input rows and KV blocks too."""
    if isinstance(host, TorchHost):
        return len(host.running)
    pool = host.scheduler.kv_cache_manager.block_pool
    blocks = pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()
    return len(host.scheduler.requests) + len(host.running) + len(host._rows) + blocks


def held(engine):
    """What the three stages still hold."""
    pipeline = engine.pipeline
    jobs = pipeline.thinker._writing, pipeline.talker._talking, pipeline.code2wav.speaking
    return sum(map(len, jobs)) + held_by(pipeline.thinker.host) + held_by(pipeline.talker.host)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110 (other threads bring it about, and signal nothing)
            await asyncio.sleep(0.005)


async def emptied(engine):
    await until(lambda: not held(engine))
