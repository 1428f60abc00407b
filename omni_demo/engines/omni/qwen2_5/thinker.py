"""The first stage: reads the prompt, writes the reply, and leaves a row for each token.

A token's row is its final hidden state plus its input embedding. Media has no such embedding.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from tokenizers.decoders import DecodeStream

from omni_demo.conversation import Text, Trace
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import Checkpoint
from omni_demo.engines.omni.qwen2_5.prompt import Prompter
from omni_demo.engines.omni.qwen2_5.vllm_model import OmniDemoThinker, engine_input, thinker_options
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.vllm.host import Host, Sampled
from omni_demo.hosts.vllm.scheduler import Work
from omni_demo.profiles.schema import OmniProfile

NO_EMBEDDING = -1


@dataclass
class _Writing:
    job: Job
    embedded: np.ndarray  # (prompt + reply,) the token whose embedding each row takes
    since_s: float
    rows_taken: int = 0
    decoder: DecodeStream = field(default_factory=lambda: DecodeStream(skip_special_tokens=True))


class Thinker:
    def __init__(
        self, checkpoint: Checkpoint, profile: OmniProfile, plan: Plan, prompter: Prompter
    ) -> None:
        self._checkpoint = checkpoint
        self._prompter = prompter
        self._writing: dict[str, _Writing] = {}
        self._work: list[Work] = []
        self._may_prefill = True
        self.host = Host(
            OmniDemoThinker,
            checkpoint.folder,
            profile,
            profile.thinker,
            plan,
            checkpoint.config.get_text_config(),
            may_run=lambda request_id, tokens: tokens == 1 or self._may_prefill,
            on_scheduled=self._note_work,
            **thinker_options(profile, checkpoint.quantization_config),
        )
        self.device = self._hidden_by_slot.device

    @property
    def _hidden_by_slot(self) -> torch.Tensor:
        return self.host.model.hidden_by_slot

    @property
    def prefilled(self) -> bool:
        """Whether the last step read part of a prompt."""
        return any(work.end - work.start > 1 for work in self._work)

    def start(self, job: Job) -> None:
        embedded = np.concatenate([job.prompt.tokens, np.zeros(job.max_tokens, np.int64)])
        for piece in job.prompt.pieces:
            embedded[piece.span] = NO_EMBEDDING
        if job.voice:
            job.rows = self._hidden_by_slot.new_empty(
                len(embedded) + 3, self._hidden_by_slot.shape[1]
            )
            job.rows[len(job.prompt)] = self._embed(
                [self._checkpoint.speakers[job.voice].bos_token]
            )
        self.host.add(
            job.id,
            engine_input(job.prompt),
            logprobs=job.trace,
            temperature=job.temperature,
            stop_token_ids=self._prompter.stop_tokens,
            max_tokens=job.max_tokens + 1,  # a token gets its row as the next one is chosen
        )
        self._writing[job.id] = _Writing(job, embedded, job.stopwatch.now())

    def release_dropped(self) -> None:
        for request_id in [key for key, writing in self._writing.items() if writing.job.dropped]:
            self.host.abort(request_id)
            del self._writing[request_id]

    def step(self, may_prefill: bool) -> list[Job]:
        """Compute one batch, and return the jobs whose reply grew or ended."""
        self._may_prefill = may_prefill
        sampled = self.host.step()
        self._take_rows()
        return [self._write(token) for token in sampled]

    def _note_work(self, work: list[Work]) -> None:
        self._work = work

    def _take_rows(self) -> None:
        """Copy out the new rows, and those of a prefix-cache hit, before their slots are reused."""
        behind = [
            (writing, work)
            for work in self._work
            if (writing := self._writing[work.request_id]).job.voice
            and writing.rows_taken < work.end
        ]
        if not behind:
            return
        wanted = [
            (work.slots(writing.rows_taken), writing.embedded[writing.rows_taken : work.end])
            for writing, work in behind
        ]
        slots, tokens = torch.from_numpy(np.hstack(wanted)).to(self.device, non_blocking=True)
        embeddings = self.host.model.embed_input_ids(tokens.clamp(min=0))
        rows = self._hidden_by_slot[slots] + embeddings * (tokens != NO_EMBEDDING)[:, None]
        for (writing, work), new in zip(
            behind, rows.split([len(slots) for slots, _ in wanted]), strict=True
        ):
            job = writing.job
            # The voice's row lies between the prompt's and the reply's. No step crosses it with
            # rows still to take, as a reply token exists only once the prompt is computed.
            job.rows_ready = work.end + (work.end > len(job.prompt))
            job.rows[job.rows_ready - len(new) : job.rows_ready] = new
            writing.rows_taken = work.end

    def _write(self, sampled: Sampled) -> Job:
        writing = self._writing[sampled.request_id]
        job = writing.job
        if not job.tokens:
            job.stopwatch.add("read", writing.since_s)
            writing.since_s = job.stopwatch.now()
        if sampled.finish:
            del self._writing[sampled.request_id]
            job.stopwatch.add("write", writing.since_s)
            self._end(job, stopped=sampled.finish == "stop")
            return job
        writing.embedded[len(job.prompt) + len(job.tokens)] = sampled.token
        job.tokens.append(sampled.token)
        if sampled.logprob is not None:
            job.token_logprobs.append(sampled.logprob)
        if text := writing.decoder.step(self._prompter.tokenizer, sampled.token):
            job.send(Text(text))
        return job

    def _end(self, job: Job, stopped: bool) -> None:
        job.finish = "stop" if stopped else "length"
        if job.trace:
            rows = job.rows[: job.rows_ready].float().cpu().numpy() if job.voice else None
            job.send(Trace("thinker", tuple(job.tokens), tuple(job.token_logprobs), rows))
        if job.voice and job.tokens:
            talker = self._checkpoint.config.talker_config
            ending = self._embed([talker.tts_text_end_token_id, talker.tts_text_pad_token_id])
            job.rows[job.rows_ready : job.rows_ready + 2] = ending
            job.rows_ready += 2

    def _embed(self, tokens: list[int]) -> torch.Tensor:
        return self.host.model.embed_input_ids(torch.tensor(tokens, device=self.device))
