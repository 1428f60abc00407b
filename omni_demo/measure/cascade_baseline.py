"""The CPU default as a user would write it: plain transformers, with Piper beside it."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from piper import PiperVoice
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    TextIteratorStreamer,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint
from omni_demo.engines.speech.voices import fetch_voices
from omni_demo.media import SAMPLE_RATE, Clip, Picture, Sound
from omni_demo.profiles.schema import CascadeProfile

SENTENCE_END = re.compile(r"[.!?]\s|\S\n")


@dataclass(frozen=True)
class Written:
    text: str
    tokens_per_second: float  # from the first token on, so without reading the prompt


class Baseline:
    """The model that sees writes every answer, unless `sees` is false."""

    def __init__(self, profile: CascadeProfile, sees: bool = True) -> None:
        listener = fetch_checkpoint(profile.listener, no_progress)
        self._whisper_processor = WhisperProcessor.from_pretrained(listener)
        self._whisper = WhisperForConditionalGeneration.from_pretrained(listener, dtype="float32")
        if sees or not profile.language_model:
            writer = fetch_checkpoint(profile.writer, no_progress)
            # Splitting off, as in ours: the same resolution, and ten times quicker.
            self._processor = AutoProcessor.from_pretrained(writer, do_image_splitting=False)
            self._tokenizer = self._processor.tokenizer
            self.model = AutoModelForImageTextToText.from_pretrained(writer, dtype="float32")
        else:
            writer = fetch_checkpoint(profile.language_model, no_progress)
            self._processor = self._tokenizer = AutoTokenizer.from_pretrained(writer)
            self.model = AutoModelForCausalLM.from_pretrained(writer, dtype="float32")
        self._voice = PiperVoice.load(
            next(iter(fetch_voices(profile.voices, no_progress).values()))
        )
        self._heard: dict[str, str] = {}  # a chat would keep a transcript in its history

    def transcribe(self, sound: Sound) -> str:
        if sound.digest not in self._heard:
            features = self._whisper_processor(
                sound.samples, sampling_rate=SAMPLE_RATE, return_tensors="pt"
            )
            tokens = self._whisper.generate(features.input_features)
            self._heard[sound.digest] = self._whisper_processor.decode(
                tokens[0], skip_special_tokens=True
            )
        return self._heard[sound.digest].strip()

    def inputs(self, conversation: Conversation) -> Any:
        """Built by the model's own processor, with none of the engine's layout code."""
        turns = conversation.turns
        if self._processor is self._tokenizer:
            chat = [{"role": turn.role, "content": turn.text} for turn in turns]
            return self._tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
            )
        messages = [{"role": turn.role, "content": self._content(turn)} for turn in turns]
        text = self._processor.apply_chat_template(messages, add_generation_prompt=True)
        pictures = [part["image"] for m in messages for part in m["content"] if "image" in part]
        return self._processor(
            text=text, images=[pictures] if pictures else None, return_tensors="pt"
        )

    def write(
        self, conversation: Conversation, max_tokens: int, min_tokens: int = 0, **options: Any
    ) -> Written:
        inputs = self.inputs(conversation)
        times = []

        def clock(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(time.perf_counter())
            return scores

        tokens = self.model.generate(
            **inputs,
            do_sample=False,
            use_cache=True,  # the checkpoint's configuration turns it off
            max_new_tokens=max_tokens,
            min_new_tokens=min_tokens,
            logits_processor=[clock],
            **options,
        )[0, inputs["input_ids"].shape[1] :]
        text = self._processor.decode(tokens, skip_special_tokens=True).strip()
        return Written(text, (len(times) - 1) / max(times[-1] - times[0], 1e-9))

    def first_sound_s(self, conversation: Conversation, reply_tokens: int) -> float:
        """Piper speaks the first sentence while the model writes on. Then the writing is ended."""
        started, spoken = time.perf_counter(), threading.Event()
        streamer = TextIteratorStreamer(self._tokenizer, skip_prompt=True, skip_special_tokens=True)
        options = {"streamer": streamer, "stopping_criteria": [lambda *_, **__: spoken.is_set()]}
        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(self.write, conversation, reply_tokens, reply_tokens, **options)
            writing.add_done_callback(lambda _: streamer.end())  # also if it fails
            text = ""
            for piece in streamer:
                if SENTENCE_END.search(text := text + piece):
                    break
            next(iter(self._voice.synthesize(text)), None)  # it yields a sentence at a time
            seconds = time.perf_counter() - started
            spoken.set()
        writing.result()
        return seconds

    def _content(self, turn: Turn) -> Any:
        parts: list[str | np.ndarray] = []
        words = turn.text
        for media in turn.media:
            match media:
                case Sound():
                    words = f"{self.transcribe(media)} {words}".strip()
                case Picture():
                    parts.append(media.pixels)
                case Clip():
                    for frame, second in zip(media.frames, media.times, strict=True):
                        parts += [f"\nFrame from {second // 60:02.0f}:{second % 60:02.0f}:", frame]
                    if media.soundtrack:
                        heard = self.transcribe(media.soundtrack)
                        parts.append(f'\n\nIn the video, someone says: "{heard}"\n\n')
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "image": part.copy()}
            for part in [*parts, words]
        ]
