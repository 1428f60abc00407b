"""Live talk: cut the microphone's stream into questions, each with the camera's frames."""

import io
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import soxr
from PIL import Image

from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Samples, write_wav
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder
from omni_demo.web.ui.attachments import ORIGINAL, Attachment, read_attachment
from omni_demo.web.ui.voice_activity import WINDOW_SAMPLES, WINDOW_SECONDS, VoiceActivity

MICROPHONE, CAMERA = b"\x00", b"\x01"  # a message's first byte; 16-bit samples or a JPEG follow
FRAMES_PER_SECOND = 2  # as static/live.js sends them
MAX_FRAME_BYTES = 200_000
MAX_FRAME_SIDE = 1280

SPEECH_ABOVE, SILENCE_BELOW = 0.5, 0.35
START_WINDOWS = 3  # of speech in a row: a click or a cough is shorter
LEAD_WINDOWS = round(0.4 / WINDOW_SECONDS)  # kept from before that, for the first syllable
END_WINDOWS = round(0.7 / WINDOW_SECONDS)
LONGEST_SECONDS = 60  # then a new piece starts, and joins the same question


class Began:
    """Somebody has started to speak."""


@dataclass(frozen=True, eq=False)
class Utterance:
    samples: Samples
    frames: tuple[bytes, ...]

    def attachments(self, read: Read, parent: Folder) -> tuple[Attachment, ...]:
        """As files, like any other question's. Apart, so that muting videos spares the voice."""
        files = []
        if self.frames:
            folder = parent.child()
            _write_video(folder.path / ORIGINAL, self.frames)
            files.append(read_attachment(read, folder, "camera.mp4"))
        folder = parent.child()
        write_wav(folder.path / ORIGINAL, [self.samples], SAMPLE_RATE)
        return (*files, read_attachment(read, folder, "voice.wav"))


class LiveTalk:
    def __init__(self, sample_rate: int) -> None:
        self._activity = VoiceActivity()
        self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality="LQ")
        self._pending: Samples = np.zeros(0, np.float32)
        self._windows: list[Samples] = []
        self._frames: deque[bytes] = deque(maxlen=(LONGEST_SECONDS + 1) * FRAMES_PER_SECOND)
        self._speaking = False
        self._streak = 0  # windows in a row that disagree with `_speaking`

    def feed(self, message: bytes) -> Iterator[Began | Utterance]:
        kind, data = message[:1], message[1:]
        if kind == CAMERA and len(data) <= MAX_FRAME_BYTES:
            if self._speaking:
                self._frames.append(data)
            return
        if kind != MICROPHONE or len(data) % 2:
            raise InputError("Live talk got something that is neither sound nor a camera frame.")
        samples = np.frombuffer(data, "<i2").astype(np.float32) / 32768
        self._pending = np.concatenate([self._pending, self._resampler.resample_chunk(samples)])
        while len(self._pending) >= WINDOW_SAMPLES:
            window, self._pending = np.split(self._pending, [WINDOW_SAMPLES])
            if event := self._step(window):
                yield event

    def _step(self, window: Samples) -> Began | Utterance | None:
        speech = self._activity.probability(window)
        disagrees = speech < SILENCE_BELOW if self._speaking else speech > SPEECH_ABOVE
        self._streak = self._streak + 1 if disagrees else 0
        self._windows.append(window)
        if not self._speaking:
            del self._windows[:-LEAD_WINDOWS]
            if self._streak < START_WINDOWS:
                return None
            self._speaking, self._streak = True, 0
            return Began()
        if self._streak < END_WINDOWS and len(self._windows) * WINDOW_SECONDS < LONGEST_SECONDS:
            return None
        utterance = Utterance(np.concatenate(self._windows), tuple(self._frames))
        self._speaking, self._streak = False, 0
        self._windows.clear()
        self._frames.clear()
        return utterance


def _write_video(path: Path, frames: tuple[bytes, ...]) -> None:
    images = [Image.open(io.BytesIO(frame), formats=["JPEG"]) for frame in frames]
    if any(max(image.size) > MAX_FRAME_SIDE for image in images):
        raise InputError(f"A camera frame is over the limit of {MAX_FRAME_SIDE} pixels a side.")
    with av.open(path, "w", format="mp4") as video:
        stream = video.add_stream("h264", FRAMES_PER_SECOND, {"preset": "ultrafast", "crf": "20"})
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in images[0].size)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())
