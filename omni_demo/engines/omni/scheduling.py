"""Whose step comes next, and on which thread.

One thread steps the thinker and the talker in turn, since their hosts share process-wide state.
A second runs code2wav. The aim of every choice here is that nobody's playback runs dry.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.pipeline import HandOver, Pipeline
from omni_demo.engines.relay import Emit
from omni_demo.hosts.loop import StepLoop

SAFE_LEAD_S = 1.0  # a talker this far ahead of its listener can wait out a prefill step
MAX_TALKER_STEPS = 3  # to one of the thinker's
PREFILL_REST = 3  # while a talker is short of lead, prefill rests this many times as long as it ran


class Scheduler:
    def __init__(self, load_pipeline: Callable[[ExitStack, HandOver], Pipeline]) -> None:
        """`load_pipeline` runs on the thread that will step it, and stacks up what to close."""
        self._prefill_rests_until = 0.0

        def load(loaded: ExitStack) -> None:
            self.pipeline = load_pipeline(loaded, lambda *order: self._speaking.call_soon(*order))
            self._on_cpu = self.pipeline.thinker.host.device.type == "cpu"
            if not self.pipeline.speaks:
                return
            if self._on_cpu:  # each of our two threads gets a team of its own
                loaded.callback(torch.set_num_threads, threads := torch.get_num_threads())
                torch.set_num_threads(max(1, threads // 2))
            self._speaking = StepLoop(
                "code2wav", self._speak, on_failure=lambda error: self._stepping.stop(error)
            )
            loaded.callback(self._speaking.close)

        self._stepping = StepLoop("step", self._step, load)

    @property
    def failure(self) -> BaseException | None:
        return self._stepping.failure

    async def run(self, job: Job, emit: Emit) -> None:
        """Emit the job's events until it ends. If this is cancelled, so is the job."""
        self._stepping.submit(self.pipeline.start, job)
        try:
            await job.relay_to(emit)
        finally:
            job.close()
            self._stepping.call_soon(self.pipeline.abort, job)

    def close(self) -> None:
        self._stepping.close()

    def _step(self) -> bool:
        thought = self._think()
        if not self.pipeline.speaks:
            return thought
        talked = self._talk()
        if self._on_cpu:  # without CUDA graphs both threads need the interpreter: turns are quicker
            self._speaking.idle.wait(timeout=1)
        return thought or talked

    def _think(self) -> bool:
        """A long prompt must not starve those who speak, nor they it."""
        pipeline = self.pipeline
        if not pipeline.thinker.host.busy:
            return False
        started = time.monotonic()
        speakers_can_wait = not (pipeline.speaks and self._short_of_lead(pipeline.talker.talking))
        pipeline.think(prefill=speakers_can_wait or started >= self._prefill_rests_until)
        if pipeline.thinker.prefilled:
            now = time.monotonic()
            self._prefill_rests_until = now + PREFILL_REST * (now - started)
        return True

    def _talk(self) -> bool:
        """One step, and more while someone who has rows to go on is about to run dry."""
        talker = self.pipeline.talker
        if not talker.host.busy:
            return False
        for _ in range(MAX_TALKER_STEPS):
            self.pipeline.talk()
            if not self._short_of_lead(talker.ready):
                break
        return True

    def _speak(self) -> bool:
        if ready := self.pipeline.code2wav.ready:
            self.pipeline.speak(sorted(ready, key=_runs_dry_at))
        return bool(ready)

    def _short_of_lead(self, jobs: list[Job]) -> bool:
        """Whether any talker is less than SAFE_LEAD_S ahead of its listener."""
        now, rate = time.monotonic(), self.pipeline.talker.CODES_PER_SECOND
        return any(
            job.first_sound_at is None
            or job.first_sound_at + len(job.codes) / rate < now + SAFE_LEAD_S
            for job in jobs
        )


def _runs_dry_at(job: Job) -> float:
    """A first chunk goes before all others: it is the shortest, and each answer has only one."""
    return job.first_sound_at + job.sound_seconds if job.first_sound_at else -math.inf
