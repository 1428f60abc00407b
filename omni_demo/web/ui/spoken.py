"""A question in live talk: a voice and the camera's frames, made into files like any other's."""

import io
from bisect import bisect
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, UnidentifiedImageError

from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Samples, write_wav
from omni_demo.turns import Utterance
from omni_demo.turns.taker import LONGEST_TURN_MS
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder
from omni_demo.web.ui.attachments import ORIGINAL, Attachment, read_attachment

FRAME_MS = 500  # as static/live.js sends them, where the link allows
MAX_FRAME_SIDE = 1280


@dataclass(frozen=True, eq=False)
class Spoken:
    samples: Samples
    frames: tuple[bytes, ...]
    end_ms: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def then(self, more: "Spoken") -> "Spoken":
        samples = np.concatenate([self.samples, more.samples])
        return Spoken(samples, self.frames + more.frames, more.end_ms)

    def is_like(self, other: "Spoken") -> bool:
        return (self.end_ms, self.frames) == (other.end_ms, other.frames)

    def attachments(self, read: Read, parent: Folder) -> tuple[Attachment, ...]:
        """Apart, so that muting videos spares the voice."""
        files = []
        if self.frames:
            folder = parent.child()
            _write_video(folder.path / ORIGINAL, self.frames)
            files.append(read_attachment(read, folder, "camera.mp4"))
        folder = parent.child()
        write_wav(folder.path / ORIGINAL, [self.samples], SAMPLE_RATE)
        return (*files, read_attachment(read, folder, "voice.wav"))


class Camera:
    """The latest frames, each with its time in the microphone's stream."""

    def __init__(self) -> None:
        self._frames = deque[tuple[int, bytes]](maxlen=LONGEST_TURN_MS // FRAME_MS + 10)

    def add(self, frame: bytes, now_ms: int) -> None:
        try:
            size = _opened(frame).size
        except (UnidentifiedImageError, Image.DecompressionBombError):
            raise InputError("A camera frame could not be read, and is left out.") from None
        if max(size) > MAX_FRAME_SIDE:
            raise InputError(f"A camera frame is over the limit of {MAX_FRAME_SIDE} pixels a side.")
        self._frames.append((now_ms, frame))

    def during(self, utterance: Utterance) -> tuple[bytes, ...]:
        """One for each step. Where a slow link left one out, the one before it stands in."""
        taken = [each for each in self._frames if each[0] >= utterance.start_ms - FRAME_MS]
        times = [at_ms for at_ms, _ in taken]
        steps = range(utterance.end_ms, utterance.start_ms, -FRAME_MS)[::-1] if taken else ()
        return tuple(taken[max(0, bisect(times, at_ms) - 1)][1] for at_ms in steps)


def _opened(frame: bytes) -> Image.Image:
    return Image.open(io.BytesIO(frame), formats=["JPEG"])


def _write_video(path: Path, frames: tuple[bytes, ...]) -> None:
    options = {"preset": "ultrafast", "crf": "20"}
    with av.open(path, "w", format="mp4") as video:
        stream = video.add_stream("h264", 1000 // FRAME_MS, options)
        codec, size = stream.codec_context, max(_opened(frame).size for frame in frames)
        codec.width, codec.height = (side + side % 2 for side in size)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_image(_opened(frame))))
        video.mux(stream.encode())
