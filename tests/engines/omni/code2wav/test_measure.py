import pytest
import torch

from omni_demo.measure import code2wav as measure


@pytest.fixture(scope="module")
def bench():
    return measure.Bench(measure.SMALL_SIZE, "cpu", "euler", 1)


def test_peak_memory_counts_what_is_held_at_once_and_a_view_as_nothing():
    with measure.PeakMemory() as memory:
        for _ in range(3):
            torch.zeros(250)
        held = [torch.zeros(100), torch.zeros(200)]
        held.append(held[0][:50])
    assert memory.peak_bytes == 1200


@pytest.mark.slow
def test_memory_is_flat_from_6_to_60_seconds(bench):
    assert bench._peak_megabytes(60) == pytest.approx(bench._peak_megabytes(6), rel=0.02)


@pytest.mark.slow
def test_every_row_is_reported_under_its_name(bench, monkeypatch):
    monkeypatch.setattr(measure, "REAL_SIZE", measure.SMALL_SIZE)
    monkeypatch.setattr(measure, "LONG_SECONDS", 2)
    monkeypatch.setattr(measure, "SHORT_SECONDS", 1)
    rows = measure.rows("euler", 1) + bench.streams(baseline_seconds=1.0, count=2)
    assert {row.name.removeprefix("code2wav-") for row in rows if row.ratio > 0} == {
        "first-chunk",
        "one-stream",
        "streams",
        "flat-time",
        "flat-memory",
    }
