"""The third stage: one stream of code2wav for each job that speaks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.streaming import CodeStream, StreamDecoder
from omni_demo.media import Samples

SAMPLE_RATE = 24_000  # of both models


class Code2WavOutput(NamedTuple):
    job: Job
    samples: Samples
    is_last: bool


@dataclass
class _Speaking:
    stream: CodeStream[Any, Any]
    since_s: float


class Code2WavStage(ABC):
    def __init__(self, model: StreamDecoder[Any]) -> None:
        self.model = model
        self.speaking: dict[Job, _Speaking] = {}

    @property
    def ready(self) -> list[Job]:
        """The jobs that have the codes for their next chunk."""
        return [job for job, speaking in self.speaking.items() if speaking.stream.ready]

    def take_codes(self, job: Job, codes: list[Any], is_last: bool) -> None:
        if job.is_closed or not job.voice:
            return
        if job not in self.speaking:
            self.speaking[job] = _Speaking(self._open(job.voice), job.stopwatch.now())
        stream = self.speaking[job].stream
        stream.feed(codes)
        if is_last:
            stream.end()
        if self._end_if_done(job):  # the end came after all its sound
            job.finished("speech")

    def step(self, jobs: list[Job]) -> list[Code2WavOutput]:
        try:
            sounds = self.model.step([self.speaking[job].stream for job in jobs])
        except Exception as error:  # noqa: BLE001 (raised to the caller that it belongs to)
            if len(jobs) > 1:  # a failed step changes no stream, so the others can go on
                return [output for job in jobs for output in self.step([job])]
            self.abort(jobs[0])
            jobs[0].fail(error)
            return []
        served = [(job, sound) for job, sound in zip(jobs, sounds, strict=True) if len(sound)]
        return [Code2WavOutput(job, sound.numpy(), self._end_if_done(job)) for job, sound in served]

    def abort(self, job: Job) -> None:
        self.speaking.pop(job, None)

    def close(self) -> None:
        self.speaking.clear()
        del self.model

    @abstractmethod
    def _open(self, voice: str) -> CodeStream[Any, Any]: ...

    def _end_if_done(self, job: Job) -> bool:
        if done := self.speaking[job].stream.done:
            job.stopwatch.add("speak", self.speaking.pop(job).since_s)
        return done
