"""What every code2wav does alike: it takes codes as they come, and makes sound chunk by chunk."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

# Above the thinker's and the talker's. A chunk is a long series of short kernels, and each would
# otherwise queue behind their long ones while someone waits for sound.
PRIORITY = -1

Code = TypeVar("Code")  # what the talker makes in one step
Progress = TypeVar("Progress")  # all that a chunk leaves for the next


class CodeStream(ABC, Generic[Code, Progress]):
    """One answer's speech in the making. Feed it codes, and have it stepped when it is ready."""

    def __init__(self, codebook_size: int, progress: Progress) -> None:
        self.progress = progress
        self._codebook_size = codebook_size
        self._codes: list[Code] = []  # those that a later chunk needs
        self._ended = False

    def feed(self, codes: Sequence[Code]) -> None:
        if self._ended:
            raise ValueError("This speech has ended, and takes no more codes.")
        # On a GPU a bad index would take down every conversation, and not only this one.
        for index in torch.tensor(codes).flatten().tolist():
            if not 0 <= index < self._codebook_size:
                raise ValueError(f"Code {index} is outside the codebook of {self._codebook_size}.")
        self._codes.extend(codes)

    def end(self) -> None:
        self._ended = True

    @property
    def ready(self) -> bool:
        """Whether a chunk can be made now."""
        if self._ended:
            return not self.done
        return len(self._codes) >= self._window_codes

    @property
    def done(self) -> bool:
        """Whether the speech has ended, and all its sound has been given out."""
        return self._ended and not self._codes

    @property
    @abstractmethod
    def shape(self) -> Hashable:
        """The next chunk's. Chunks of one shape can share a batch and a CUDA graph."""

    @abstractmethod
    def advance(self, progress: Progress) -> None:
        """Take what the chunk left, and drop the codes that it used up."""

    @property
    @abstractmethod
    def _window_codes(self) -> int:
        """How many codes the next chunk reads."""


Stream = TypeVar("Stream", bound=CodeStream[Any, Any])


class StreamDecoder(ABC, Generic[Stream]):
    """Holds the weights. Each answer's state is in its stream. Use it from one thread at a time."""

    def __init__(self, device: torch.device | str, max_batch: int) -> None:
        if max_batch < 1:
            raise ValueError(f"max_batch must be at least 1, not {max_batch}.")
        self._max_batch = max_batch
        self._device = device = torch.device(device)
        self._cuda_stream = torch.cuda.Stream(device, PRIORITY) if device.type == "cuda" else None

    @torch.inference_mode()
    def step(self, streams: Sequence[Stream]) -> list[Tensor]:
        """Make the first stream's next chunk, and that of any others that can share its batch.

        Returns float32 samples on the CPU for each stream: none for one that was not served.
        If this raises, no stream has changed.
        """
        if not streams:
            return []
        if not all(stream.ready for stream in streams):
            raise ValueError("This stream is not ready: it waits for codes, or is done.")
        alike = [stream for stream in dict.fromkeys(streams) if stream.shape == streams[0].shape]
        with nullcontext() if self._cuda_stream is None else torch.cuda.stream(self._cuda_stream):
            made = self._make(alike[: self._max_batch])
        sounds = {}
        for stream, (sound, progress) in made.items():
            stream.advance(progress)
            sounds[stream] = sound
        return [sounds.pop(stream, torch.empty(0)) for stream in streams]

    @abstractmethod
    def warm_up(self) -> None:
        """Make the first user's first chunk as quick as any. No other thread may use the GPU."""

    @abstractmethod
    def _make(self, streams: Sequence[Stream]) -> Mapping[Stream, tuple[Tensor, Any]]:
        """Each one's next sound, and its progress after that. It changes none of them."""
