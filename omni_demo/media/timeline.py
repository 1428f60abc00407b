"""When each packet plays. A file's own clock may restart where recordings were joined, or stray."""

import heapq
import itertools
import math
from array import array

import av
import numpy as np
from av.stream import Stream

from omni_demo.media.cancelling import stop_if_cancelled

SLACK_SECONDS = 0.5
JOIN_SECONDS = 10  # where a clock may jump at all, a longer jump ahead begins another recording
LONG_PAUSE_SECONDS = 600  # a screen recording can stand still for minutes


class StampLog:
    """Notes each packet of a stream, and fills in the times that it lacks."""

    def __init__(self, stream: Stream) -> None:
        self.tick_seconds = float(stream.time_base or 1)
        rate = stream.guessed_rate if isinstance(stream, av.VideoStream) else None
        self._usual_ticks = round(1 / rate / self.tick_seconds) if rate else 0
        self.rows = array("d")
        self.played_seconds = 0.0  # without pauses, so that no timestamp has a say in it
        self._dts, self._end, self._byte = math.nan, 0, 0

    def add(self, packet: av.Packet) -> None:
        ticks = packet.duration or self._usual_ticks
        pts = next(each for each in (packet.pts, packet.dts, self._end) if each is not None)
        dts = self._dts if packet.dts is None else packet.dts
        self._dts, self._end, self._byte = dts + ticks, pts + ticks, packet.pos or self._byte
        self.rows.extend((dts, pts, ticks, self._byte, packet.is_keyframe, packet.is_discard))
        self.played_seconds += 0 if packet.is_discard else min(ticks * self.tick_seconds, 1)


class Stamps:
    """Each array is (packets,), in decoding order. Times are seconds on the file's clock."""

    def __init__(self, log: StampLog) -> None:
        columns = np.frombuffer(log.rows).reshape(-1, 6).T
        self.tick_seconds = log.tick_seconds
        self.decoded, self.starts, self.durations = columns[:3] * log.tick_seconds
        self.bytes = columns[3]
        self.is_key, self.is_hidden = columns[4:].astype(bool)
        if unknown := int(np.isnan(self.decoded).sum()):  # only the first ones can be
            first = self.decoded[unknown] if unknown < len(self.decoded) else self.starts.min()
            self.decoded[:unknown] = first

    def shift(self, packets: slice, seconds: float | np.ndarray) -> None:
        self.decoded[packets] += seconds
        self.starts[packets] += seconds

    def mend(self, pause_seconds: float) -> bool:
        """Puts stray times back in line, or one wrong byte could add hours. True if any were."""
        if len(self.starts) < 3:
            return False
        before = self.starts.copy()
        jumps = np.diff(self.decoded) - self.durations[:-1]
        # The clock leaps away, and then back to where it would have been.
        for away, back in itertools.pairwise(np.flatnonzero(np.abs(jumps) > SLACK_SECONDS)):
            if abs(jumps[away] + jumps[back]) < SLACK_SECONDS < abs(jumps[away]):
                self.shift(slice(away + 1, back + 1), -jumps[away])
                jumps[[away, back]] = 0
        # The first or the last packet is far from all the others.
        far = pause_seconds + 10 * np.quantile(np.abs(jumps), 0.5, method="lower")
        if abs(jumps[0]) > far:
            self.shift(slice(1), jumps[0])
        if abs(jumps[-1]) > far:
            self.shift(slice(-1, None), -jumps[-1])
        # A frame is shown long before or after it is decoded.
        delays = self.starts - self.decoded
        is_stray = np.abs(delays - np.median(delays)) > far + np.abs(jumps).max()
        self.starts[is_stray] = self.decoded[is_stray] + np.median(delays)
        return not np.array_equal(before, self.starts)


def close_joins(streams: list[Stamps], back_seconds: float, ahead_seconds: float) -> None:
    """Where the clock goes back, or ahead, by more than these, another recording follows on.

    All streams of a recording move by the same amount, which keeps sound and picture in step.
    """
    steps = np.concatenate([[0], *(np.diff(stamps.decoded) for stamps in streams)])
    if steps.min() >= -back_seconds and steps.max() <= ahead_seconds:
        return
    parts = _parts(streams, back_seconds, ahead_seconds)
    count = 1 + max(int(each.max()) for each in parts)
    starts, ends = np.full(count, math.inf), np.full(count, -math.inf)
    for stamps, part in zip(streams, parts, strict=True):
        np.minimum.at(starts, part, stamps.starts)
        np.maximum.at(ends, part, stamps.starts + stamps.durations)
    offsets = np.cumsum(np.append(0, ends[:-1] - starts[1:]))
    for stamps, part in zip(streams, parts, strict=True):
        stamps.shift(slice(None), offsets[part])


def _parts(streams: list[Stamps], back_seconds: float, ahead_seconds: float) -> list[np.ndarray]:
    """For each stream, the number of the recording that each of its packets belongs to."""
    parts = [array("q") for _ in streams]
    lasts = [-math.inf] * len(streams)
    clocks: list[float] = []  # how far each recording has got
    rows = (zip(s.bytes, itertools.repeat(n), s.decoded) for n, s in enumerate(streams))
    for _, number, second in heapq.merge(*rows):
        stop_if_cancelled()
        newest = len(clocks) - 1
        part = parts[number][-1] if parts[number] else newest
        step = second - lasts[number]
        if part < newest:
            # Another stream has met a join. This one may have some of the old recording to come.
            is_nearer = abs(second - clocks[newest]) < abs(second - clocks[part])
            if is_nearer or not -back_seconds <= step <= ahead_seconds:
                part = newest
        elif (
            not clocks
            or step < -back_seconds
            or _is_far(second - clocks[part], step, ahead_seconds)
        ):
            part = len(clocks)
            clocks.append(second)
        parts[number].append(part)
        lasts[number], clocks[part] = second, max(clocks[part], second)
    return [np.asarray(each) for each in parts]


def _is_far(lead_seconds: float, step_seconds: float, most_seconds: float) -> bool:
    """A stream that pauses while another plays on comes back near the recording's clock."""
    return step_seconds > most_seconds and abs(lead_seconds) > most_seconds
