"""Qwen3-Omni in plain transformers: its own `generate`, and a loop over its modules.

The loop is for what `generate` cannot express. That has one frame rate and one sound flag for a
whole prompt, cannot score given choices, and needs every weight in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, Qwen3OmniMoeForConditionalGeneration

from omni_demo.conversation import Conversation
from omni_demo.measure import omni_inputs
from omni_demo.measure.omni_reference import Choices, Thought, continued, scored
from omni_demo.measure.omni_weights import Checkpoint, keep_in_memory, stored_model
from omni_demo.profiles import OmniProfile


@dataclass(frozen=True)
class Frames(Choices):
    """The talker chose the first code of each frame, and the code predictor the rest."""

    frames: list[list[int]]
    ranks: Tensor | None = None  # (frames, 15) if forced: how many codes the predictor likes more


@dataclass(frozen=True)
class Qwen3Thought(Thought):
    """Its `positions` are the talker's, of the tokens that it reads."""

    is_read: Tensor  # (prompt,)


@dataclass(frozen=True)
class Generated:
    tokens: list[int]
    frames: list[list[int]]
    samples: Tensor


@torch.inference_mode()
def generate(
    model: Qwen3OmniMoeForConditionalGeneration,
    processor: Any,
    profile: OmniProfile,
    conversation: Conversation,
    max_tokens: int,
    voice: str,
    system: str = "",
) -> Generated:
    """Greedily. The sound is of the whole utterance at once, as `chunked_decode` has seams."""
    prompt = omni_inputs.stretches(processor, conversation, profile.media, system)
    inputs = _joined(prompt, model.device)
    has_soundtrack = any(stretch.has_soundtrack for stretch in prompt)
    # The talker lays sound out by the encoder's settings, which its configuration lacks.
    model.talker.config.audio_config = model.thinker.config.audio_config
    with patch.object(model.code2wav, "chunked_decode") as decode:
        decode.side_effect = lambda codes, **_: model.code2wav(codes)
        sequences, samples = model.generate(
            **inputs,
            speaker=voice,
            use_audio_in_video=has_soundtrack,
            talker_use_audio_in_video=has_soundtrack,
            thinker_do_sample=False,
            talker_do_sample=False,
            talker_repetition_penalty=profile.talker.repetition_penalty,
            thinker_eos_token_id=_stop_tokens(processor),
            # Neither stage's last choice is spoken.
            thinker_max_new_tokens=max_tokens + 1,
            talker_max_new_tokens=profile.talker.max_codes(max_tokens) + 1,
        )
    tokens = sequences[0, inputs["input_ids"].shape[1] : -1].tolist()
    return Generated(tokens, decode.call_args.args[0][0].T.tolist(), samples.flatten())


class Qwen3Reference:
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
        self._profile, self._device = profile, device
        self.processor = checkpoint.processor
        self.model = stored_model(Qwen3OmniMoeForConditionalGeneration, checkpoint, device)
        if not frugal:
            keep_in_memory(self.model, getattr(torch, profile.dtype))

    @torch.inference_mode()
    def think(self, conversation: Conversation, max_tokens: int, system: str = "") -> Qwen3Thought:
        thinker, stops = self.model.thinker, _stop_tokens(self.processor)
        inputs, at = self._prompt(conversation, system)
        reply, cache = Choices([], []), DynamicCache()
        output = read = thinker(
            **inputs, position_ids=at[:, None], past_key_values=cache, output_hidden_states=True
        )
        while True:
            logprobs = output.logits[0, -1].float().log_softmax(-1)
            token = int(logprobs.argmax())
            if token in stops or len(reply.tokens) == max_tokens:
                return self._thought(conversation, inputs["input_ids"][0], read, reply)
            reply.tokens.append(token)
            reply.logprobs.append(float(logprobs[token]))
            at = at[:, -1:] + 1
            output = thinker(
                self._ids(token)[None], position_ids=at[:, None], past_key_values=cache
            )

    @torch.inference_mode()
    def think_forced(self, conversation: Conversation, tokens: Sequence[int]) -> Qwen3Thought:
        inputs, at = self._prompt(conversation, "")
        prompt = inputs.pop("input_ids")[0]
        del inputs["attention_mask"]
        read = self.model.thinker(
            torch.cat([prompt, self._ids(*tokens)])[None],
            **inputs,
            position_ids=continued(at, len(tokens))[:, None],
            past_key_values=DynamicCache(),
            output_hidden_states=True,
        )
        reply = scored(tokens, read.logits[0, len(prompt) - 1 : -1])
        return self._thought(conversation, prompt, read, reply)

    @torch.inference_mode()
    def talk(self, thought: Qwen3Thought, voice: str) -> Frames:
        talker, stage = self.model.talker, self._profile.talker
        max_frames = stage.max_codes(len(thought.reply.tokens))
        inputs, text = self._script(thought, voice, max_frames)
        at, cache = continued(thought.positions, 6), DynamicCache()
        penalised = torch.zeros(talker.vocab_size, dtype=torch.bool, device=self._device)

        speech = Frames([], [], [])
        while len(speech.tokens) < max_frames:
            hidden = self._talker_hidden(inputs, at, cache)[-1:]
            logits, penalty = self._code_logits(hidden)[0], stage.repetition_penalty
            lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
            code = int(torch.where(penalised, lowered, logits).argmax())
            if code == talker.config.codec_eos_token_id:
                break
            penalised[code] = True
            frame = self._ids(code)[None]
            while frame.shape[1] < talker.config.num_code_groups:
                frame = torch.cat([frame, self._predicted(hidden, frame)[:, -1:].argmax(-1)], 1)
            inputs = self._frame_embeddings(frame).sum(1) + text[len(speech.tokens)]
            at = at[:, -1:] + 1
            speech.tokens.append(code)
            speech.logprobs.append(float(logits.log_softmax(-1)[code]))
            speech.frames.append(frame[0].tolist())
        return speech

    @torch.inference_mode()
    def talk_forced(
        self, thought: Qwen3Thought, voice: str, frames: Sequence[Sequence[int]]
    ) -> Frames:
        codes = torch.tensor(frames, device=self._device)  # (frames, 16)
        opening, text = self._script(thought, voice, len(codes) - 1)
        inputs = torch.cat([opening, self._frame_embeddings(codes[:-1]).sum(1) + text])
        at = continued(thought.positions, 5 + len(codes))
        hidden = self._talker_hidden(inputs, at, DynamicCache())[-len(codes) :]
        first = scored(codes[:, 0].tolist(), self._code_logits(hidden))
        logits = self._predicted(hidden, codes[:, :-1])
        ranks = (logits > logits.gather(2, codes[:, 1:, None])).sum(2)
        return Frames(first.tokens, first.logprobs, codes.tolist(), ranks)

    @torch.inference_mode()
    def sound(self, frames: Sequence[Sequence[int]], voice: str) -> Tensor:
        """The voice is in the codes already."""
        return self.model.code2wav(torch.tensor(frames, device=self._device).T[None]).flatten()

    def _prompt(self, conversation: Conversation, system: str) -> tuple[dict[str, Tensor], Tensor]:
        prompt = omni_inputs.stretches(self.processor, conversation, self._profile.media, system)
        positions = omni_inputs.positions(self.model.thinker, prompt)
        return _joined(prompt, self._device), positions.to(self._device)

    def _thought(
        self, conversation: Conversation, ids: Tensor, read: Any, reply: Choices
    ) -> Qwen3Thought:
        whole, config = self.model.config, self.model.thinker.config
        media = self._ids(config.audio_token_id, config.image_token_id, config.video_token_id)
        is_media = torch.isin(ids, media)
        layer = whole.talker_config.accept_hidden_layer if whole.enable_audio_output else 0
        hidden = read.hidden_states[layer][0, : len(ids)]
        rows = torch.where(is_media[:, None], hidden, self._text(*ids.tolist()))

        is_read, is_users = [], False
        for token, role in zip(ids[:-3].tolist(), ids[1:-2].tolist(), strict=True):
            is_users = role == whole.user_token_id if token == whole.im_start_token_id else is_users
            is_read.append(is_users)
        asked = Conversation(tuple(turn for turn in conversation.turns if turn.role == "user"))
        return Qwen3Thought(
            reply,
            self._prompt(asked, "")[1],
            rows,
            self._text(*reply.tokens),
            is_media,
            torch.tensor([*is_read, True, True, True], device=self._device),
        )

    def _script(self, thought: Qwen3Thought, voice: str, steps: int) -> tuple[Tensor, Tensor]:
        """What the talker reads before its first frame, and the text that goes with each frame."""
        talker, whole = self.model.talker, self.model.config
        rows, is_media = thought.prompt_rows[thought.is_read], thought.is_media[thought.is_read]
        prompt = torch.where(
            is_media[:, None], talker.hidden_projection(rows), talker.text_projection(rows)
        )
        special = self._text(whole.tts_pad_token_id, whole.tts_bos_token_id, whole.tts_eos_token_id)
        pad, start, end = talker.text_projection(special)[None].chunk(3, dim=1)
        opening, _, text = self.model._get_talker_assistant_parts(
            0,
            None,
            talker.config.speaker_id[voice.lower()],
            torch.cat([rows[-3:], thought.reply_rows])[None],
            pad,
            start,
            end,
        )
        text = torch.cat([text[0], pad[0].expand(steps, -1)])
        return torch.cat([prompt[:-3], opening[0]]), text[:steps]

    def _talker_hidden(self, inputs: Tensor, at: Tensor, cache: DynamicCache) -> Tensor:
        return self.model.talker.model(
            inputs_embeds=inputs[None], position_ids=at[:, None], past_key_values=cache
        ).last_hidden_state[0]

    def _code_logits(self, hidden: Tensor) -> Tensor:
        """Without the last 1,024 ids, but for the end."""
        talker = self.model.talker
        banned = torch.arange(talker.vocab_size, device=self._device) >= talker.vocab_size - 1024
        banned[talker.config.codec_eos_token_id] = False
        return talker.codec_head(hidden).float().masked_fill(banned, -torch.inf)

    def _predicted(self, hidden: Tensor, codes: Tensor) -> Tensor:
        """(frames, n, codebook) The logits of the code that follows each of (frames, n)."""
        predictor = self.model.talker.code_predictor
        inputs = torch.cat([hidden[:, None], self._frame_embeddings(codes)], dim=1)
        states = predictor.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        pairs = zip(predictor.lm_head, states[:, 1:].unbind(1), strict=False)
        return torch.stack([head(state) for head, state in pairs], dim=1)

    def _frame_embeddings(self, codes: Tensor) -> Tensor:
        """(frames, n, width) Each codebook has a table of its own."""
        talker = self.model.talker
        tables = [talker.model.codec_embedding, *talker.code_predictor.model.codec_embedding]
        return torch.stack([table(one) for table, one in zip(tables, codes.T, strict=False)], 1)

    def _ids(self, *tokens: int) -> Tensor:
        return torch.tensor(tokens, dtype=torch.int64, device=self._device)

    def _text(self, *tokens: int) -> Tensor:
        return self.model.thinker.model.embed_tokens(self._ids(*tokens))


def _stop_tokens(processor: Any) -> list[int]:
    return processor.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])


def _joined(prompt: list[omni_inputs.Stretch], device: str | torch.device) -> dict[str, Tensor]:
    """The stretches as the inputs of one call. Each sound keeps the features that it has alone."""
    joined = {}
    for name in {name for stretch in prompt for name in stretch.inputs}:
        parts = [stretch.inputs[name] for stretch in prompt if name in stretch.inputs]
        if name in ("input_features", "feature_attention_mask"):
            by_time = pad_sequence([part[0].movedim(-1, 0) for part in parts], batch_first=True)
            joined[name] = by_time.movedim(1, -1)
        else:
            joined[name] = torch.cat(parts, dim=int(name in ("input_ids", "attention_mask")))
    return {name: tensor.to(device) for name, tensor in joined.items()}
