"""The second stage: turns the thinker's rows into speech codes. Each code reads one row.

Its input at a position is the embedding of one of its own tokens, plus a row that is supplied to
its host. Which rows those are is each model's own: see the tables in the two `stages.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from omni_demo.conversation import Notice, Trace
from omni_demo.engines.omni.job import Job
from omni_demo.hosts.protocol import Host, HostRequest, InputRows, Output, Prompt, Sampling
from omni_demo.profiles.schema import TalkerStage

EmbedText = Callable[[np.ndarray], Tensor]  # gives the thinker's input embeddings


class TalkerOutput(NamedTuple):
    job: Job
    codes: list[Any]  # a whole block, which is the least that code2wav can use, or the last few
    is_last: bool


@dataclass
class Talking:
    job: Job
    rows_taken: int = 0  # from the thinker
    codes: list[Any] = field(default_factory=list)  # as code2wav takes them
    codes_given: int = 0
    since_s: float = 0.0
    traced_logprobs: list[float] = field(default_factory=list)

    @property
    def reply_rows(self) -> int:
        return self.rows_taken - len(self.job.prompt)


TalkingT = TypeVar("TalkingT", bound=Talking)  # a model may keep more of each job


class Talker(ABC, Generic[TalkingT]):
    CODES_PER_SECOND: ClassVar[float]
    BLOCK_CODES: ClassVar[int]
    CODE_DEADLINE_S: ClassVar[float]  # with a code this often, every chunk of sound is in time

    def __init__(self, host: Host, stage: TalkerStage, stop_codes: tuple[int, ...]) -> None:
        self.host = host
        self._stage = stage
        self._stop_codes = stop_codes
        self._talking: dict[str, TalkingT] = {}

    @property
    def talking(self) -> list[Job]:
        """The jobs whose first reply row is in."""
        return [one.job for one in self._talking.values() if one.reply_rows > 0]

    @property
    def ready(self) -> list[Job]:
        """The jobs that have the row for their next code."""
        return [
            one.job
            for one in self._talking.values()
            if one.reply_rows > len(one.job.codes) or (one.job.finish and one.job.tokens)
        ]

    @abstractmethod
    def start(self, job: Job) -> None:
        """Work out the talker's own prompt, and `_add` it."""

    def take_rows(self, job: Job, rows: Tensor) -> None:
        """The thinker's next rows."""
        if not (talking := self._talking.get(job.id)):
            return  # the speech has ended before the text
        if talking.reply_rows <= 0:
            talking.since_s = job.stopwatch.now()
        talking.rows_taken += len(rows)
        self._supply(talking, rows)

    def take_end_of_text(self, job: Job) -> None:
        if talking := self._talking.get(job.id):
            self._supply_end(talking)

    def step(self) -> Iterator[TalkerOutput]:
        outputs = [output for output in self.host.step() if output.token is not None]
        self._take_codes([output for output in outputs if output.finish != "stop"])
        for output in outputs:
            talking = self._talking[output.request_id]
            job = talking.job
            if is_last := bool(output.finish) or self._runs_on(job):
                self._end(talking, output)
            if is_last or len(job.codes) % self.BLOCK_CODES == 0:
                codes, talking.codes_given = talking.codes[talking.codes_given :], len(job.codes)
                yield TalkerOutput(job, codes, is_last)

    def abort(self, job: Job) -> None:
        self.host.abort(job.id)
        self._talking.pop(job.id, None)

    def close(self) -> None:
        self._talking.clear()

    @abstractmethod
    def _supply(self, talking: TalkingT, rows: Tensor) -> None:
        """Give the host what follows from these rows, which `rows_taken` already counts."""

    @abstractmethod
    def _supply_end(self, talking: TalkingT) -> None:
        """Text end once, and then text pad until the talker stops."""

    def _complete(self, outputs: list[Output]) -> list[Any]:
        """What code2wav takes for each code that was just chosen."""
        return [output.token for output in outputs]

    def _add(
        self, talking: TalkingT, prompt: Prompt, rows: InputRows, wants_hidden: bool = False
    ) -> None:
        job, stage = talking.job, self._stage
        sampling = Sampling(
            max_tokens=1 if job.prefill_only else stage.max_codes(job.max_tokens),
            temperature=stage.temperature,
            top_k=stage.top_k,
            top_p=stage.top_p,
            repetition_penalty=stage.repetition_penalty,
            stop_tokens=self._stop_codes,
            seed=job.seed,
        )
        self.host.add(HostRequest(job.id, prompt, sampling, rows, wants_hidden, job.trace))
        self._talking[job.id] = talking

    def _take_codes(self, outputs: list[Output]) -> None:
        for output, code in zip(outputs, self._complete(outputs), strict=True):
            assert output.token is not None
            talking = self._talking[output.request_id]
            talking.job.codes.append(output.token)
            talking.codes.append(code)
            if output.logprob is not None:
                talking.traced_logprobs.append(output.logprob)

    def _runs_on(self, job: Job) -> bool:
        return bool(job.finish) and len(job.codes) >= self._stage.max_codes(len(job.tokens))

    def _end(self, talking: Talking, output: Output) -> None:
        job = talking.job
        self.abort(job)
        job.stopwatch.add("talk", talking.since_s)
        if output.finish != "stop":
            job.send(Notice("The speech ran on for longer than its text allows, and was stopped."))
        elif not job.finish or len(job.codes) < len(job.tokens):
            job.send(Notice("The voice stopped before the end of the text."))
        if job.trace:
            logprobs = tuple(talking.traced_logprobs)
            job.send(Trace("talker", tuple(job.codes), logprobs, np.array(talking.codes)))
