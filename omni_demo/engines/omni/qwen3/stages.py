"""What is Qwen3-Omni's own in the three stages.

A text token's row is its input embedding, and a media token's is its hidden state in mid-depth. The
talker projects each kind to its own width. It reads only the users' turns, U tokens in all, and the
reply's R. It chooses a frame's first code, and the code predictor adds the other 15.

    position     its own token                  plus the row                     it writes
    0 … U+2      mask (adds zero)               the users' rows, "assistant"'s
    U+3 … U+6    three for "no thought", voice  text pad
    U+7          codec pad                      text start
    U+8          codec start                    reply row 0                      frame 0
    U+8+n        frame n-1's first code         its other 15, and reply row n    frame n
    U+8+R        likewise                       its other 15, and text end       frame R
    all later    likewise                       its other 15, and text pad       the next frame
"""

import hashlib
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Qwen3OmniMoeConfig
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import Qwen3OmniMoeTalkerResizeMLP

from omni_demo.engines.omni.code2wav import Code2WavStage
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen3.checkpoint import Qwen3Checkpoint
from omni_demo.engines.omni.qwen3.code2wav import (
    FRAME_DEADLINE_S,
    FRAMES_PER_SECOND,
    Code2Wav,
    Stream,
)
from omni_demo.engines.omni.qwen3.code_predictor import CodePredictor
from omni_demo.engines.omni.talker import EmbedText, Talker, Talking
from omni_demo.engines.omni.thinker import Thinker
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.protocol import Host, InputRows, Output, Prompt, generator_for
from omni_demo.profiles.schema import OmniProfile


def mask_code(config: Qwen3OmniMoeConfig) -> int:
    """An id that the talker never reads or writes, and so can stand for no token at all."""
    return config.talker_config.text_config.vocab_size - 1


class Qwen3Thinker(Thinker):
    def _known_rows(self, job: Job, tokens_read: int) -> int:
        """A reply's token needs no hidden state, so it has its row as soon as it is chosen."""
        return len(job.prompt) + len(job.tokens) if job.tokens else tokens_read

    def _combine(self, rows: Tensor, hidden: Tensor, is_media: np.ndarray) -> None:
        if is_media.any():
            rows.addcmul_(hidden, _on(rows.device, is_media)[:, None].to(rows.dtype))


@dataclass(kw_only=True)
class _Talking(Talking):
    is_read: np.ndarray  # (prompt,) by the talker
    is_media: np.ndarray  # (prompt,)
    generator: torch.Generator | None  # for the code predictor, if the job has a seed
    text: deque[Tensor] = field(default_factory=deque)  # (1, width) each, that wait for a frame
    text_has_ended: bool = False
    # (1, width) The last frame's other 15 embeddings, summed, while they wait for a row of text.
    rest_of_frame: Tensor | None = None


class Qwen3Talker(Talker[_Talking]):
    CODES_PER_SECOND = FRAMES_PER_SECOND
    BLOCK_CODES = 1
    CODE_DEADLINE_S = FRAME_DEADLINE_S

    def __init__(
        self,
        host: Host,
        checkpoint: Qwen3Checkpoint,
        profile: OmniProfile,
        plan: Plan,
        embed_text: EmbedText,
    ) -> None:
        self._config = config = checkpoint.config
        super().__init__(host, profile.talker, (config.talker_config.codec_eos_token_id,))
        self._speakers = checkpoint.speakers
        dtype = getattr(torch, profile.dtype)
        self._project_text, self._project_media = (
            _projection(checkpoint, name).to(host.device, dtype)
            for name in ("text_projection", "hidden_projection")
        )
        self.predictor = CodePredictor(
            config.talker_config,
            checkpoint.weights("talker."),
            device=host.device,
            dtype=dtype,
            max_batch=plan.answers_at_once,
            temperature=profile.talker.temperature,
        )
        self.predictor.warm_up()
        with torch.inference_mode():
            special = [config.tts_pad_token_id, config.tts_bos_token_id, config.tts_eos_token_id]
            self._pad, start, self._text_end = self._project_text(
                embed_text(np.array(special))
            ).split(1)
            self._opening_rows = torch.cat([*[self._pad] * 4, start])

    def start(self, job: Job) -> None:
        """Its own prompt is the first four lines of the table above."""
        assert job.voice and job.prompt.positions is not None
        prompt, config, codec = job.prompt, self._config, self._config.talker_config
        starts = np.flatnonzero(prompt.tokens == config.im_start_token_id)
        is_users = prompt.tokens[starts + 1] == config.user_token_id
        is_users[-1] = True  # and the opening of the reply
        is_read = np.repeat(is_users, np.diff(starts, append=len(prompt)))
        is_media = np.zeros(len(prompt), bool)
        for piece in prompt.pieces:
            is_media[piece.span] = True

        opening = [
            *(codec.codec_nothink_id, codec.codec_think_bos_id, codec.codec_think_eos_id),
            *(self._speakers[job.voice], codec.codec_pad_id, codec.codec_bos_id),
        ]
        # Its positions are the thinker's, closed up over the turns that it skips.
        skipped = np.cumsum(np.diff(job.prompt.positions[0], append=0) * ~is_read)
        positions = (job.prompt.positions - skipped)[:, is_read]
        later = np.tile(positions[0, -1] + 1 + np.arange(len(opening)), (3, 1))
        own = Prompt(
            np.append(np.full(is_read.sum(), mask_code(config)), opening),
            positions=np.hstack([positions, later]),
        )
        rows = InputRows(
            most=len(own) + self._stage.max_codes(job.max_tokens),
            fingerprints=_with_what_came_before(prompt.fingerprints(), starts)[is_read],
        )
        # Another seed than the talker's, whose draws it would otherwise repeat.
        generator = generator_for(None if job.seed is None else job.seed ^ 1, self.host.device)
        talking = _Talking(job, is_read=is_read, is_media=is_media, generator=generator)
        self._add(talking, own, rows, wants_hidden=True)

    def close(self) -> None:
        super().close()
        del self.predictor, self._project_text, self._project_media

    def _supply(self, talking: _Talking, rows: Tensor) -> None:
        """The prompt's rows go to the host at once. Each of the reply's waits for its frame."""
        job, start = talking.job, talking.rows_taken - len(rows)
        span = slice(start, talking.rows_taken)
        is_read, is_media = talking.is_read[span], talking.is_media[span]
        if is_read.any():
            read = rows[_on(rows.device, np.flatnonzero(is_read))]  # (tokens, thinker's width)
            projected = self._project_text(read)
            if len(media := _on(rows.device, np.flatnonzero(is_media[is_read]))):
                projected[media] = self._project_media(read[media])
            self.host.supply(job.id, projected)
        if len(reply := rows[len(is_read) :]):
            talking.text.extend(self._project_text(reply).split(1))
            if start <= len(job.prompt):  # reply row 0 is among them
                self.host.supply(job.id, torch.cat([self._opening_rows, talking.text.popleft()]))
            self._supply_next(talking)

    def _supply_end(self, talking: _Talking) -> None:
        talking.text.append(self._text_end)
        talking.text_has_ended = True
        self._supply_next(talking)

    def _complete(self, outputs: list[Output]) -> list[list[int]]:
        """Whole frames, for the batch at once. Each is also part of the talker's next input."""
        if not outputs:
            return []
        hidden = torch.stack([one.hidden[-1] for one in outputs if one.hidden is not None])
        first = _on(hidden.device, np.array([one.token for one in outputs]))
        generators = [self._talking[one.request_id].generator for one in outputs]
        frames, rests = self.predictor(hidden, first, generators)  # (batch, 16) and (batch, width)
        for output, rest in zip(outputs, rests.clone().split(1), strict=True):
            if not output.finish:
                self._talking[output.request_id].rest_of_frame = rest
                self._supply_next(self._talking[output.request_id])
        return frames.tolist()

    def _supply_next(self, talking: _Talking) -> None:
        """Once both are there: the rest of the last frame, and the next row of text."""
        if talking.rest_of_frame is not None and (talking.text or talking.text_has_ended):
            text = talking.text.popleft() if talking.text else self._pad
            self.host.supply(talking.job.id, talking.rest_of_frame + text)
            talking.rest_of_frame = None


class Qwen3Code2WavStage(Code2WavStage):
    model: Code2Wav

    def __init__(
        self,
        checkpoint: Qwen3Checkpoint,
        weights: dict[str, Tensor],
        profile: OmniProfile,
        plan: Plan,
        device: torch.device,
    ) -> None:
        model = Code2Wav(
            checkpoint.config.code2wav_config,
            weights,
            device=device,
            dtype=getattr(torch, profile.code2wav.dtype),
            max_batch=profile.code2wav.batch(plan.answers_at_once),
        )
        model.warm_up()
        super().__init__(model)

    def _open(self, voice: str) -> Stream:
        return self.model.open()  # the voice is in the codes


def _projection(checkpoint: Qwen3Checkpoint, name: str) -> nn.Module:
    with torch.device("meta"):
        projection = Qwen3OmniMoeTalkerResizeMLP(checkpoint.config.talker_config)
    projection.load_state_dict(dict(checkpoint.weights(f"talker.{name}.")), assign=True)
    return projection.requires_grad_(False)


def _with_what_came_before(fingerprints: np.ndarray, turn_starts: np.ndarray) -> np.ndarray:
    """A media row depends on turns that the talker skips, so each turn's start stands for them."""
    marked, before = fingerprints.copy(), hashlib.sha256()
    for start, turn in zip(turn_starts, np.split(fingerprints, turn_starts[1:]), strict=True):
        marked[start] = np.frombuffer(before.digest(), np.int64)[0]
        before.update(turn.tobytes())
    return marked


def _on(device: torch.device, array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)
