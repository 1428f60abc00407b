"""Whose turn it is. The worker's clock moves only when a step moves it."""

import asyncio
import gc
import threading
import time
import weakref
from contextlib import closing

import pytest

from omni_demo.conversation import Working
from omni_demo.engines.small_models.worker import (
    PATIENCE_S,
    Worker,
    is_interrupted,
    wait_if_interrupted,
)

WORKING = Working("Listening", 0)


class Clock:
    now_s = 0.0

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def worker(clock):
    with closing(Worker(clock)) as worker:
        yield worker


def counting(count, clock=None):
    for number in range(1, count + 1):
        if clock:
            clock.now_s += 1
        yield number


def endless(clock, event):
    while True:
        time.sleep(0.001)
        clock.now_s += 1
        yield event


def one_endless_step(entered):
    yield WORKING
    entered.set()
    while True:
        time.sleep(0.001)
        wait_if_interrupted()


async def started(worker, steps, emit=lambda event: None, **options):
    """The job's task, once it has made its first step."""
    begun = asyncio.Event()
    job = asyncio.create_task(worker.run(steps, lambda e: (emit(e), begun.set()), **options))
    await begun.wait()
    return job


async def is_interrupted_by_a_newcomer(worker, held, entered, released, **options):
    """`held` is in a step that waits for `released`, and then returns `is_interrupted()`."""
    await asyncio.to_thread(entered.wait)
    newcomer = asyncio.create_task(worker.run(counting(1), lambda event: None, **options))
    await asyncio.sleep(0)
    released.set()
    await newcomer
    return await held


def held_step(entered, released, before=()):
    yield from before
    entered.set()
    released.wait()
    return is_interrupted()


async def test_a_step_that_blocks_does_not_block_the_event_loop(worker):
    entered, released = threading.Event(), threading.Event()
    held = asyncio.create_task(worker.run(held_step(entered, released), print))
    assert await is_interrupted_by_a_newcomer(worker, held, entered, released) is False


async def test_jobs_take_equal_turns(worker, clock):
    seen = []
    hog = await started(worker, endless(clock, "hog"), seen.append)
    await worker.run(counting(20, clock), seen.append)
    hog.cancel()
    assert 18 <= seen[seen.index(1) : seen.index(20)].count("hog") <= 20


async def test_a_cancelled_job_lets_go_of_all_that_it_held_even_in_mid_step(worker):
    entered, freed = threading.Event(), threading.Event()

    def holding():
        memory = Clock()
        weakref.finalize(memory, freed.set)
        yield from one_endless_step(entered)

    gc.disable()  # keys and values are too large to wait for a collection
    try:
        job = await started(worker, holding())
        await asyncio.to_thread(entered.wait)
        job.cancel()
        assert await asyncio.to_thread(freed.wait, 60)
    finally:
        gc.enable()


async def test_a_head_start_waits_for_every_answer(worker, clock):
    seen = []
    idle = await started(worker, endless(clock, "idle"), seen.append, head_start=True)
    await worker.run(counting(50, clock), seen.append)
    idle.cancel()
    assert seen[seen.index(1) :][:50] == list(range(1, 51))


@pytest.mark.parametrize("head_start", [False, True])
async def test_long_work_gives_way_in_the_middle_of_a_step(worker, head_start):
    entered, seen = threading.Event(), []
    long = await started(worker, one_endless_step(entered), head_start=head_start)
    await asyncio.to_thread(entered.wait)
    await worker.run(counting(3), seen.append)
    assert seen == [1, 2, 3] and long.cancel()


@pytest.mark.parametrize(("file", "expected"), [("cat.jpg", False), ("dog.jpg", True)])
async def test_a_head_start_finishes_the_step_that_its_own_question_needs(worker, file, expected):
    entered, released = threading.Event(), threading.Event()
    steps = held_step(entered, released)
    held = asyncio.create_task(worker.run(steps, print, head_start=True, files=["cat.jpg"]))
    assert (
        await is_interrupted_by_a_newcomer(worker, held, entered, released, files=[file])
        == expected
    )


async def test_long_work_waits_for_a_short_answer_but_gets_a_fifth_beside_a_long_one(worker, clock):
    seen = []
    long = await started(worker, endless(clock, WORKING), seen.append)
    await worker.run(counting(100, clock), seen.append)
    long.cancel()
    meanwhile = seen[seen.index(1) : seen.index(100)]
    assert meanwhile[:PATIENCE_S] == [1, 2, 3]
    assert 1 / 5 <= meanwhile.count(WORKING) / len(meanwhile) <= 1 / 3


async def test_long_work_that_has_waited_enough_is_not_interrupted(worker, clock):
    entered, released = threading.Event(), threading.Event()
    hog = await started(worker, endless(clock, "hog"))
    held = await started(worker, held_step(entered, released, before=[WORKING]))
    assert await is_interrupted_by_a_newcomer(worker, held, entered, released) is False
    hog.cancel()
