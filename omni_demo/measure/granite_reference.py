"""Granite Speech on plain transformers with peft: what the engine is compared with.

It shares the engine's wording and its cuts. The chat template, the features and the model are
the checkpoint's own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from transformers import BatchFeature, GraniteSpeechForConditionalGeneration

from omni_demo.conversation import Conversation, Trace
from omni_demo.engines.granite.checkpoint import Checkpoint
from omni_demo.engines.granite.transcriber import cut, without_loops
from omni_demo.engines.granite.wording import (
    LISTENING_SYSTEM,
    TRANSCRIBE,
    Message,
    messages,
    only_sound,
    translating,
)
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.speech.hearing import Transcript, sounds
from omni_demo.media import Samples, Sound
from omni_demo.profiles.schema import GraniteProfile


@dataclass(frozen=True)
class Score:
    logprobs: list[float]  # of the engine's tokens
    favourites: list[int]  # the likeliest token in each of their places


class GraniteReference:
    def __init__(self, profile: GraniteProfile, device: str = "cpu") -> None:
        checkpoint = Checkpoint(profile.model, no_progress)
        self.processor = checkpoint.processor
        self.model = GraniteSpeechForConditionalGeneration.from_pretrained(
            checkpoint.folder, dtype=getattr(torch, profile.dtype)
        ).to(device)

    def score(
        self,
        given: Conversation,
        traces: Sequence[Trace],
        persona: str = "",
        swap_adapter: bool = False,
    ) -> list[Score]:
        """Teacher-forced, for each of one answer's traces. `swap_adapter` is the control."""
        prompts = self._prompts(only_sound(given)[0], traces, persona)
        return [
            self._forced(next(prompts), trace.tokens, (trace.stage != "write") != swap_adapter)
            for trace in traces
        ]

    def listening(self, speech: Samples, instruction: str = TRANSCRIBE) -> BatchFeature:
        chat = [("system", LISTENING_SYSTEM), ("user", f"<|audio|>{instruction}")]
        return self.inputs(chat, speech)

    def inputs(self, chat: Iterable[Message], speech: Samples | None = None) -> BatchFeature:
        text = self.processor.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in chat],
            tokenize=False,
            add_generation_prompt=True,
        )
        audio = None if speech is None else torch.from_numpy(speech)
        return self.processor(text, audio, return_tensors="pt").to(self.model.device)

    def _prompts(
        self, given: Conversation, traces: Sequence[Trace], persona: str
    ) -> Iterator[BatchFeature]:
        """Those of the first pass, and then those that follow from the engine's transcripts."""
        words: dict[str, str] = {}
        heard = (trace.tokens for trace in traces)
        for turn in given.turns:
            for _, sound in sounds(turn):
                transcript = Transcript()
                for speech in _speeches(sound):
                    yield self.listening(speech)
                    text = self.processor.tokenizer.backend_tokenizer.decode(next(heard))
                    transcript = transcript.then(Transcript(without_loops(text.strip())))
                words[sound.digest] = transcript.text

        latest = given.turns[-1]
        if task := translating(latest, persona, words):
            for _, sound in sounds(latest):
                yield from (self.listening(speech, task) for speech in _speeches(sound))
        else:
            yield self.inputs(messages(given, persona, words))

    @torch.inference_mode()
    def _forced(self, inputs: BatchFeature, tokens: Sequence[int], adapter: bool) -> Score:
        if adapter:
            self.model.enable_adapters()
        else:
            self.model.disable_adapters()
        prompt = inputs.pop("input_ids")  # (1, tokens)
        reply = prompt.new_tensor([tokens])
        del inputs["attention_mask"]
        hidden = self.model.model(torch.hstack([prompt, reply]), **inputs).last_hidden_state
        logits = self.model.lm_head(hidden[0, prompt.shape[1] - 1 : -1]).float()  # (tokens, ids)
        # Granite's own scaling, which the speech model's `forward` in transformers 5.19 forgets.
        logits /= self.model.config.text_config.logits_scaling
        logprobs = logits.log_softmax(-1).gather(-1, reply.T)[:, 0]
        return Score(logprobs.tolist(), logits.argmax(-1).tolist())


def _speeches(sound: Sound) -> Iterator[Samples]:
    return (speech for speech, _ in cut(sound) if len(speech))
