"""From our media to the thinker's items: their shapes, and the tensors that its encoders take."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from cachetools import LRUCache
from transformers import ProcessorMixin
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from omni_demo.engines.omni.layout import MERGE, Shape
from omni_demo.media import SAMPLE_RATE, Audiovisual, Clip, Media, Picture, Pixels, Samples, Sound
from omni_demo.media.pauses import split_at_pauses
from omni_demo.profiles.schema import OmniProfile

SILENT_SHARE = 1 / 4  # of the context: time uses up positions even where no sound uses up tokens
MIN_SAMPLES = SAMPLE_RATE // 10
MAX_ASPECT = 200
FRAMES_PER_GRID = 2
MIN_PICTURE_PIXELS = 56 * 56
MIN_FRAME_TOKENS = 128
CACHE_BYTES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Features:
    patches: torch.Tensor | None  # (grid steps, patches, values)
    mels: torch.Tensor | None  # (mel bins, frames)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.patches, self.mels) if tensor is not None)


def split(media: Audiovisual, longest_s: float) -> list[Audiovisual]:
    """The items that stand for one file. Only a long one has several."""
    if isinstance(media, Sound) and media.seconds > longest_s:
        parts = split_at_pauses(media.samples, longest_s)
        return [Sound(media.name, samples) for samples in parts]
    if isinstance(media, Clip) and media.soundtrack and media.seconds > longest_s:
        count = max(1, math.floor(longest_s / media.seconds_per_frame))
        return [_excerpt(media, first, count) for first in range(0, len(media.frames), count)]
    return [media]


def _excerpt(clip: Clip, first: int, count: int) -> Clip:
    """`count` frames from `first`, with their sound."""
    frames = clip.frames[first : first + count]
    start_s, seconds = first * clip.seconds_per_frame, len(frames) * clip.seconds_per_frame
    span = slice(round(start_s * SAMPLE_RATE), round((start_s + seconds) * SAMPLE_RATE))
    return replace(
        clip,
        frames=frames,
        times=tuple(time - start_s for time in clip.times[first : first + count]),
        seconds=seconds,
        soundtrack=clip.soundtrack and Sound(clip.name, clip.soundtrack.samples[span]),
    )


class Items:
    """Shapes cost nothing; features are computed once for each content."""

    def __init__(
        self, processor: ProcessorMixin, profile: OmniProfile, shape_class: type[Shape]
    ) -> None:
        self._processor = processor
        self._budget = profile.media
        self._shape_class = shape_class
        self._token_pixels = MERGE * shape_class.PATCH_PIXELS
        self._dtype = getattr(torch, profile.dtype)
        silent_positions = SILENT_SHARE * profile.context_tokens
        self.max_silent_seconds = silent_positions / shape_class.POSITIONS_PER_SECOND
        self._cache: LRUCache[str, Features] = LRUCache(CACHE_BYTES, lambda item: item.nbytes)
        self._lock = threading.Lock()

    def is_time_lapse(self, media: Media) -> bool:
        if not isinstance(media, Clip) or media.soundtrack:
            return False
        return media.seconds > self.max_silent_seconds

    def shape(self, media: Audiovisual) -> Shape:
        if isinstance(media, Sound):
            return self._shape_class(mel_frames=self._mel_frames(media.samples))
        frames = _frames(media)
        fewest, most = self._pixel_range(media)
        size = smart_resize(*_unthinned(frames[0]).shape[:2], self._token_pixels, fewest, most)
        steps = math.ceil(len(frames) / FRAMES_PER_GRID)
        patch = self._shape_class.PATCH_PIXELS
        grid = (steps, size[0] // patch, size[1] // patch)
        if isinstance(media, Picture):
            return self._shape_class(grid)
        seconds = self.max_silent_seconds if self.is_time_lapse(media) else media.seconds
        return self._shape_class(
            grid,
            mel_frames=self._mel_frames(media.soundtrack.samples) if media.soundtrack else 0,
            seconds_per_grid=FRAMES_PER_GRID / (len(frames) / seconds),
        )

    def sizes(self, media: Iterable[Media]) -> dict[str, tuple[int, int]]:
        """The width and height at which each picture and clip is read, by its digest."""
        grids = {m.digest: self.shape(m).grid for m in media if isinstance(m, Picture | Clip)}
        patch = self._shape_class.PATCH_PIXELS
        return {key: (w * patch, h * patch) for key, (_, h, w) in grids.items()}

    def features(self, media: Audiovisual) -> Features:
        with self._lock:
            features = self._cache.get(media.digest)
        if features is None:
            sound = media.soundtrack if isinstance(media, Clip) else media
            features = Features(
                patches=None if isinstance(media, Sound) else self._patches(media),
                mels=self._mels(sound.samples) if isinstance(sound, Sound) else None,
            )
            with self._lock:
                self._cache[media.digest] = features
        return features

    def _pixel_range(self, media: Picture | Clip) -> tuple[int, int]:
        if isinstance(media, Picture):
            return MIN_PICTURE_PIXELS, self._budget.picture_pixels
        most = self._budget.frame_pixels
        return min(MIN_FRAME_TOKENS * self._token_pixels**2, most), most

    def _patches(self, media: Picture | Clip) -> torch.Tensor:
        fewest, most = self._pixel_range(media)
        frames = torch.from_numpy(np.stack([_unthinned(frame) for frame in _frames(media)]))
        # A picture is a video of one frame to this model, so one processor serves both.
        processed = self._processor.video_processor(
            videos=[frames.permute(0, 3, 1, 2)],
            size={"shortest_edge": fewest, "longest_edge": most},
            input_data_format="channels_first",
            cap_pixels_per_frame=False,
            return_tensors="pt",
        )
        steps = int(processed["video_grid_thw"][0, 0])
        return processed["pixel_values_videos"].unflatten(0, (steps, -1)).to(self._dtype)

    def _mel_frames(self, samples: Samples) -> int:
        hop = self._processor.feature_extractor.hop_length
        frames = max(len(samples), MIN_SAMPLES) / hop
        return math.ceil(frames) if self._shape_class.PADS_SOUND else math.floor(frames)

    def _mels(self, samples: Samples) -> torch.Tensor:
        extractor = self._processor.feature_extractor
        frames = self._mel_frames(samples)
        length = max(len(samples), MIN_SAMPLES)
        if self._shape_class.PADS_SOUND:  # one window gives the same frames as the stock 300 s
            length = frames * extractor.hop_length + extractor.n_fft
        padded = np.pad(samples, (0, length - len(samples)))
        mels = extractor(
            padded, sampling_rate=SAMPLE_RATE, padding=False, truncation=False, return_tensors="pt"
        )
        return mels["input_features"][0, :, :frames].to(self._dtype)


def _frames(media: Picture | Clip) -> tuple[Pixels, ...]:
    return (media.pixels,) if isinstance(media, Picture) else media.frames


def _unthinned(pixels: Pixels) -> Pixels:
    """Widen a strip, such as a long screenshot, that the processor would refuse."""
    least = math.ceil(max(pixels.shape[:2]) / MAX_ASPECT)
    if min(pixels.shape[:2]) >= least:
        return pixels
    padding = [(0, max(0, least - side)) for side in pixels.shape[:2]]
    return np.pad(pixels, [*padding, (0, 0)], constant_values=255)
