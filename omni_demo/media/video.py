"""The frames of one video track at chosen times, upright and all of one size."""

import bisect
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from omni_demo.media.cancelling import stop_if_cancelled
from omni_demo.media.forms import Pixels
from omni_demo.media.pixels import frame_to_rgb
from omni_demo.media.sampling import Size, on_screen, shrunk
from omni_demo.media.survey import Track

DECODER_THREADS = 4  # each holds frames of its own, and the models need the other cores


class VideoTrack:
    """Decodes the frames on screen at `times`, which are on the file's clock."""

    def __init__(
        self, file: BinaryIO, track: Track, times: Sequence[float], max_pixels: int
    ) -> None:
        self.damaged = False
        self._max_pixels = max_pixels
        self._reformatter = VideoReformatter()
        wanted = _wanted_packets(track, times)
        needed = needed_packets(track, wanted)
        shown, starts = self._sample(file, track, needed, times, DECODER_THREADS)
        if starts != [track.packet_starts[number] for number in wanted]:
            # A frame is missing. With threads, PyAV may hide an error and lose the frames after
            # it; and a live encoder may build its picture up gradually from each key frame.
            needed = needed_packets(track, wanted, extra_keys=1)
            shown, _ = self._sample(file, track, needed, times, threads=1)

        # A call or a screen recording can change size midway. The largest sets the size of all.
        self.size: Size = max((size for size, _ in shown), key=math.prod, default=(1, 1))
        self.frames = tuple(_padded(pixels, shrunk(self.size, max_pixels)) for _, pixels in shown)

    def _sample(
        self, file: BinaryIO, track: Track, needed: np.ndarray, times: Sequence[float], threads: int
    ) -> tuple[list[tuple[Size, Pixels]], list[float]]:
        """The frames as shown, and the second at which each starts."""
        shown, starts = [], []
        with track.open(file) as (stream, packets):
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
            for frame in on_screen(self._decode(packets, stream, needed), _start, times):
                stop_if_cancelled()
                shown.append(self._as_shown(frame, stream.sample_aspect_ratio or Fraction(1)))
                starts.append(_start(frame))
        return shown, starts

    def _decode(
        self, packets: Iterator[av.Packet], stream: av.VideoStream, needed: np.ndarray
    ) -> Iterator[av.VideoFrame]:
        # Reading past a packet costs next to nothing, and unlike seeking it works in any file.
        for number, packet in enumerate(packets):
            if needed[number]:
                yield from self._frames_of(stream, packet)
                if not needed[number + 1]:
                    yield from self._frames_of(stream, None)
                    stream.codec_context.flush_buffers()

    def _frames_of(self, stream: av.VideoStream, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            self.damaged = True
            return []
        self.damaged |= any(frame.is_corrupt for frame in frames)
        return [frame for frame in frames if frame.pts is not None]

    def _as_shown(self, frame: av.VideoFrame, pixel_shape: Fraction) -> tuple[Size, Pixels]:
        """The size at which a player shows the frame, and its upright pixels within the budget."""
        size = max(1, round(frame.width * pixel_shape)), frame.height
        pixels = frame_to_rgb(self._reformatter, frame, shrunk(size, self._max_pixels))
        if matrix := frame.side_data.get("DISPLAYMATRIX"):
            # The stored point (x, y) is shown at (xx * x + yx * y, xy * x + yy * y).
            (xx, xy, _), (yx, yy, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
            if abs(xy) > abs(xx):
                pixels, size, xx, yy = pixels.swapaxes(0, 1), (size[1], size[0]), yx, xy
            pixels = pixels[:: -1 if yy < 0 else 1, :: -1 if xx < 0 else 1]
        return size, np.ascontiguousarray(pixels)


def _start(frame: av.VideoFrame) -> float:
    """Worked out as the survey does for packets, so that the two compare equal."""
    return (frame.pts or 0) * float(frame.time_base or 0)


def _wanted_packets(track: Track, times: Sequence[float]) -> list[int]:
    """The number, in decoding order, of the packet on screen at each time."""
    starts = track.packet_starts  # (packets,)
    playing_order = np.argsort(starts, kind="stable")
    places = np.searchsorted(starts[playing_order], np.maximum(times, track.start), side="right")
    return playing_order[places - 1].tolist()


def needed_packets(track: Track, wanted_packets: Sequence[int], extra_keys: int = 0) -> np.ndarray:
    """Marks the packets from a key frame up to each wanted one. One more, False, ends them."""
    starts, keys = track.packet_starts, track.key_packets
    needed = np.zeros(len(starts) + 1, bool)
    for wanted in wanted_packets:
        key = bisect.bisect_right(keys, wanted) - 1
        if key >= 0 and starts[keys[key]] > starts[wanted]:
            key -= 1  # a frame that plays before its key frame also draws on the one before
        key -= extra_keys
        needed[keys[key] if key >= 0 else 0 : wanted + 1] = True
    return needed


def _padded(pixels: Pixels, size: Size) -> Pixels:
    if pixels.shape[:2] == (size[1], size[0]):
        return pixels
    return np.asarray(ImageOps.pad(Image.fromarray(pixels), size))
