"""What /metrics tells Prometheus."""

from contextlib import aclosing, suppress

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from omni_demo.conversation import Text
from omni_demo.engines.admission import AdmissionQueue
from omni_demo.errors import BusyError, InputError
from tests.web.line import connected
from tests.web.openai.calling import SPOKEN, ask, client_of, unread_request
from tests.web.scripted import endless, tone
from tests.web.servers import eventually, in_thread


@pytest.fixture
def server():
    with in_thread() as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


def scrape(server):
    text = httpx.get(f"{server.url}metrics", timeout=60).text
    return {
        ":".join([sample.name.removeprefix("omni_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_spoken_answers_are_timed_and_written_ones_are_not(server, engine, client):
    engine.script = lambda: [Text("Hi."), 0.2, tone(50), 0.3, tone(50)]
    ask(client, **SPOKEN)
    ask(client)
    seen = scrape(server)
    assert seen["first_sound_seconds_count"] == seen["real_time_factor_count"] == 1
    assert seen["first_sound_seconds_sum"] >= 0.2
    assert seen["first_sound_seconds_sum"] + 0.29 <= seen["real_time_factor_sum"] * 100 < 50


def test_the_page_and_the_api_share_one_queue(server, engine, client, monkeypatch):
    line = AdmissionQueue(running=1, waiting=2)

    async def in_turn(*asked, answer=engine.answer):
        with line.admit():
            async with line.place, aclosing(answer(*asked)) as events:
                async for event in events:
                    yield event

    def queue():
        seen = scrape(server)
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


def test_a_stream_that_a_stop_sequence_ends_counts_as_cancelled(server, engine, client):
    engine.script = endless
    list(ask(client, stream=True, stop="on"))
    eventually(lambda: scrape(server)["answers_total:cancelled"] == 1)


def test_answers_are_counted_by_how_they_ended(server, engine):
    for step in (Text("Hi."), InputError("No."), BusyError("No."), RuntimeError()):
        engine.script = lambda step=step: [step]
        with suppress(openai.APIStatusError):
            ask(client_of(server))
    seen = scrape(server)
    outcomes = ("done", "refused", "busy", "failed", "cancelled")
    assert [seen[f"answers_total:{outcome}"] for outcome in outcomes] == [1, 1, 1, 1, 0]
