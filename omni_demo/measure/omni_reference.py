"""Qwen2.5-Omni as a plain loop over transformers' modules, one stage after the other.

`generate` in transformers 5.19 cannot be the reference: it loses the talker's M-RoPE positions and
codec embeddings, and raises on prompts with pictures.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor
from transformers import DynamicCache, Qwen2_5OmniForConditionalGeneration

from omni_demo.conversation import Conversation
from omni_demo.measure import omni_inputs
from omni_demo.measure.code2wav import reference_waveform
from omni_demo.measure.omni_weights import Checkpoint, keep_in_memory, stored_model
from omni_demo.profiles import OmniProfile


@dataclass(frozen=True)
class Choices:
    """One stage's choices, without the one that stopped it."""

    tokens: list[int]
    logprobs: list[float]


@dataclass(frozen=True)
class Thought:
    reply: Choices
    positions: Tensor  # (3, prompt)
    prompt_rows: Tensor  # (prompt, hidden)
    reply_rows: Tensor  # (reply, hidden)
    is_media: Tensor  # (prompt,)


class OmniReference:
    """`think` and `talk` decode greedily. Their forced forms score choices made elsewhere."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        profile: OmniProfile,
        device: str = "cpu",
        *,
        frugal: bool = False,
    ) -> None:
        """`frugal` computes in float32 with one layer in memory: too slow for greedy decoding."""
        self._profile = profile
        self._device = device
        self.processor = checkpoint.processor
        self.model = stored_model(Qwen2_5OmniForConditionalGeneration, checkpoint, device)
        self.model.speaker_map = {name: asdict(one) for name, one in checkpoint.speakers.items()}
        if not frugal:
            keep_in_memory(self.model, getattr(torch, profile.dtype))

    @torch.inference_mode()
    def think(self, conversation: Conversation, max_tokens: int) -> Thought:
        thinker = self.model.thinker
        stops = self.processor.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
        inputs, own, positions = self._prompt(conversation)
        is_media = ~own.any(dim=1)

        reply, rows = Choices([], []), []
        cache, at = DynamicCache(), positions
        while True:
            hidden = _forward(thinker.model, inputs, at, cache)
            rows.append(hidden + own)
            logits = thinker.lm_head(hidden[-1]).float()
            token = int(logits.argmax())
            if token in stops or len(reply.tokens) == max_tokens:
                break
            reply.tokens.append(token)
            reply.logprobs.append(float(logits.log_softmax(-1)[token]))
            inputs = own = self._text(token)
            at = at[:, -1:] + 1
        return Thought(reply, positions, rows[0], torch.cat(rows)[len(rows[0]) :], is_media)

    @torch.inference_mode()
    def think_forced(self, conversation: Conversation, tokens: Sequence[int]) -> Thought:
        thinker = self.model.thinker
        inputs, own, positions = self._prompt(conversation)
        is_media = ~own.any(dim=1)
        reply, at = self._text(*tokens), continued(positions, len(tokens))
        hidden = _forward(thinker.model, torch.cat([inputs, reply]), at)
        logits = thinker.lm_head(hidden[len(inputs) - 1 : -1])
        rows, prompt = hidden + torch.cat([own, reply]), len(inputs)
        return Thought(scored(tokens, logits), positions, rows[:prompt], rows[prompt:], is_media)

    @torch.inference_mode()
    def talk(self, thought: Thought, voice: str) -> Choices:
        talker, stage = self.model.talker, self._profile.talker
        stops = [talker.codec_pad_token, talker.codec_eos_token]
        penalised = torch.zeros(talker.codebook_size, dtype=torch.bool, device=self._device)
        penalised[[talker.codec_mask_token, talker.codec_pad_token, talker.codec_bos_token]] = True
        max_codes = stage.max_codes(len(thought.reply.tokens))
        opening, text = self._script(thought, voice, max_codes + 1)
        inputs = torch.cat([opening, text[:1] + self._codes(talker.codec_bos_token)])
        at = continued(thought.positions, 2)

        speech, cache = Choices([], []), DynamicCache()
        while len(speech.tokens) < max_codes:
            hidden = _forward(talker.model, talker.thinker_to_talker_proj(inputs), at, cache)
            logits = self._code_logits(hidden[-1])
            penalty = stage.repetition_penalty
            lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
            code = int(torch.where(penalised, lowered, logits).argmax())
            if code in stops:
                break
            speech.tokens.append(code)
            speech.logprobs.append(float(logits.log_softmax(-1)[code]))
            penalised[code] = True
            inputs = self._codes(code) + text[len(speech.tokens)]
            at = at[:, -1:] + 1
        return speech

    @torch.inference_mode()
    def talk_forced(self, thought: Thought, voice: str, codes: Sequence[int]) -> Choices:
        talker = self.model.talker
        opening, text = self._script(thought, voice, len(codes))
        inputs = torch.cat([opening, text + self._codes(talker.codec_bos_token, *codes[:-1])])
        at = continued(thought.positions, 1 + len(codes))
        hidden = _forward(talker.model, talker.thinker_to_talker_proj(inputs), at)
        return scored(codes, self._code_logits(hidden[len(opening) :]))

    def sound(self, codes: Sequence[int], voice: str, seed: int = 0) -> Tensor:
        speaker, stage = self.model.speaker_map[voice], self._profile.code2wav
        return reference_waveform(
            self.model.token2wav,
            codes,
            speaker["cond"],
            speaker["ref_mel"],
            seed,
            stage.solver,
            stage.steps,
        )

    def _prompt(self, conversation: Conversation) -> tuple[Tensor, Tensor, Tensor]:
        """The two halves of `_embed`, for a whole prompt, and its positions."""
        prompt = omni_inputs.stretches(self.processor, conversation, self._profile.media)
        positions = omni_inputs.positions(self.model.thinker, prompt).to(self._device)
        inputs, own = map(torch.cat, zip(*map(self._embed, prompt), strict=True))
        return inputs, own, positions

    def _script(self, thought: Thought, voice: str, steps: int) -> tuple[Tensor, Tensor]:
        """What the talker reads first, and then the row that it reads before each code."""
        talker = self.model.talker
        speaker = self._text(self.model.speaker_map[voice]["bos_token"])
        opening = torch.cat([thought.prompt_rows, speaker + self._codes(talker.codec_pad_token)])
        ending = self._text(talker.text_eos_token, *[talker.text_pad_token] * steps)
        return opening, torch.cat([thought.reply_rows, ending])[:steps]

    def _code_logits(self, hidden: Tensor) -> Tensor:
        """Without the codes that code2wav has no embedding for."""
        talker = self.model.talker
        allowed = torch.arange(talker.codebook_size, device=self._device)
        allowed = allowed <= self.model.config.token2wav_config.dit_config.num_embeds
        allowed[[talker.codec_pad_token, talker.codec_eos_token]] = True
        return talker.codec_head(hidden).float().masked_fill(~allowed, -torch.inf)

    def _text(self, *tokens: int) -> Tensor:
        return self.model.thinker.model.embed_tokens.weight[list(tokens)]

    def _codes(self, *codes: int) -> Tensor:
        return self.model.talker.model.embed_tokens.weight[list(codes)]

    def _embed(self, stretch: omni_inputs.Stretch) -> tuple[Tensor, Tensor]:
        """What the thinker reads, and the same with zeros for the media."""
        thinker, given = self.model.thinker, stretch.inputs.to(self._device)
        ids, config = given["input_ids"][0], thinker.config
        encoded = {}
        if "pixel_values" in given:
            seen = thinker.get_image_features(given["pixel_values"], given["image_grid_thw"])
            encoded[config.image_token_id] = seen.pooler_output[0]
        if "pixel_values_videos" in given:
            seen = thinker.get_video_features(given["pixel_values_videos"], given["video_grid_thw"])
            encoded[config.video_token_id] = seen.pooler_output[0]
        if "input_features" in given:
            heard = thinker.get_audio_features(
                given["input_features"], given["feature_attention_mask"]
            )
            encoded[config.audio_token_id] = heard.last_hidden_state
        inputs = thinker.model.embed_tokens(ids)
        own = inputs.clone()
        for token, embeddings in encoded.items():
            inputs[ids == token], own[ids == token] = embeddings, 0
        return inputs, own


def continued(positions: Tensor, steps: int) -> Tensor:
    later = positions[:, -1:] + torch.arange(1, steps + 1, device=positions.device)
    return torch.cat([positions, later], dim=1)


def scored(tokens: Sequence[int], logits: Tensor) -> Choices:
    logprobs = logits.float().log_softmax(-1)[range(len(tokens)), list(tokens)]
    return Choices(list(tokens), logprobs.tolist())


def _forward(
    decoder: torch.nn.Module, inputs: Tensor, positions: Tensor, cache: DynamicCache | None = None
) -> Tensor:
    output = decoder(
        inputs_embeds=inputs[None],
        position_ids=positions[:, None],
        past_key_values=cache,
        use_cache=cache is not None,
    )
    return output.last_hidden_state[0]
