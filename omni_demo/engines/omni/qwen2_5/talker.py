"""The second stage: turns the thinker's rows into speech codes, one row for each code."""

import hashlib
import os
from dataclasses import dataclass

import numpy as np
import torch

from omni_demo.conversation import Notice, Trace
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import Checkpoint
from omni_demo.engines.omni.qwen2_5.prompt import Prompt
from omni_demo.engines.omni.qwen2_5.vllm_model import OmniDemoTalker, talker_config
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.vllm.host import BLOCK_TOKENS, Host, Sampled
from omni_demo.hosts.vllm.scheduler import Work
from omni_demo.profiles.schema import OmniProfile

STAND_IN_IDS = 128  # ids from the codec mask up: never sampled, and embedded as zero


@dataclass
class _Talking:
    job: Job
    positions: np.ndarray  # (prompt + 2 + most codes, 3): the thinker's, continued
    since_s: float

    @property
    def has_next_row(self) -> bool:
        job = self.job
        return job.finish is not None or job.first_reply_row + len(job.codes) < job.rows_ready


class Talker:
    def __init__(self, checkpoint: Checkpoint, profile: OmniProfile, plan: Plan) -> None:
        self._config = checkpoint.config.talker_config
        self._stage = profile.talker
        self._talking: dict[str, _Talking] = {}
        self.host = Host(
            OmniDemoTalker,
            checkpoint.folder,
            profile,
            profile.talker,
            plan,
            self._config,
            may_run=lambda request_id, tokens: self._talking[request_id].has_next_row,
            on_scheduled=self._place_rows,
            hf_overrides=talker_config,
            skip_tokenizer_init=True,
        )

    @property
    def jobs(self) -> list[Job]:
        return [talking.job for talking in self._talking.values()]

    @property
    def ready(self) -> list[Job]:
        """The jobs that do not wait for the thinker."""
        return [talking.job for talking in self._talking.values() if talking.has_next_row]

    def start(self, job: Job) -> None:
        config, stage = self._config, self._stage
        max_codes = 1 if job.rehearsal else stage.max_codes(job.max_tokens)
        ids = config.tts_codec_mask_token_id + _stand_ins(job.prompt)
        opening = [config.tts_codec_pad_token_id, config.tts_codec_start_token_id]
        later = job.prompt.next_position + np.arange(len(opening) + max_codes)
        positions = np.hstack([job.prompt.positions, np.tile(later, (3, 1))]).T
        self.host.add(
            job.id,
            {"type": "token", "prompt_token_ids": [*ids.tolist(), *opening]},
            logprobs=job.trace,
            temperature=stage.temperature,
            top_k=stage.top_k,
            top_p=stage.top_p,
            repetition_penalty=stage.repetition_penalty,
            stop_token_ids=self.host.model.config.stop_codes,
            max_tokens=max_codes,
        )
        self._talking[job.id] = _Talking(job, positions, job.stopwatch.now())

    def release_dropped(self) -> None:
        for request_id in [key for key, talking in self._talking.items() if talking.job.dropped]:
            self.host.abort(request_id)
            del self._talking[request_id]

    def step(self) -> list[tuple[Job, bool]]:
        """Compute one batch. Returns the jobs that it served, and whether each has ended."""
        return [self._say(sampled) for sampled in self.host.step()]

    def _place_rows(self, scheduled: list[Work]) -> None:
        """Put each token's row and position where the forward pass looks for them."""
        if not scheduled:
            return
        rows, places = [], []
        for work in scheduled:
            talking = self._talking[work.request_id]
            rows.append(_rows(talking.job, work.start, work.end))
            positions = talking.positions[work.start : work.end]
            places.append(np.column_stack([work.slots(work.start), positions]))
        model = self.host.model
        placed = torch.from_numpy(np.vstack(places)).to(model.row_by_slot.device, non_blocking=True)
        model.row_by_slot[placed[:, 0]] = torch.cat(rows)
        model.position_by_slot[placed[:, 0]] = placed[:, 1:]

    def _say(self, sampled: Sampled) -> tuple[Job, bool]:
        talking = self._talking[sampled.request_id]
        job = talking.job
        if sampled.finish != "stop":
            job.codes.append(sampled.token)
            if sampled.logprob is not None:
                job.code_logprobs.append(sampled.logprob)
        runaway = bool(job.finish) and len(job.codes) >= self._stage.max_codes(len(job.tokens))
        if not sampled.finish and not runaway:
            return job, False

        self.host.abort(sampled.request_id)
        del self._talking[sampled.request_id]
        job.stopwatch.add("talk", talking.since_s)
        if sampled.finish != "stop":
            job.send(Notice("The speech ran on for longer than its text allows, and was stopped."))
        elif not job.finish or len(job.codes) < len(job.tokens):
            job.send(Notice("The voice stopped before the end of the text."))
        if job.trace:
            job.send(Trace("talker", tuple(job.codes), tuple(job.code_logprobs)))
        return job, True


def _rows(job: Job, start: int, end: int) -> torch.Tensor:
    """Once the reply is used up, its last row (text pad) repeats for ever."""
    last = job.rows_ready - 1
    if end - start == 1:
        return job.rows[min(start, last)][None]
    return job.rows[torch.arange(start, end, device=job.rows.device).clamp(max=last)]


def _stand_ins(prompt: Prompt) -> np.ndarray:
    """Ids for the prompt's rows, which let vLLM's prefix cache serve the talker too.

    The cache goes by ids, but the talker's input is rows. So each block's ids spell a hash of the
    thinker's tokens and media there. The tail is random: what follows it depends on the voice and
    the reply, and must match no other request.
    """
    content = prompt.tokens.copy()
    for piece in prompt.pieces:
        content[piece.span] = np.frombuffer(
            hashlib.shake_128(piece.key.encode()).digest(8), np.int64
        )
    shared = max(0, len(prompt) // BLOCK_TOKENS - 1) * BLOCK_TOKENS
    blocks = content[:shared].reshape(-1, BLOCK_TOKENS)
    spelled = b"".join(hashlib.shake_128(block.tobytes()).digest(BLOCK_TOKENS) for block in blocks)
    spelled += os.urandom(len(prompt) - shared)
    return np.frombuffer(spelled, np.uint8).astype(np.int64) % STAND_IN_IDS
