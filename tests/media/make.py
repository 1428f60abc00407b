"""Small files with known content, and ways to read that content back.

Upright, each picture is red, green above blue, yellow. Each sound is a beep from 1 s to 2 s.
"""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile
from PIL import Image

from omni_demo.media import SAMPLE_RATE, Budget, Limits, Reader

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 200, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "white": (255, 255, 255),
    "grey": (128, 128, 128),
    "black": (0, 0, 0),
}
UPRIGHT = ["red", "green", "blue", "yellow"]
BUDGET = Budget(
    picture_pixels=250_000,
    frame_pixels=100_000,
    frame_tokens=1,
    video_tokens=32,
    frames_per_second=2,
)


def read(path, limits=None, **budget):
    return Reader(BUDGET.model_copy(update=budget), limits or Limits()).read(path)


def card(width=96, height=64, names=UPRIGHT):
    quarters = np.array([COLOURS[name] for name in names], np.uint8).reshape(2, 2, 3)
    return Image.fromarray(quarters).resize((width, height), Image.Resampling.NEAREST)


def colour(pixel):
    return min(COLOURS, key=lambda name: np.abs(np.subtract(COLOURS[name], pixel)).sum())


def corners(pixels):
    height, width = pixels.shape[:2]
    return [colour(pixels[height * y // 4, width * x // 4]) for y in (1, 3) for x in (1, 3)]


def numbered(number):
    """A frame that shows its number as twelve black or white bars."""
    bits = np.array([[255 * (number >> bit & 1) for bit in range(12)]], np.uint8)
    return Image.fromarray(bits).resize((96, 32), Image.Resampling.NEAREST).convert("RGB")


def number_on(pixels):
    return sum(1 << bit for bit in range(12) if pixels[16, 8 * bit + 4, 1] > 127)


def numbers(clip):
    return [number_on(frame) for frame in clip.frames]


def beep(rate=48_000, seconds=3, level=0.5, channels=(1,)):
    """(samples, channels), where `channels` gives each channel's gain."""
    time = np.arange(round(rate * seconds)) / rate
    tone = level * np.sin(2 * np.pi * 440 * time) * ((time >= 1) & (time < 2))
    return np.outer(tone, channels).astype(np.float32)


def wav(level=0.5):
    soundfile.write(file := io.BytesIO(), beep(8000, level=level), 8000, format="WAV")
    return file.getvalue()


def loud_spans(samples):
    """The start and end, in seconds, of each stretch of sound, as one flat list."""
    step = SAMPLE_RATE // 100
    peaks = np.abs(samples[: len(samples) // step * step]).reshape(-1, step).max(axis=1)
    loud = np.pad(peaks > peaks.max() / 3, 1)
    return (np.flatnonzero(np.diff(loud)) / 100).tolist()


class Recording:
    """Writes a file with PyAV. Add the tracks inside `with`; leaving it interleaves them."""

    def __init__(self, path, container_format=None, **options):
        self._container = av.open(str(path), "w", container_format, container_options=options)
        self._tracks = []
        self.tags = self._container.metadata

    def __enter__(self):
        return self

    def __exit__(self, *_):
        packets = [p for stream, frames in self._tracks for f in frames for p in stream.encode(f)]
        for packet in sorted(packets, key=lambda p: (p.dts or 0) * p.time_base):
            self._container.mux(packet)
        self._container.close()

    def video(self, images=None, codec="libx264", rate=10, ticks=None, pix_fmt="yuv420p", **opts):
        """`ticks` are the frames' timestamps, in units of 1 / rate."""
        images = images or [card()] * 30
        stream = self._container.add_stream(codec, rate, opts, pix_fmt=pix_fmt)
        stream.codec_context.width, stream.codec_context.height = images[0].size
        frames = [av.VideoFrame.from_ndarray(np.asarray(i.convert("RGBA")), "rgba") for i in images]
        for frame, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame.pts, frame.time_base = tick, Fraction(1, rate)
        self._tracks.append((stream, [*frames, None]))
        return stream

    def sound(self, samples=None, codec="aac", rate=48_000, start=0, keep=lambda second: True):
        """`keep` says which tenths of a second are written at all."""
        samples = beep(rate) if samples is None else samples
        layout = {1: "mono", 2: "stereo", 6: "5.1"}[samples.shape[1]]
        stream = self._container.add_stream(codec, rate, layout=layout)
        frames = []
        for first in range(0, len(samples), rate // 10):
            block = samples[first : first + rate // 10].reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(block, "flt", layout)
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = first + round(start * rate)
            if keep(first / rate):
                frames.append(frame)
        self._tracks.append((stream, [*frames, None]))
        return stream


def repeat(source, destination, times, **options):
    """Plays `source` many times over without encoding it again, which makes long files cheaply."""
    with av.open(str(source)) as short, av.open(str(destination), "w", options=options) as long:
        streams = [long.add_stream_from_template(stream) for stream in short.streams]
        period = Fraction(short.duration, av.time_base)
        packets = [p for p in short.demux() if p.size and p.pts >= 0]
        for turn in range(times):
            for packet in packets:
                copy = av.Packet(packet)
                shift = round(turn * period / packet.time_base)
                copy.stream, copy.time_base = streams[packet.stream_index], packet.time_base
                copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
                copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
                long.mux(copy)


def cut(path, fraction):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])


def drawn(*texts):
    """Each (x, y, text), in this order."""
    return "".join(f"BT /F 12 Tf {x} {y} Td ({text}) Tj ET\n" for x, y, text in texts)


def pdf(*pages, trailer="", field=None, notes="", keys=""):
    """Each page is a line of text, or what `drawn` gave, and has the further `keys`.

    The first has the annotations `notes`, and a form into which `field` was typed.
    """
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    widget = f"<</Subtype/Widget/FT/Tx/T(a)/V({field})/DA(/F 12 Tf)/F 4/Rect[50 50 300 80]>>"
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    form = f"/AcroForm<</Fields[3 0 R]/DR{font}>>" if field else ""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{form}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}/MediaBox[0 0 595 842]>>",
        widget,
    ]
    for number, text in enumerate(pages):
        content = text if text.endswith("\n") or not text else drawn((50, 700, text))
        annotations = "" if number else f"/Annots[{'3 0 R' if field else ''}{notes}]"
        objects += [
            f"<</Type/Page/Parent 2 0 R{keys}/Resources{font}{annotations}"
            f"/Contents {5 + 2 * number} 0 R>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF\n".encode()
