"""What is Qwen2.5-Omni's own in the three stages.

A token's row is its final hidden state plus its input embedding. Media has no such embedding.
With P prompt tokens and R reply tokens, the talker reads:

    position     its own token       plus the row                it writes
    0 … P-1      mask (adds zero)    the prompt's rows
    P            codec pad           the voice's embedding
    P+1          codec start         reply row 0                 code 0
    P+1+n        code n-1            reply row n, while n < R    code n
    P+1+R        code R-1            text end's embedding        code R
    all later    the last code       text pad's embedding        the next code
"""

import numpy as np
import torch
from torch import Tensor
from transformers import Qwen2_5OmniConfig

from omni_demo.engines.omni.code2wav import Code2WavStage
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import Qwen25Checkpoint
from omni_demo.engines.omni.qwen2_5.code2wav import Code2Wav, Stream, stream, units
from omni_demo.engines.omni.talker import EmbedText, Talker, Talking
from omni_demo.engines.omni.thinker import Thinker
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.protocol import Host, InputRows, Prompt
from omni_demo.profiles.schema import OmniProfile


def stop_codes(config: Qwen2_5OmniConfig) -> tuple[int, int]:
    return config.talker_config.tts_codec_pad_token_id, config.talker_config.tts_codec_end_token_id


def suppressed_codes(config: Qwen2_5OmniConfig) -> list[int]:
    """Ids that the talker must never choose: code2wav has no embedding for them."""
    past_codebook = range(
        config.token2wav_config.dit_config.num_embeds + 1, config.talker_config.vocab_size
    )
    return [code for code in past_codebook if code not in stop_codes(config)]


class Qwen25Thinker(Thinker):
    def _known_rows(self, job: Job, tokens_read: int) -> int:
        """A token is read in the step after the one that chose it, so its row follows its text."""
        return tokens_read

    def _combine(self, rows: Tensor, hidden: Tensor, is_media: np.ndarray) -> None:
        rows.add_(hidden)


class Qwen25Talker(Talker[Talking]):
    CODES_PER_SECOND = units.CODES_PER_SECOND
    BLOCK_CODES = units.BLOCK_CODES
    CODE_DEADLINE_S = stream.CODE_DEADLINE_S

    def __init__(
        self,
        host: Host,
        checkpoint: Qwen25Checkpoint,
        profile: OmniProfile,
        plan: Plan,
        embed_text: EmbedText,
    ) -> None:
        super().__init__(host, profile.talker, stop_codes(checkpoint.config))
        self._config = config = checkpoint.config.talker_config
        with torch.inference_mode():
            self._voice_rows = {
                name: embed_text(np.array([speaker.bos_token]))
                for name, speaker in checkpoint.speakers.items()
            }
            ending = [config.tts_text_end_token_id, config.tts_text_pad_token_id]
            self._ending_rows = embed_text(np.array(ending))

    def start(self, job: Job) -> None:
        talker_inputs = InputRows(
            most=len(job.prompt) + 1 + job.max_tokens + len(self._ending_rows),
            fingerprints=job.prompt.fingerprints(),  # the prompt's rows follow from the prompt
        )
        self._add(Talking(job), self._own_prompt(job.prompt), talker_inputs)

    def _supply(self, talking: Talking, rows: Tensor) -> None:
        """The voice's row goes between the prompt's and the reply's."""
        job = talking.job
        assert job.voice
        if 0 <= talking.reply_rows < len(rows):
            at = len(rows) - talking.reply_rows
            rows = torch.cat([rows[:at], self._voice_rows[job.voice], rows[at:]])
        self.host.supply(job.id, rows)

    def _supply_end(self, talking: Talking) -> None:
        self.host.supply(talking.job.id, self._ending_rows, last=True)

    def _own_prompt(self, prompt: Prompt) -> Prompt:
        """The first three lines of the table above, at the thinker's positions."""
        assert prompt.positions is not None
        config = self._config
        masks = np.full(len(prompt), config.tts_codec_mask_token_id)
        opening = [config.tts_codec_pad_token_id, config.tts_codec_start_token_id]
        later = np.tile(prompt.positions[0, -1] + 1 + np.arange(len(opening)), (3, 1))
        return Prompt(np.append(masks, opening), positions=np.hstack([prompt.positions, later]))


class Qwen25Code2WavStage(Code2WavStage):
    model: Code2Wav

    def __init__(
        self,
        checkpoint: Qwen25Checkpoint,
        weights: dict[str, Tensor],
        profile: OmniProfile,
        plan: Plan,
        device: torch.device,
    ) -> None:
        model = Code2Wav(
            checkpoint.config.token2wav_config.to_dict(),
            weights,
            device=device,
            dtype=getattr(torch, profile.code2wav.dtype),
            solver=profile.code2wav.solver,
            steps=profile.code2wav.steps,
            max_batch=profile.code2wav.batch(plan.answers_at_once),
        )
        model.warm_up()
        super().__init__(model)
        self.voices = {
            name: model.voice(speaker.cond, speaker.ref_mel)
            for name, speaker in checkpoint.speakers.items()
        }

    def _open(self, voice: str) -> Stream:
        return self.model.open(self.voices[voice], seed=0)
