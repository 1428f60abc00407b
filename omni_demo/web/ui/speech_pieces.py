"""Speech on its way to static/player.js, in pieces that each decode alone.

One Opus stream would hold the end of each piece back until the next one came, and could not be
joined in the middle. A piece that is a file of its own needs no state at either end.
"""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import TypedDict

import av
import numpy as np

from omni_demo.conversation import Speech
from omni_demo.media import Samples, write_wav

PIECE_S = 0.4  # short, so that on a slow link one arrives while the one before it plays
MARGIN_S = 0.02  # codecs and resamplers blur a file's ends, so each end has this to spare
OPUS_SAMPLE_RATE = 24_000
OPUS_BITS_PER_S = 40_000


class Piece(TypedDict):
    start: int  # in samples, from the beginning of the answer
    end: int
    rate: int
    lead: int  # the samples in the file before `start`
    data: str  # an Ogg Opus or WAV file, in base64


def pieces(speech: Sequence[Speech], start: int, opus: bool) -> Iterator[Piece]:
    """From sample `start` to the end of what there is now."""
    total = sum(len(part.samples) for part in speech)
    while start < total:
        rate = speech[0].sample_rate
        margin = round(MARGIN_S * rate)
        end = min(start + round(PIECE_S * rate), total)
        lead, tail = min(margin, start), min(margin, total - end)
        samples = _between(speech, start - lead, end + tail)
        samples = np.pad(samples, (margin - lead, margin - tail), "reflect", reflect_type="odd")
        data = base64.b64encode(_encode(samples.clip(-1, 1), rate, opus)).decode()
        yield Piece(start=start, end=end, rate=rate, lead=margin, data=data)
        start = end


def _between(speech: Sequence[Speech], start: int, end: int) -> Samples:
    found, offset = [], 0
    for part in speech:
        if start - len(part.samples) < offset < end:
            found.append(part.samples[max(start - offset, 0) : end - offset])
        offset += len(part.samples)
    return np.concatenate(found, dtype=np.float32)


def _encode(samples: Samples, rate: int, opus: bool) -> bytes:
    file = io.BytesIO()
    if not opus:
        write_wav(file, [samples], rate)
        return file.getvalue()
    with av.open(file, "w", "ogg", options={"fflags": "+bitexact"}) as container:  # a short header
        # "lowdelay" is Opus's transform codec, which keeps the waveform, so that pieces meet.
        options = {"application": "lowdelay", "b": str(OPUS_BITS_PER_S), "vbr": "constrained"}
        stream = container.add_stream("libopus", OPUS_SAMPLE_RATE, options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
