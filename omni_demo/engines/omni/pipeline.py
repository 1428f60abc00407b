"""thinker → talker → code2wav, all at work on the same answers at once.

    thinker    t t t t t t t t t t t t t t t t t t t t t t t t t t t t t t       text
    talker       c c c c c c c c c c c c c c c c c c c c c c c c c c c c c c c   one code a row
    code2wav                                                    [sound] [sound]  after 24 codes

One thread steps both vLLM engines in turn, because they share process-wide state.
"""

import logging
import queue
import threading
import time
from contextlib import ExitStack

import torch

from omni_demo.engines.omni.code2wav_stage import Voicer
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import Checkpoint
from omni_demo.engines.omni.qwen2_5.prompt import Prompter
from omni_demo.engines.omni.qwen2_5.talker import Talker
from omni_demo.engines.omni.qwen2_5.thinker import Thinker
from omni_demo.engines.protocol import Progress
from omni_demo.errors import log_without_words
from omni_demo.hosts.loop import start_thread, stopped
from omni_demo.hosts.memory import Plan
from omni_demo.profiles.schema import OmniProfile

SAFE_LEAD_S = 1.0  # a talker this far ahead of its listener can wait out a prefill step
MAX_TALKER_STEPS = 3  # to one of the thinker's
PREFILL_REST = 3  # while a talker is short of lead, prefill rests this many times as long as it ran

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        checkpoint: Checkpoint,
        profile: OmniProfile,
        plan: Plan,
        prompter: Prompter,
        progress: Progress,
    ) -> None:
        self.failure: BaseException | None = None
        self._closing = False
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # None only wakes
        self._jobs: set[Job] = set()  # all that were submitted and not yet released
        self._lock = threading.Lock()
        self._prefill_rests_until = 0.0
        self._speaks = not profile.text_only  # if not, there is no talker and no voicer

        def load(loaded: ExitStack) -> None:
            progress("Loading the thinker", None)
            self.thinker = Thinker(checkpoint, profile, plan, prompter)
            loaded.callback(self.thinker.host.close)
            if not self._speaks:
                return
            progress("Loading the talker", None)
            self.talker = Talker(checkpoint, profile, plan)
            loaded.callback(self.talker.host.close)
            if self.thinker.device.type == "cpu":  # each of our two threads gets a team of its own
                loaded.callback(torch.set_num_threads, threads := torch.get_num_threads())
                torch.set_num_threads(max(1, threads // 2))
            progress("Loading code2wav", None)
            self.voicer = Voicer(checkpoint, profile, plan, self.thinker.device, self._die)
            loaded.callback(self.voicer.close)

        self._thread = start_thread(load, self._serve)

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._closing:
                raise stopped(self.failure)
            self._jobs.add(job)
        self._inbox.put(job)

    def release(self, job: Job) -> None:
        """Free what the job holds in every stage, whether or not it has ended."""
        job.dropped = True
        with self._lock:
            self._jobs.discard(job)
        self._inbox.put(None)
        if job.voice:
            self.voicer.notify(job)

    def close(self) -> None:
        self._stop(None)
        self._thread.join()

    def _serve(self) -> None:
        try:
            while not self._closing:
                self._take_orders()
                self._think()
                if self._speaks:
                    self._talk()
                if self._speaks and self.thinker.device.type == "cpu":
                    # Without CUDA graphs both threads need the interpreter: turns are quicker.
                    self.voicer.idle.wait(timeout=1)
        except Exception as error:  # noqa: BLE001 (passed to all who wait)
            self._die(error)

    def _take_orders(self) -> None:
        stages: list[Thinker | Talker] = (
            [self.thinker, self.talker] if self._speaks else [self.thinker]
        )
        idle = not any(stage.host.busy for stage in stages)
        while idle or not self._inbox.empty():
            idle = False
            if job := self._inbox.get():
                _start(self.thinker, job)
            else:
                for stage in stages:
                    stage.release_dropped()

    def _think(self) -> None:
        if not self.thinker.host.busy:
            return
        # A long prompt must not starve those who speak, nor they it.
        started = time.monotonic()
        talking = self.talker.jobs if self._speaks else []
        may_prefill = started >= self._prefill_rests_until or not _short(talking)
        for job in self.thinker.step(may_prefill):
            if job.voice and len(job.tokens) + bool(job.finish) == 2:  # the first reply row is in
                _start(self.talker, job)
            if job.finish:
                job.stage_done()
        if self.thinker.prefilled:
            now = time.monotonic()
            self._prefill_rests_until = now + PREFILL_REST * (now - started)

    def _talk(self) -> None:
        for extra in range(MAX_TALKER_STEPS):
            if not self.talker.host.busy or (extra and not _short(self.talker.ready)):
                return
            for job, ended in self.talker.step():
                if not job.rehearsal:
                    self.voicer.notify(job, ended)
                elif ended:
                    job.stage_done()

    def _die(self, error: Exception) -> None:
        log_without_words(logger, error)
        self._stop(error)

    def _stop(self, failure: Exception | None) -> None:
        with self._lock:
            self.failure, self._closing = self.failure or failure, True
            for job in self._jobs:
                job.fail(stopped(failure))
        self._inbox.put(None)


def _start(stage: Thinker | Talker, job: Job) -> None:
    try:
        stage.start(job)
    except Exception as error:  # noqa: BLE001 (refused before any step, so it fails alone)
        job.fail(error)


def _short(jobs: list[Job]) -> bool:
    return any(job.lead_s < SAFE_LEAD_S for job in jobs)
