"""The GPU path's fixed shapes, on the CPU."""

import pytest
import torch

from omni_demo.hosts.graphs import Graphed
from tests.engines.omni.code2wav.speech import (
    EXACT,
    build,
    converse,
    error,
    some_codes,
    speak,
    speak_alone,
)
from tests.traced_graphs import record_a_trace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def traces_for_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Graphed, "_record", record_a_trace)
        yield


@pytest.fixture(scope="module")
def plain(token2wav):
    return build(token2wav, solver="euler", steps=1)


@pytest.fixture(scope="module")
def graphed(token2wav, speaker):
    code2wav = build(token2wav, solver="euler", steps=1, max_batch=4)
    code2wav._capture_graphs(code2wav.voice(**speaker))
    code2wav._solve._function = None  # every solve must be a replay
    return code2wav


def test_replays_of_fixed_shapes_give_the_eager_sound(graphed, plain):
    lengths = [400, 7, 230, 61, 24, 130, 300, 350]
    for replayed, eager in zip(
        converse(graphed, lengths), speak_alone(plain, lengths), strict=True
    ):
        assert error(replayed, eager) < EXACT


@pytest.mark.parametrize("count", [60, 61, 83, 84, 155, 156, 157, 227, 228, 324])
def test_from_60_codes_up_the_vocoder_is_always_a_replay_too(graphed, plain, monkeypatch, count):
    monkeypatch.setattr(graphed._vocode, "_function", None)
    assert error(speak(graphed, some_codes(count)), speak(plain, some_codes(count))) < EXACT


def test_a_batch_runs_in_the_smallest_graph_that_holds_it_or_else_eagerly():
    plus_rows = Graphed(lambda x: (x + len(x),))
    for rows in [4, 2]:
        plus_rows.capture(torch.zeros(rows, 1))
    ran_with = [plus_rows(torch.zeros(rows, 1))[0].flatten().tolist() for rows in [1, 2, 3, 5]]
    assert ran_with == [[2], [2] * 2, [4] * 3, [5] * 5]
    assert plus_rows(torch.zeros(1, 2))[0].tolist() == [[1, 1]]


def test_control_a_function_that_reads_a_value_cannot_be_recorded():
    with pytest.raises(RuntimeError, match="data-dependent"):
        Graphed(lambda x: (x + x.item(),)).capture(torch.zeros(1, 1))
