"""What /metrics tells Prometheus."""

from contextlib import aclosing, suppress

import openai
import pytest

from omni_demo.conversation import Text
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.errors import BusyError, InputError
from tests.web.line import connected
from tests.web.openai.calling import SPOKEN, ask, client_of, scrape, unread_request
from tests.web.scripted import endless, tone
from tests.web.servers import eventually


@pytest.fixture
def counted(server):
    """What the metrics have gained during this test."""
    eventually(lambda: scrape(server)["answers_running"] == 0)
    before = scrape(server)
    return lambda: {name: value - before[name] for name, value in scrape(server).items()}


def test_spoken_answers_are_timed_and_written_ones_are_not(counted, engine, client):
    engine.script = lambda: [Text("Hi."), 0.2, tone(50), 0.3, tone(50)]
    ask(client, **SPOKEN)
    ask(client)
    seen = counted()
    assert seen["first_sound_seconds_count"] == seen["real_time_factor_count"] == 1
    assert seen["first_sound_seconds_sum"] >= 0.2
    assert seen["first_sound_seconds_sum"] + 0.29 <= seen["real_time_factor_sum"] * 100 < 50


def test_gaps_are_counted(counted, engine, client):
    engine.script = lambda: [Text("Hi."), tone(0.01), 0.3, tone(0.01)]
    ask(client, **SPOKEN)
    seen = counted()
    assert seen["gaps_total"] == 1
    assert seen["gap_seconds_total"] > 0.25


def test_the_page_and_the_api_share_one_queue(counted, server, engine, client, monkeypatch):
    line = AdmissionQueue(running=1, waiting=2)

    async def in_turn(*asked, answer=engine.answer):
        with line.admit():
            async with line.place, aclosing(answer(*asked)) as events:
                async for event in events:
                    yield event

    def queue():
        seen = counted()
        return seen["answers_running"], seen["answers_waiting"], seen["answers_total:cancelled"]

    monkeypatch.setattr(engine, "answer", in_turn)
    engine.script = endless
    with connected(server) as page:
        page.send("ask", text="Go on.")
        eventually(lambda: queue() == (1, 0, 0))
        with unread_request(server), unread_request(server, stream=True):
            eventually(lambda: queue() == (1, 2, 0))
            with pytest.raises(openai.RateLimitError, match="Too many people"):
                ask(client, stream=True)
        eventually(lambda: queue() == (1, 0, 2))
    eventually(lambda: queue() == (0, 0, 3))


def test_a_stream_that_a_stop_sequence_ends_counts_as_cancelled(counted, engine, client):
    engine.script = endless
    list(ask(client, stream=True, stop="on"))
    eventually(lambda: counted()["answers_total:cancelled"] == 1)


def test_answers_are_counted_by_how_they_ended(counted, server, engine):
    for step in (Text("Hi."), InputError("No."), BusyError("No."), RuntimeError()):
        engine.script = lambda step=step: [step]
        with suppress(openai.APIStatusError):
            ask(client_of(server))
    seen = counted()
    outcomes = ("done", "refused", "busy", "failed", "cancelled")
    assert [seen[f"answers_total:{outcome}"] for outcome in outcomes] == [1, 1, 1, 1, 0]
