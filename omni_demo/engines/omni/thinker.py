"""The first stage: reads the prompt, writes the reply, and gives the talker a row for each token.

A row is made of the token's input embedding and its hidden state, in each model's own way.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from tokenizers.decoders import DecodeStream
from torch import Tensor

from omni_demo.conversation import Trace
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.hosts.protocol import Host, HostRequest, Output, Sampling
from omni_demo.profiles.schema import ThinkerStage

NO_EMBEDDING = -1


class ThinkerOutput(NamedTuple):
    job: Job
    text: str | None
    rows: Tensor | None  # (tokens, hidden), if the job has a voice
    is_last: bool


@dataclass
class _Writing:
    job: Job
    embedded: np.ndarray  # (prompt + reply,) the token whose embedding each row takes
    since_s: float
    tokens_read: int = 0
    rows_made: int = 0
    decoder: DecodeStream = field(default_factory=lambda: DecodeStream(skip_special_tokens=True))
    traced_logprobs: list[float] = field(default_factory=list)
    traced_rows: list[Tensor] = field(default_factory=list)


class Thinker(ABC):
    def __init__(self, host: Host, prompter: Prompter, stage: ThinkerStage) -> None:
        self.host = host
        self.prefilled = False  # whether the last step read part of a prompt
        self._prompter = prompter
        self._stage = stage
        self._writing: dict[str, _Writing] = {}

    def start(self, job: Job) -> None:
        """A script is read along with the prompt, which gives the rows that writing it would."""
        prompt = job.prompt.then(job.script)
        job.tokens += job.script
        to_write = job.max_tokens - len(job.script)
        sampling = Sampling(
            max_tokens=to_write + 1,  # the last token is read too: its row may need that
            temperature=job.temperature,
            top_k=self._stage.top_k,
            top_p=job.top_p or self._stage.top_p,
            repetition_penalty=self._stage.repetition_penalty,
            stop_tokens=self._prompter.stop_tokens,
            seed=job.seed,
        )
        self.host.add(
            HostRequest(
                job.id, prompt, sampling, wants_hidden=bool(job.voice), wants_logprobs=job.trace
            )
        )
        embedded = np.concatenate([prompt.tokens, np.zeros(to_write, np.int64)])
        for piece in job.prompt.pieces:
            embedded[piece.span] = NO_EMBEDDING
        self._writing[job.id] = _Writing(job, embedded, job.stopwatch.now())

    def step(self, prefill: bool) -> list[ThinkerOutput]:
        outputs = self.host.step(prefill)
        self.prefilled = any(output.computed > 1 for output in outputs)
        texts = [self._write(output) for output in outputs]
        rows = self._rows([one for one in outputs if self._writing[one.request_id].job.voice])
        return [
            self._hand_on(output, text, rows.get(output.request_id))
            for output, text in zip(outputs, texts, strict=True)
        ]

    def abort(self, job: Job) -> None:
        self.host.abort(job.id)
        self._writing.pop(job.id, None)

    @abstractmethod
    def _known_rows(self, job: Job, tokens_read: int) -> int:
        """How many of the job's tokens can have a row by now."""

    @abstractmethod
    def _combine(self, rows: Tensor, hidden: Tensor, is_media: np.ndarray) -> None:
        """Turn the input embeddings of tokens just read into rows, in place. Media's are zero."""

    def _write(self, output: Output) -> str | None:
        writing = self._writing[output.request_id]
        job = writing.job
        if output.token is None:
            return None
        if len(job.tokens) == len(job.script):
            job.stopwatch.add("read", writing.since_s)
            writing.since_s = job.stopwatch.now()
        if output.finish:  # its token is the stop token, or the one too many
            job.finish = output.finish
            return None
        writing.embedded[len(job.prompt) + len(job.tokens)] = output.token
        job.tokens.append(output.token)
        if output.logprob is not None:
            writing.traced_logprobs.append(output.logprob)
        return writing.decoder.step(self._prompter.tokenizer, output.token)

    def _rows(self, outputs: list[Output]) -> dict[str, Tensor]:
        """Each job's new rows. The whole batch's tokens are embedded at once."""
        due = []
        for output in outputs:
            writing = self._writing[output.request_id]
            start, read_before = writing.rows_made, writing.tokens_read
            writing.tokens_read += 0 if output.hidden is None else len(output.hidden)
            writing.rows_made = self._known_rows(writing.job, writing.tokens_read)
            if start < writing.rows_made:
                hidden = output.hidden if start == read_before else None  # else of earlier rows
                due.append((output.request_id, writing.embedded[start : writing.rows_made], hidden))
        if not due:
            return {}
        tokens = np.concatenate([own for _, own, _ in due])
        batch = self.host.embed(tokens.clip(min=0))
        if (is_media := tokens == NO_EMBEDDING).any():
            batch *= torch.from_numpy(~is_media).to(batch.device, non_blocking=True)[:, None]
        by_job = {}
        lengths = [len(own) for _, own, _ in due]
        for (job_id, own, hidden), rows in zip(due, batch.split(lengths), strict=True):
            if hidden is not None:
                self._combine(rows[: len(hidden)], hidden, own[: len(hidden)] == NO_EMBEDDING)
            by_job[job_id] = rows
        return by_job

    def _hand_on(self, output: Output, text: str | None, rows: Tensor | None) -> ThinkerOutput:
        writing = self._writing[output.request_id]
        if writing.job.trace and rows is not None:
            writing.traced_rows.append(rows.clone())  # a view would keep the whole batch
        if output.finish:
            self._end(writing)
        return ThinkerOutput(writing.job, text, rows, is_last=bool(output.finish))

    def _end(self, writing: _Writing) -> None:
        job = self._writing.pop(writing.job.id).job
        job.stopwatch.add("write", writing.since_s)
        if job.trace:
            rows = torch.cat(writing.traced_rows).float().cpu().numpy() if job.voice else None
            job.send(Trace("thinker", tuple(job.tokens), tuple(writing.traced_logprobs), rows))
