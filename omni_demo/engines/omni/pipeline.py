"""thinker → talker → code2wav: what each stage takes and gives. All work on an answer at once.

    prompt ─► thinker ─► rows ─► talker ─► codes ─► code2wav ─► Speech
                 └─► Text

    thinker    t t t t t t t t t t t t t t t t t t t t t t t t t t t t t t       one row a token
    talker       c c c c c c c c c c c c c c c c c c c c c c c c c c c c c c c   each reads a row
    code2wav                                                    [sound] [sound]  chunk by chunk

The first sound takes 24 codes of Qwen2.5-Omni's, and one of Qwen3-Omni's, which is a frame of 16.
Each step serves a batch of answers. `scheduling.py` decides whose step comes next, and where.
"""

import time
from collections.abc import Callable
from typing import Any

from omni_demo.conversation import Speech, Text
from omni_demo.engines.omni.code2wav import SAMPLE_RATE, Code2WavStage
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.talker import Talker
from omni_demo.engines.omni.thinker import Thinker

# Has code2wav's thread call a function, with the arguments that follow it.
HandOver = Callable[..., None]


class Pipeline:
    """Under `text_only` there is a thinker alone, and no job has a voice."""

    def __init__(self, thinker: Thinker) -> None:
        self.thinker = thinker
        self.speaks = False

    def add_speech(self, talker: Talker[Any], code2wav: Code2WavStage, hand_over: HandOver) -> None:
        self.talker, self.code2wav, self._hand_over = talker, code2wav, hand_over
        self.speaks = True

    def start(self, job: Job) -> None:
        self.thinker.start(job)
        if job.voice:
            self.talker.start(job)  # it waits for the prompt's rows, and the reply's first

    def think(self, prefill: bool) -> None:
        """Text goes to the user, and rows to the talker."""
        for job, text, rows, is_last in self.thinker.step(prefill):
            if text:
                job.send(Text(text))
            if rows is not None:
                self.talker.take_rows(job, rows)
            if is_last:
                if job.voice and job.tokens:
                    self.talker.take_end_of_text(job)
                else:
                    job.finished("speech")  # there is nothing to say
                job.finished("text")

    def talk(self) -> None:
        """Codes go to code2wav."""
        for job, codes, is_last in self.talker.step():
            if job.prefill_only or not job.codes:
                job.finished("speech")
            else:
                deadline_s = self.talker.BLOCK_CODES * self.talker.CODE_DEADLINE_S
                job.pace.add_block(time.perf_counter(), deadline_s)
                self._hand_over(self.code2wav.take_codes, job, codes, is_last)

    def speak(self, jobs: list[Job]) -> None:
        """Sound goes to the user. The first job is served, and any that can share its batch."""
        started = time.perf_counter()
        for job, samples, is_last in self.code2wav.step(jobs):
            own_speed = len(samples) / SAMPLE_RATE / (time.perf_counter() - started)
            job.send(Speech(samples, SAMPLE_RATE, speed=min(own_speed, job.pace.speed)))
            if is_last:
                job.finished("speech")

    def abort(self, job: Job) -> None:
        """Free what the job holds in every stage, whether or not it has ended."""
        self.thinker.abort(job)
        if job.voice:
            self.talker.abort(job)
            self._hand_over(self.code2wav.abort, job)
