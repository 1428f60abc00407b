"""What Prometheus is told of every answer, whichever front end asked for it."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from omni_demo.conversation import Conversation, Done, Event, Settings, Speech
from omni_demo.engines.protocol import Engine
from omni_demo.errors import BusyError, InputError

OUTCOMES = ("done", "cancelled", "refused", "busy", "failed")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.first_sound = Histogram(
            "omni_first_sound_seconds",
            "From a question to its first sound, the wait in the queue included.",
            buckets=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30),
            registry=self.registry,
        )
        self.real_time_factor = Histogram(
            "omni_real_time_factor",
            "The seconds that a spoken answer took, for each second of its speech.",
            buckets=(0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 5),
            registry=self.registry,
        )
        self.gaps = Counter("omni_gaps", "Pauses in playback.", registry=self.registry)
        self.gap_seconds = Counter(
            "omni_gap_seconds", "How long the pauses in playback lasted.", registry=self.registry
        )
        self.running = Gauge("omni_answers_running", "Answers under way.", registry=self.registry)
        self.waiting = Gauge(
            "omni_answers_waiting", "Answers not yet begun.", registry=self.registry
        )
        self.answers = Counter(
            "omni_answers", "Answers, by how they ended.", ["outcome"], registry=self.registry
        )
        for outcome in OUTCOMES:
            self.answers.labels(outcome)  # a rate needs the zero before the first one


class MeteredEngine:
    """An engine whose answers are counted and timed. All else is the engine's own."""

    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine = engine
        self._metrics = metrics

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def answer(
        self, conversation: Conversation, settings: Settings
    ) -> AsyncGenerator[Event, None]:
        metrics = self._metrics
        started, spoken_s, outcome = time.perf_counter(), 0.0, "cancelled"
        # The real queue may be on another machine, so an answer waits until its first event.
        (gauge := metrics.waiting).inc()
        try:
            async with aclosing(self._engine.answer(conversation, settings)) as events:
                async for event in events:
                    if gauge is metrics.waiting:
                        gauge.dec()
                        (gauge := metrics.running).inc()
                    elapsed_s = time.perf_counter() - started
                    if isinstance(event, Speech) and event.seconds:
                        if not spoken_s:
                            metrics.first_sound.observe(elapsed_s)
                        spoken_s += event.seconds
                    elif isinstance(event, Done):
                        outcome = "done"
                        metrics.gaps.inc(event.timings.gaps.count)
                        metrics.gap_seconds.inc(event.timings.gaps.seconds)
                        if spoken_s:
                            metrics.real_time_factor.observe(elapsed_s / spoken_s)
                    yield event
        except Exception as error:
            outcome = _outcome_of(error)
            raise
        finally:
            gauge.dec()
            metrics.answers.labels(outcome).inc()


def _outcome_of(error: Exception) -> str:
    if isinstance(error, BusyError):
        return "busy"
    return "refused" if isinstance(error, InputError) else "failed"
