"""The third stage: runs code2wav in a thread of its own, for whoever needs sound soonest."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from omni_demo.conversation import Speech
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import Checkpoint
from omni_demo.engines.omni.qwen2_5.code2wav import SAMPLE_RATE, Code2Wav, Stream
from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_CODES
from omni_demo.errors import EngineError
from omni_demo.hosts.memory import Plan
from omni_demo.profiles.schema import OmniProfile


@dataclass
class _Voicing:
    stream: Stream
    since_s: float
    codes_fed: int = 0


class Voicer:
    def __init__(
        self,
        checkpoint: Checkpoint,
        profile: OmniProfile,
        plan: Plan,
        device: torch.device,
        on_death: Callable[[Exception], None],
    ) -> None:
        try:
            self.code2wav = Code2Wav(
                checkpoint.config.token2wav_config.to_dict(),
                checkpoint.weights("token2wav."),
                device=device,
                dtype=getattr(torch, profile.dtype),
                solver=profile.code2wav.solver,
                steps=profile.code2wav.steps,
                max_batch=profile.code2wav.batch(plan.answers_at_once),
            )
        except ValueError as error:
            raise EngineError(f"{checkpoint.folder}: {error}") from error
        self.code2wav.warm_up()
        self._voices = {
            name: self.code2wav.voice(speaker.cond, speaker.ref_mel)
            for name, speaker in checkpoint.speakers.items()
        }
        self.voicing: dict[Job, _Voicing] = {}
        # A job with news, and whether its codes have ended. None stops the thread.
        self._inbox: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self.idle = threading.Event()
        self._on_death = on_death
        self._thread = threading.Thread(target=self._run, name="code2wav", daemon=True)
        self._thread.start()

    def notify(self, job: Job, ended: bool = False) -> None:
        """The job has a new code, has no more, or was dropped."""
        if ended or job.dropped or len(job.codes) % BLOCK_CODES == 0:
            self.idle.clear()
            self._inbox.put((job, ended))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()
        self.voicing.clear()
        del self.code2wav, self._voices

    def _run(self) -> None:
        try:
            while True:
                ready = [job for job, voicing in self.voicing.items() if voicing.stream.ready]
                if not ready and self._inbox.empty():
                    self.idle.set()
                if ready and self._inbox.empty():
                    self._speak(sorted(ready, key=_runs_dry_at))
                elif news := self._inbox.get():
                    self._feed(*news)
                    del news  # an idle thread must not keep the last job's rows
                else:
                    return
        except Exception as error:  # noqa: BLE001 (reported as the engine's death)
            self._on_death(error)

    def _feed(self, job: Job, ended: bool) -> None:
        if job.dropped or not job.voice:
            self.voicing.pop(job, None)
            return
        if job not in self.voicing:
            stream = self.code2wav.open(self._voices[job.voice], seed=0)
            self.voicing[job] = _Voicing(stream, job.stopwatch.now())
        voicing = self.voicing[job]
        codes = job.codes[voicing.codes_fed :]
        voicing.codes_fed += len(codes)
        voicing.stream.feed(codes)
        if ended:
            voicing.stream.end()
            self._finish_if_done(job)

    def _speak(self, jobs: list[Job]) -> None:
        try:
            sounds = self.code2wav.step([self.voicing[job].stream for job in jobs])
        except Exception as error:  # noqa: BLE001 (raised to the caller that it belongs to)
            if len(jobs) == 1:
                del self.voicing[jobs[0]]
                jobs[0].fail(error)
            else:
                for job in jobs:  # a failed step changes no stream, so the others can go on
                    self._speak([job])
            return
        for job, sound in zip(jobs, sounds, strict=True):
            if len(sound):
                job.first_sound_at = job.first_sound_at or time.monotonic()
                job.sound_seconds += len(sound) / SAMPLE_RATE
                job.send(Speech(sound.numpy(), SAMPLE_RATE))
            self._finish_if_done(job)

    def _finish_if_done(self, job: Job) -> None:
        if self.voicing[job].stream.done:
            job.stopwatch.add("speak", self.voicing.pop(job).since_s)
            job.stage_done()


def _runs_dry_at(job: Job) -> float:
    """Someone who has heard nothing yet comes after those already left in silence."""
    return (job.first_sound_at or time.monotonic()) + job.sound_seconds
