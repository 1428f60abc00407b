"""The third stage: one stream of code2wav for each job that speaks."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.code2wav import Code2Wav, Stream
from omni_demo.engines.omni.sources import CODE2WAV
from omni_demo.errors import EngineError
from omni_demo.hosts.memory import Plan
from omni_demo.media import Samples
from omni_demo.profiles.schema import OmniProfile


class Code2WavOutput(NamedTuple):
    job: Job
    samples: Samples
    is_last: bool


@dataclass
class _Speaking:
    stream: Stream
    since_s: float


class Code2WavStage:
    def __init__(
        self,
        checkpoint: Checkpoint,
        weights: dict[str, torch.Tensor],
        profile: OmniProfile,
        plan: Plan,
        device: torch.device,
    ) -> None:
        try:
            self.model = Code2Wav(
                checkpoint.config.token2wav_config.to_dict(),
                weights,
                device=device,
                dtype=getattr(torch, profile.code2wav.dtype),
                solver=profile.code2wav.solver,
                steps=profile.code2wav.steps,
                max_batch=profile.code2wav.batch(plan.answers_at_once),
            )
        except ValueError as error:
            raise EngineError(f"{checkpoint.sources.of[CODE2WAV]}: {error}") from error
        self.model.warm_up()
        self.voices = {
            name: self.model.voice(speaker.cond, speaker.ref_mel)
            for name, speaker in checkpoint.speakers.items()
        }
        self.speaking: dict[Job, _Speaking] = {}

    @property
    def ready(self) -> list[Job]:
        """The jobs that have the codes for their next chunk."""
        return [job for job, speaking in self.speaking.items() if speaking.stream.ready]

    def take_codes(self, job: Job, codes: list[int], is_last: bool) -> None:
        if job.is_closed or not job.voice:
            return
        if job not in self.speaking:
            stream = self.model.open(self.voices[job.voice], seed=0)
            self.speaking[job] = _Speaking(stream, job.stopwatch.now())
        stream = self.speaking[job].stream
        stream.feed(codes)
        if is_last:
            stream.end()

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
        del self.model, self.voices

    def _end_if_done(self, job: Job) -> bool:
        if done := self.speaking[job].stream.done:
            job.stopwatch.add("speak", self.speaking.pop(job).since_s)
        return done
