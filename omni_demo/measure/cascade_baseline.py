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
    AutoModelForImageTextToText,
    AutoProcessor,
    TextIteratorStreamer,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.video_utils import VideoMetadata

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
    def __init__(self, profile: CascadeProfile) -> None:
        listener = fetch_checkpoint(profile.listener, no_progress)
        writer = fetch_checkpoint(profile.writer, no_progress)
        self._whisper_processor = WhisperProcessor.from_pretrained(listener)
        self._whisper = WhisperForConditionalGeneration.from_pretrained(listener, dtype="float32")
        # Splitting off, as in ours: the same resolution, and ten times quicker than the default.
        self._processor = AutoProcessor.from_pretrained(writer, do_image_splitting=False)
        self.model = AutoModelForImageTextToText.from_pretrained(writer, dtype="float32")
        self._voice = PiperVoice.load(
            next(iter(fetch_voices(profile.voices, no_progress).values()))
        )
        self._instruction = profile.instruction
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
        media = [media for turn in conversation.turns for media in turn.media]
        pictures = [each.pixels.copy() for each in media if isinstance(each, Picture)]
        clips = [each for each in media if isinstance(each, Clip)]
        messages = [{"role": t.role, "content": self._content(t)} for t in conversation.turns]
        text = self._processor.apply_chat_template(messages, add_generation_prompt=True)
        shown: dict[str, Any] = {"images": [pictures]} if pictures else {}
        if clips:
            shown |= {
                "videos": [[np.stack(clip.frames) for clip in clips]],
                "video_metadata": [[_metadata(clip) for clip in clips]],
                "do_sample_frames": False,
            }
        return self._processor(text=text, return_tensors="pt", **shown)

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
        streamer = TextIteratorStreamer(
            self._processor.tokenizer, skip_prompt=True, skip_special_tokens=True
        )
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

    def _content(self, turn: Turn) -> list[dict[str, str]]:
        content, words = [], turn.text
        for media in turn.media:
            if isinstance(media, Sound):
                words = f"{self.transcribe(media)} {words}".strip()
                continue
            content.append({"type": "image" if isinstance(media, Picture) else "video"})
            if isinstance(media, Clip) and media.soundtrack:
                words = (
                    f'In the video, someone says: "{self.transcribe(media.soundtrack)}"\n\n{words}'
                )
        if turn.role == "user" and self._instruction:
            words += f"\n{self._instruction}"
        return [*content, {"type": "text", "text": words}]


def _metadata(clip: Clip) -> VideoMetadata:
    milliseconds = [int(1000 * second) for second in clip.times]
    return VideoMetadata(
        len(clip.frames), fps=1000, duration=clip.seconds, frames_indices=milliseconds
    )
