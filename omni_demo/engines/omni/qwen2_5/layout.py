"""How Qwen2.5-Omni lays out a conversation and its media."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from omni_demo.conversation import Conversation, Part
from omni_demo.engines.omni.layout import Shape
from omni_demo.engines.omni.prompt import Prompter

MELS_PER_TOKEN = 4
# The model speaks reliably under this system prompt alone, so a persona goes in the user's turn.
SYSTEM_PROMPT = (
    "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, capable of "
    "perceiving auditory and visual inputs, as well as generating text and speech."
)


class Qwen25Shape(Shape):
    PATCH_PIXELS = 14
    POSITIONS_PER_SECOND = 25
    WINDOW_SECONDS = 2
    SHORTEST_CUT_MELS = 0
    LONGEST_SECONDS = 300
    PADS_SOUND = True
    MARKER_STEP = 0

    @property
    def sound_tokens(self) -> int:
        return (self.mel_frames + 1) // MELS_PER_TOKEN

    def grid_times(self) -> np.ndarray:
        return super().grid_times().astype(np.int64)

    def interleave(self) -> np.ndarray:
        """Pictures and sound alternate every two seconds, and the pictures come first."""
        seen = self._chunk_sizes(self.picture_times())
        heard = self._chunk_sizes(np.arange(self.sound_tokens))
        runs = np.array(list(zip_longest(seen, heard, fillvalue=0))).ravel()
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs)

    def _chunk_sizes(self, times: np.ndarray) -> list[int]:
        """No chunk is empty: where frames lie far apart, it takes one token of the next frame."""
        starts, positions = [0], self.WINDOW_SECONDS * self.POSITIONS_PER_SECOND
        while True:
            start = max(int(np.searchsorted(times, len(starts) * positions)), starts[-1] + 1)
            if start >= len(times):
                return np.diff([*starts, len(times)]).tolist()
            starts.append(start)


class Qwen25Prompter(Prompter):
    shape_class = Qwen25Shape

    def _turns(
        self, conversation: Conversation, persona: str
    ) -> Iterator[tuple[str, tuple[Part, ...]]]:
        yield "system", (SYSTEM_PROMPT,)
        for turn in conversation.turns:
            if persona and turn.role == "user":  # an API's caller may open with a greeting
                yield turn.role, (f"{persona}\n\n", *turn.parts)
                persona = ""
            else:
                yield turn.role, turn.parts
