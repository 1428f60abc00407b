"""The first stage: reads the prompt, writes the reply, and gives the talker a row for each token.

A token's row is its final hidden state plus its input embedding. Media has no such embedding.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from tokenizers.decoders import DecodeStream

from omni_demo.conversation import Trace
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.hosts.protocol import Host, HostRequest, Output, Sampling
from omni_demo.profiles.schema import ThinkerStage

NO_EMBEDDING = -1


class ThinkerOutput(NamedTuple):
    job: Job
    text: str | None
    # (tokens, hidden) For the tokens that this step read, if the job has a voice. A reply's token
    # is read in the step after the one that chose it, so its row comes a step after its text.
    rows: torch.Tensor | None
    is_last: bool


@dataclass
class _Writing:
    job: Job
    embedded: np.ndarray  # (prompt + reply,) the token whose embedding each row takes
    since_s: float
    rows_made: int = 0
    decoder: DecodeStream = field(default_factory=lambda: DecodeStream(skip_special_tokens=True))
    traced_logprobs: list[float] = field(default_factory=list)
    traced_rows: list[torch.Tensor] = field(default_factory=list)


class Thinker:
    def __init__(self, host: Host, prompter: Prompter, stage: ThinkerStage) -> None:
        self.host = host
        self.prefilled = False  # whether the last step read part of a prompt
        self._prompter = prompter
        self._stage = stage
        self._writing: dict[str, _Writing] = {}

    def start(self, job: Job) -> None:
        sampling = Sampling(
            max_tokens=job.max_tokens + 1,  # the last token, too, must be read to get its row
            temperature=job.temperature,
            top_k=self._stage.top_k,
            top_p=self._stage.top_p,
            repetition_penalty=self._stage.repetition_penalty,
            stop_tokens=self._prompter.stop_tokens,
        )
        self.host.add(
            HostRequest(
                job.id, job.prompt, sampling, wants_hidden=bool(job.voice), wants_logprobs=job.trace
            )
        )
        embedded = np.concatenate([job.prompt.tokens, np.zeros(job.max_tokens, np.int64)])
        for piece in job.prompt.pieces:
            embedded[piece.span] = NO_EMBEDDING
        self._writing[job.id] = _Writing(job, embedded, job.stopwatch.now())

    def step(self, prefill: bool) -> list[ThinkerOutput]:
        outputs = self.host.step(prefill)
        self.prefilled = any(output.computed > 1 for output in outputs)
        rows = self._rows({one.request_id: one.hidden for one in outputs if one.hidden is not None})
        return [self._write(output, rows.get(output.request_id)) for output in outputs]

    def abort(self, job: Job) -> None:
        self.host.abort(job.id)
        self._writing.pop(job.id, None)

    def _rows(self, hidden: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Hidden state plus input embedding, for the whole batch at once."""
        if not hidden:
            return {}
        read = []
        for job_id, states in hidden.items():
            writing = self._writing[job_id]
            read.append(writing.embedded[writing.rows_made : writing.rows_made + len(states)])
            writing.rows_made += len(states)
        tokens = np.concatenate(read)
        rows = self.host.embed(tokens.clip(min=0))
        if (is_media := tokens == NO_EMBEDDING).any():
            rows *= torch.from_numpy(~is_media).to(rows.device, non_blocking=True)[:, None]
        by_job = zip(hidden, rows.split(list(map(len, read))), strict=True)
        return {job_id: own.add_(hidden[job_id]) for job_id, own in by_job}

    def _write(self, output: Output, rows: torch.Tensor | None) -> ThinkerOutput:
        writing = self._writing[output.request_id]
        job = writing.job
        if job.trace and rows is not None:
            writing.traced_rows.append(rows.clone())  # a view would keep the whole batch
        if output.token is None:
            return ThinkerOutput(job, None, rows, is_last=False)
        if not job.tokens:
            job.stopwatch.add("read", writing.since_s)
            writing.since_s = job.stopwatch.now()
        if output.finish:  # its token is the stop token, or the one too many
            job.finish = output.finish
            self._end(writing)
            return ThinkerOutput(job, None, rows, is_last=True)
        writing.embedded[len(job.prompt) + len(job.tokens)] = output.token
        job.tokens.append(output.token)
        if output.logprob is not None:
            writing.traced_logprobs.append(output.logprob)
        text = writing.decoder.step(self._prompter.tokenizer, output.token)
        return ThinkerOutput(job, text, rows, is_last=False)

    def _end(self, writing: _Writing) -> None:
        job = self._writing.pop(writing.job.id).job
        job.stopwatch.add("write", writing.since_s)
        if job.trace:
            rows = torch.cat(writing.traced_rows).float().cpu().numpy() if job.voice else None
            job.send(Trace("thinker", tuple(job.tokens), tuple(writing.traced_logprobs), rows))
