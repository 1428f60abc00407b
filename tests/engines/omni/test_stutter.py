"""What a listener hears from each card, on a simulated clock. The costs are estimates."""

from dataclasses import dataclass, replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from omni_demo.conversation import Gaps, Speech
from omni_demo.engines.omni.job import TalkerPace
from omni_demo.engines.omni.qwen2_5.code2wav.stream import CODE_DEADLINE_S, Progress, Stream
from omni_demo.engines.omni.qwen2_5.code2wav.units import (
    BLOCK_CODES,
    CODES_PER_SECOND,
    FRAMES_PER_CODE,
)
from omni_demo.engines.omni.scheduling import _runs_dry_at
from omni_demo.playback import PLAYER_BUFFER_S, Playback

REPLY_TOKENS = (10, 20, 30, 50, 100, 200, 500, 1000)
CODES_PER_TOKEN = 15


@dataclass(frozen=True)
class Card:
    code_ms: float  # a thinker step and a talker step
    talker_ms: float
    chunk_ms: float  # code2wav's first chunk. Its largest is taken to cost twice that


H100, SLOW_H100 = Card(11, 4, 50), Card(13, 4, 65)
RTX_4090, L40S = Card(16, 6, 80), Card(27, 6.5, 80)
L4, SLOW_L4 = Card(32, 11, 150), Card(44, 12, 150)
CARDS = (H100, SLOW_H100, RTX_4090, L40S, L4, SLOW_L4)


def arrivals(card, tokens):
    """Each chunk and when it is made, as a real Stream cuts them."""
    stream, pace = Stream(None, 0, 1, Progress(past=None, mel=None)), TalkerPace()
    total, now, made_at, chunks = tokens * CODES_PER_TOKEN, 0.0, 0.0, []
    for code in range(1, total + 1):
        now += (card.code_ms if code <= tokens else card.talker_ms) / 1000
        stream.feed([0])
        if code % BLOCK_CODES == 0:
            pace.add_block(now, BLOCK_CODES * CODE_DEADLINE_S)
        if code == total:
            stream.end()
        while stream.ready:
            chunk, before = stream.next_chunk(), stream.progress
            made_at = max(made_at, now) + card.chunk_ms * (chunk.shape.window_blocks + 3) / 5000
            frames = np.empty(chunk.spoken_frames - before.spoken_frames)
            chunks.append((Speech(frames, CODES_PER_SECOND * FRAMES_PER_CODE, pace.speed), made_at))
            settled, spoken = chunk.settled_frames, chunk.spoken_frames
            stream.advance(
                replace(
                    before, chunks=before.chunks + 1, settled_frames=settled, spoken_frames=spoken
                )
            )
    return chunks


def silences(chunks):
    """The page's player, given each chunk at its time."""
    ends_at, heard = 0.0, []
    for speech, at in chunks:
        starts_at = at + PLAYER_BUFFER_S if ends_at < at else ends_at
        heard.append((starts_at, ends_at := starts_at + speech.seconds))
    return [start - end for (_, end), (start, _) in pairwise(heard) if start > end]


def listen(card, tokens):
    """The wait at the start, the silences that the player makes, and those that are reported."""
    chunks, playback, given, held = arrivals(card, tokens), Playback(), [], []
    ended_at = chunks[-1][1]
    for (speech, at), next_at in zip(chunks, [at for _, at in chunks[1:]] + [None], strict=True):
        due_at = min(playback.add(speech, at), ended_at)
        held.append(speech)
        if next_at is None or due_at <= next_at:
            given += [(each, due_at) for each in held]
            held.clear()
    assert playback.wait_s(ended_at) == pytest.approx(given[0][1] - chunks[0][1])
    return playback.wait_s(ended_at), silences(given), playback.gaps(ended_at)


@pytest.mark.parametrize("tokens", REPLY_TOKENS)
@pytest.mark.parametrize("code_ms", [8, 11, 12])
def test_a_card_that_keeps_up_plays_at_once_and_never_pauses(code_ms, tokens):
    for chunk_ms in (50, 130):  # in bfloat16, and in float32
        card = replace(H100, code_ms=code_ms, chunk_ms=chunk_ms)
        assert listen(card, tokens) == (pytest.approx(0), [], Gaps())


@pytest.mark.parametrize("card", CARDS[:-1])
def test_a_reply_that_is_written_before_its_first_sound_plays_at_once(card):
    assert listen(card, 10)[0] == 0


@pytest.mark.parametrize("code_ms", [12.5, 13, 14, 16, 18, 20])
def test_a_short_wait_is_enough_where_only_the_opening_chunks_would_be_late(code_ms):
    card = replace(H100, code_ms=code_ms, chunk_ms=130)
    for tokens in REPLY_TOKENS:
        wait_s, heard, _ = listen(card, tokens)
        assert heard == []
        assert wait_s <= (code_ms - 12) / 4  # 1 s at 16 ms


@pytest.mark.parametrize("tokens", REPLY_TOKENS)
@pytest.mark.parametrize("card", CARDS)
def test_pauses_are_few_and_long_and_reported_as_they_are_heard(card, tokens):
    wait_s, heard, reported = listen(card, tokens)
    assert wait_s <= 2 + 1e-9
    assert len(heard) <= 5
    assert all(seconds > 0.5 for seconds in heard)
    assert reported == Gaps(len(heard), pytest.approx(sum(heard)))


@pytest.mark.parametrize(
    ("card", "fewest"), [(SLOW_H100, 1), (RTX_4090, 3), (L40S, 15), (L4, 15), (SLOW_L4, 15)]
)
def test_control_the_players_own_buffer_stutters(card, fewest):
    heard = silences(arrivals(card, 1000))
    assert len(heard) >= fewest
    assert min(heard) < 0.5


def test_a_first_chunk_goes_before_all_others_and_then_whoever_runs_dry_soonest():
    long_dry, ahead, new = (
        SimpleNamespace(first_sound_at=at, sound_seconds=seconds)
        for at, seconds in [(1.0, 0.24), (1.0, 1e9), (None, 0.0)]
    )
    assert sorted([ahead, long_dry, new], key=_runs_dry_at) == [new, long_dry, ahead]
