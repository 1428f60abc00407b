"""The second stage: turns the thinker's rows into speech codes. Each code reads one row.

Its input at a position is the embedding of one of its own tokens, plus a row. With P prompt tokens
and R reply tokens:

    position     its own token       the row                     it writes
    0 … P-1      mask (adds zero)    the prompt's rows
    P            codec pad           the voice's embedding
    P+1          codec start         reply row 0                 code 0
    P+1+n        code n-1            reply row n, while n < R    code n
    P+1+R        code R-1            text end's embedding        code R
    all later    the last code       text pad's embedding        the next code
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from transformers import Qwen2_5OmniConfig

from omni_demo.conversation import Notice, Trace
from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_CODES
from omni_demo.hosts.protocol import Host, HostRequest, InputRows, Output, Prompt, Sampling
from omni_demo.profiles.schema import TalkerStage


def stop_codes(config: Qwen2_5OmniConfig) -> tuple[int, int]:
    return config.talker_config.tts_codec_pad_token_id, config.talker_config.tts_codec_end_token_id


def suppressed_codes(config: Qwen2_5OmniConfig) -> list[int]:
    """Ids that the talker must never choose: code2wav has no embedding for them."""
    past_codebook = range(
        config.token2wav_config.dit_config.num_embeds + 1, config.talker_config.vocab_size
    )
    return [code for code in past_codebook if code not in stop_codes(config)]


class TalkerOutput(NamedTuple):
    job: Job
    codes: list[int]  # a whole block, which is the least that code2wav can use, or the last few
    is_last: bool


@dataclass
class _Talking:
    job: Job
    voice_row: torch.Tensor  # (1, hidden)
    rows_taken: int = 0  # from the thinker
    codes_given: int = 0
    since_s: float = 0.0
    traced_logprobs: list[float] = field(default_factory=list)

    @property
    def reply_rows(self) -> int:
        return self.rows_taken - len(self.job.prompt)


class Talker:
    def __init__(
        self,
        host: Host,
        checkpoint: Checkpoint,
        stage: TalkerStage,
        embed_text: Callable[[np.ndarray], torch.Tensor],
    ) -> None:
        """`embed_text` gives the thinker's input embeddings."""
        self.host = host
        self._config = config = checkpoint.config.talker_config
        self._stop_codes = stop_codes(checkpoint.config)
        self._stage = stage
        self._talking: dict[str, _Talking] = {}
        with torch.inference_mode():
            self._voice_rows = {
                name: embed_text(np.array([speaker.bos_token]))
                for name, speaker in checkpoint.speakers.items()
            }
            ending = [config.tts_text_end_token_id, config.tts_text_pad_token_id]
            self._ending_rows = embed_text(np.array(ending))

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

    def start(self, job: Job) -> None:
        assert job.voice
        stage = self._stage
        sampling = Sampling(
            max_tokens=1 if job.prefill_only else stage.max_codes(job.max_tokens),
            temperature=stage.temperature,
            top_k=stage.top_k,
            top_p=stage.top_p,
            repetition_penalty=stage.repetition_penalty,
            stop_tokens=self._stop_codes,
        )
        talker_inputs = InputRows(
            most=len(job.prompt) + 1 + job.max_tokens + len(self._ending_rows),
            fingerprints=job.prompt.fingerprints(),  # the prompt's rows follow from the prompt
        )
        prompt = self._own_prompt(job.prompt)
        self.host.add(
            HostRequest(job.id, prompt, sampling, talker_inputs, wants_logprobs=job.trace)
        )
        self._talking[job.id] = _Talking(job, self._voice_rows[job.voice])

    def take_rows(self, job: Job, rows: torch.Tensor) -> None:
        """The thinker's next rows. The prompt's and the reply's never come in one call."""
        if not (talking := self._talking.get(job.id)):
            return  # the speech has ended before the text
        self.host.supply(job.id, rows)
        talking.rows_taken += len(rows)
        if talking.rows_taken == len(job.prompt):
            self.host.supply(job.id, talking.voice_row)
        elif talking.reply_rows == 1:
            talking.since_s = job.stopwatch.now()

    def take_end_of_text(self, job: Job) -> None:
        """Text end once, and then text pad until the talker stops."""
        if job.id in self._talking:
            self.host.supply(job.id, self._ending_rows, last=True)

    def step(self) -> Iterator[TalkerOutput]:
        for output in self.host.step():
            if output.token is None:  # still in prefill
                continue
            talking = self._talking[output.request_id]
            job = talking.job
            if output.finish != "stop":
                job.codes.append(output.token)
                if output.logprob is not None:
                    talking.traced_logprobs.append(output.logprob)
            if is_last := bool(output.finish) or self._runs_on(job):
                self._end(talking, output)
            if is_last or len(job.codes) % BLOCK_CODES == 0:
                codes, talking.codes_given = job.codes[talking.codes_given :], len(job.codes)
                yield TalkerOutput(job, codes, is_last)

    def abort(self, job: Job) -> None:
        self.host.abort(job.id)
        self._talking.pop(job.id, None)

    def _own_prompt(self, prompt: Prompt) -> Prompt:
        """The first three lines of the table above, at the thinker's positions."""
        assert prompt.positions is not None
        config = self._config
        masks = np.full(len(prompt), config.tts_codec_mask_token_id)
        opening = [config.tts_codec_pad_token_id, config.tts_codec_start_token_id]
        later = np.tile(prompt.positions[0, -1] + 1 + np.arange(len(opening)), (3, 1))
        return Prompt(np.append(masks, opening), positions=np.hstack([prompt.positions, later]))

    def _runs_on(self, job: Job) -> bool:
        return bool(job.finish) and len(job.codes) >= self._stage.max_codes(len(job.tokens))

    def _end(self, talking: _Talking, output: Output) -> None:
        job = talking.job
        self.abort(job)
        job.stopwatch.add("talk", talking.since_s)
        if output.finish != "stop":
            job.send(Notice("The speech ran on for longer than its text allows, and was stopped."))
        elif not job.finish or len(job.codes) < len(job.tokens):
            job.send(Notice("The voice stopped before the end of the text."))
        if job.trace:
            job.send(Trace("talker", tuple(job.codes), tuple(talking.traced_logprobs)))
