"""The policy's rules, one by one. `engines/omni/test_stutter.py` tries it on whole answers."""

import asyncio
from contextlib import suppress

import numpy as np
import pytest

from omni_demo.conversation import Gaps, Speech
from omni_demo.playback import Pacer, Playback


def piece(seconds, speed=None):
    return Speech(np.zeros(round(100 * seconds), np.float32), 100, speed)


@pytest.mark.parametrize(
    ("speech", "wait_s"),
    [
        (piece(0.2), 0),
        (piece(0.2, speed=1), 0),
        (piece(0.2, speed=30), 0),
        (piece(0.2, speed=0.8), 0.625),
        (piece(0.2, speed=0.01), 2),
        (piece(2, speed=0.01), 0),
    ],
)
def test_the_wait_at_the_start_follows_the_speed(speech, wait_s):
    assert Playback().add(speech, now=5) == pytest.approx(5 + wait_s)


def test_the_wait_ends_when_the_engine_speeds_up():
    playback = Playback()
    assert playback.add(piece(0.2, speed=0.3), now=0) == 2
    assert playback.add(piece(0.2, speed=3), now=0.1) == 0.1
    assert playback.add(piece(0.2, speed=0.3), now=0.2) == 0.2


def test_each_refill_is_longer_up_to_a_limit():
    playback = Playback()
    waits_s = [playback.add(piece(1), now) - now for now in range(0, 100, 20)]
    assert waits_s == [0, 2, 4, 8, 8]
    assert playback.gaps(ended_at=81) == Gaps(4, 21 + 21 + 23 + 12)


def test_an_answer_with_no_speech_has_no_gaps():
    assert (Playback().wait_s(1), Playback().gaps(1)) == (0, Gaps(0, 0))


async def test_held_speech_plays_in_time_though_no_more_comes():
    played = asyncio.Queue()
    with Pacer(played.put_nowait) as pacer:
        pacer.add(speech := piece(0.2, speed=0.99))
        assert played.empty()
        assert await asyncio.wait_for(played.get(), 30) is speech


@pytest.mark.parametrize(
    ("ending", "plays"), [(None, True), (OSError, True), (asyncio.CancelledError, False)]
)
async def test_held_speech_plays_at_the_end_unless_the_answer_was_stopped(ending, plays):
    pieces, played = [piece(0.2, speed=0.99), piece(0.3, speed=0.99)], []
    with suppress(OSError, asyncio.CancelledError), Pacer(played.append) as pacer:
        for speech in pieces:
            pacer.add(speech)
        if ending:
            raise ending
    await asyncio.sleep(0.05)
    assert played == pieces * plays
