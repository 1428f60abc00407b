"""A sound track becomes mono samples at SAMPLE_RATE, each at its time, and samples a WAV."""

import io
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile
import soxr

from omni_demo.media.cancelling import stop_if_cancelled
from omni_demo.media.forms import SAMPLE_RATE, Samples
from omni_demo.media.limits import Limits, check_length
from omni_demo.media.survey import Track

BLOCK_SAMPLES = 32_768
JITTER_SECONDS = 0.08  # timestamps may be this far off before they count as a gap or an overlap
SILENT_PEAK = 1.5 / 32_768  # 16-bit dither is still silence
QUIET_PEAK = 0.1  # a recording that never reaches this is raised to it
# These store no timestamps, and FFmpeg's count goes wrong when the sample rate changes.
UNTIMED_FORMATS = ("mp3", "aac", "loas")
# What lies between the frames of joined or tagged files, and is not sound.
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS", b"Opus", b"\x7fFLAC")
SCRAP_BYTES = 8192


def is_silent(samples: Samples) -> bool:
    return _peak(samples) <= SILENT_PEAK


class SoundTrack:
    """Decodes a track. With `origin`, the second at which a video starts, it keeps in step."""

    def __init__(self, file: BinaryIO, track: Track, limits: Limits, origin: float | None) -> None:
        self._samples = array("f")  # grows in place, so hours of sound are held only once
        self._limits = limits
        self._mixer = _Mixer()
        self.damaged = False
        with track.open(file) as (stream, packets):
            timed = stream.container.format.name not in UNTIMED_FORMATS
            frames = self._decode(packets, stream, len(track.packet_starts))
            runs = itertools.groupby(_in_runs(frames, timed, origin), key=lambda pair: pair[0])
            for (start, *_), run in runs:
                self._continue_at(start)
                self._append(frame for _, frame in run)

    @property
    def seconds(self) -> float:
        return len(self._samples) / SAMPLE_RATE

    @property
    def silent(self) -> bool:
        return is_silent(np.frombuffer(self._samples, np.float32))

    def finish(self, seconds: float) -> Samples:
        """The samples, padded to `seconds` and at a level that a model can hear."""
        self._continue_at(seconds)
        samples = np.frombuffer(self._samples, np.float32)
        if not is_silent(samples):
            peak = _peak(samples)
            samples *= min(max(self._mixer.gain, QUIET_PEAK / peak), 1 / peak)
        return samples.clip(-1, 1, out=samples)

    def _decode(
        self, packets: Iterator[av.Packet], stream: av.stream.Stream, count: int
    ) -> Iterator[av.AudioFrame]:
        assert isinstance(stream, av.AudioStream)
        in_tag = False
        for number, packet in enumerate(packets):
            try:
                yield from stream.decode(packet)
                in_tag = False
            except av.FFmpegError:
                in_tag = in_tag or bytes(packet).startswith(TAGS)
                # A recording may begin or end in mid-frame, or with padding.
                is_scrap = number in (0, count - 1) and packet.size <= SCRAP_BYTES
                self.damaged |= not (in_tag or is_scrap)
        try:
            yield from stream.decode(None)
        except av.FFmpegError:
            self.damaged = True

    def _continue_at(self, seconds: float) -> None:
        check_length(seconds, self._limits)
        length = round(seconds * SAMPLE_RATE)
        del self._samples[length:]
        while missing := length - len(self._samples):
            stop_if_cancelled()
            self._samples.frombytes(bytes(self._samples.itemsize * min(missing, BLOCK_SAMPLES)))

    def _append(self, run: Iterator[av.AudioFrame]) -> None:
        first = next(run)
        resampler = soxr.ResampleStream(first.sample_rate, SAMPLE_RATE, num_channels=1)
        for block in _blocks(itertools.chain([first], run)):
            mono = self._mixer.mix(block)
            self._samples.frombytes(resampler.resample_chunk(mono).tobytes())
            check_length(self.seconds, self._limits)
        tail = resampler.resample_chunk(np.empty(0, np.float32), last=True)
        self._samples.frombytes(tail.tobytes())


def _in_runs(
    frames: Iterable[av.AudioFrame], timed: bool, origin: float | None
) -> Iterator[tuple[tuple, av.AudioFrame]]:
    """Labels each frame with the start and the form of its run: frames that follow seamlessly."""
    beside_video = origin is not None
    start, position, form = 0.0, 0.0, None
    for frame in frames:
        stamp = frame.time if timed and frame.pts is not None else None
        if origin is None:
            origin = stamp or 0.0
        late = 0.0 if stamp is None else stamp - origin - position
        # Sound that runs ahead is overwritten only where there is a picture to keep in step with.
        if form is None or late > JITTER_SECONDS or (beside_video and late < -JITTER_SECONDS):
            start = position = max(0.0, position + late)
        if form != (form := (frame.sample_rate, frame.format.name, frame.layout.name)):
            start = position
        position += frame.samples / frame.sample_rate
        yield (start, form), frame


def _blocks(frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
    to_float = av.AudioResampler(format="flt", frame_size=BLOCK_SAMPLES)
    for frame in itertools.chain(frames, [None]):
        for block in to_float.resample(frame):
            samples = block.to_ndarray().reshape(block.samples, -1)  # (samples, channels)
            yield np.nan_to_num(samples, posinf=1, neginf=-1)


class _Mixer:
    """Mixes to mono. A mean would cancel opposed channels, and dilute speech on one of six."""

    def __init__(self) -> None:
        self._loudest_energy = 0.0
        self._mixed_energy = 0.0
        self._signs = np.ones(0, np.float32)  # (channels,)

    @property
    def gain(self) -> float:
        """What makes the mix as loud as the loudest channel."""
        return (self._loudest_energy / self._mixed_energy) ** 0.5 if self._mixed_energy else 1.0

    def mix(self, block: np.ndarray) -> Samples:
        products = np.einsum("si,sj->ij", block, block, dtype=np.float64)  # (channels, channels)
        energies = products.diagonal()
        loudest = energies.argmax()
        opposed = products[loudest] < -0.5 * np.sqrt(energies[loudest] * energies)
        # The loudest channel keeps the sign it had, or the mix would click between blocks.
        sign = self._signs[loudest] if len(self._signs) == len(energies) else 1
        signs = self._signs = np.where(opposed, -sign, sign).astype(np.float32)
        self._loudest_energy += float(energies[loudest])
        self._mixed_energy += float(signs @ products @ signs)
        return np.einsum("si,i->s", block, signs)


def _peak(samples: Samples) -> float:
    return float(max(samples.max(initial=0), -samples.min(initial=0)))  # abs() would copy


def write_wav(
    path_or_file: Path | str | BinaryIO,
    chunks: Sequence[Samples],
    sample_rate: int,
    comment: str = "",
) -> None:
    """Writes the chunks, one after another, as a 16-bit mono WAV."""
    if isinstance(path_or_file, Path | str):
        # Python says why a write fails (a missing folder, a full disk); libsndfile does not.
        encoded = io.BytesIO()
        write_wav(encoded, chunks, sample_rate, comment)
        Path(path_or_file).write_bytes(encoded.getbuffer())
        return
    with soundfile.SoundFile(path_or_file, "w", sample_rate, 1, "PCM_16", format="WAV") as wav:
        if comment:
            wav.comment = comment
        for chunk in chunks:
            wav.write(chunk)
