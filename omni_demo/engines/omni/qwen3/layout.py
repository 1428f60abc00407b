"""How Qwen3-Omni lays out a conversation and its media. A video's times may be fractions."""

import math
from collections.abc import Iterator

import numpy as np

from omni_demo.conversation import Conversation, Part
from omni_demo.engines.omni.layout import MELS_PER_SECOND, Shape
from omni_demo.engines.omni.prompt import Prompter

MELS_PER_TOKEN = 8  # within each second, so its last token covers only four


class Qwen3Shape(Shape):
    PATCH_PIXELS = 16
    POSITIONS_PER_SECOND = 13
    WINDOW_SECONDS = 8
    SHORTEST_CUT_MELS = MELS_PER_SECOND  # a last second is padded only if a whole one comes with it
    LONGEST_SECONDS = 2400
    PADS_SOUND = False
    MARKER_STEP = 1

    @property
    def sound_tokens(self) -> int:
        seconds, rest = divmod(self.mel_frames, MELS_PER_SECOND)
        return seconds * self.POSITIONS_PER_SECOND + math.ceil(rest / MELS_PER_TOKEN)

    def interleave(self) -> np.ndarray:
        """Token by token, in order of time. At the same time, pictures come first."""
        seen = self.picture_times()
        times = np.concatenate([seen, np.arange(self.sound_tokens)])
        return times.argsort(kind="stable") >= len(seen)


class Qwen3Prompter(Prompter):
    shape_class = Qwen3Shape

    def _turns(
        self, conversation: Conversation, persona: str
    ) -> Iterator[tuple[str, tuple[Part, ...]]]:
        if persona:
            yield "system", (persona,)
        for turn in conversation.turns:
            if turn.role == "assistant" and "</think>" in turn.text:  # as the template does
                yield turn.role, (turn.text.rpartition("</think>")[2].lstrip("\n"),)
            else:
                yield turn.role, turn.parts
