"""The timestamps of one stream, as read and then with the stray ones put back in line."""

import heapq
import itertools
import math
from array import array

import av
import numpy as np
from av.stream import Stream

from omni_demo.media.cancelling import stop_if_cancelled

CLOCK_JUMP_SECONDS = 10
SLACK_SECONDS = 0.5
LONG_PAUSE_SECONDS = 600  # a screen recording can stand still for minutes
REORDERED_PACKETS = 20  # no codec shows a frame later than this after it was decoded
JUMPS_IN_A_STRAY_RUN = 16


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
        flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
        self.rows.extend((dts, pts, ticks, self._byte, *flags))
        self.played_seconds += 0 if packet.is_discard else min(ticks * self.tick_seconds, 1)


class Stamps:
    """Each array is (packets,), in decoding order. Times are seconds on the file's clock."""

    def __init__(self, log: StampLog) -> None:
        columns = np.frombuffer(log.rows).reshape(-1, 7).T
        self.tick_seconds = log.tick_seconds
        self.decoded, self.starts, self.durations = columns[:3] * log.tick_seconds
        self.bytes = columns[3]
        self.is_key, self.is_hidden, self.is_corrupt = columns[4:].astype(bool)
        if unknown := int(np.isnan(self.decoded).sum()):  # only the first ones can be
            first = self.decoded[unknown] if unknown < len(self.decoded) else self.starts.min()
            self.decoded[:unknown] = first

    @property
    def jumps(self) -> np.ndarray:
        """(packets - 1,): how long after the end of each packet the next one comes."""
        return np.diff(self.decoded) - self.durations[:-1]

    def shift(self, packets: slice, seconds: float | np.ndarray) -> None:
        self.decoded[packets] += seconds
        self.starts[packets] += seconds

    def mend(self, pause_seconds: float, stated_seconds: float) -> bool:
        """Whether any were stray. At the stream's ends, a pause up to this long is believed."""
        if len(self.starts) < 3:
            return False
        usual_step = np.quantile(np.abs(np.diff(self.decoded)), 0.5, method="lower")
        pause_seconds = max(pause_seconds, REORDERED_PACKETS * float(usual_step))
        mended = self._mend_runs()
        mended |= self._mend_ends(pause_seconds, stated_seconds)
        return self._mend_starts(pause_seconds) or mended

    def _mend_runs(self) -> bool:
        """Where the clock leaps away and then back to where it would have been."""
        jumps, mended = self.jumps, False
        places = np.flatnonzero(np.abs(jumps) > SLACK_SECONDS).tolist()
        for number, away in enumerate(places):
            for back in places[number + 1 : number + JUMPS_IN_A_STRAY_RUN]:
                low, high = sorted((jumps[away], jumps[back]))
                lone = back == away + 1
                pause = min(-low / 2, LONG_PAUSE_SECONDS) if lone else min(-low / 10, 2)
                if low < -SLACK_SECONDS and -SLACK_SECONDS < low + high < pause:
                    self.shift(slice(away + 1, back + 1), -jumps[away])
                    jumps[[away, back]], mended = 0, True
                    break
        return mended

    def _mend_ends(self, pause_seconds: float, stated_seconds: float) -> bool:
        """A lone first or last packet, or a last run that lies far past the stated length."""
        jumps, steps = self.jumps, np.diff(self.decoded)
        odd = (steps < -SLACK_SECONDS) | (jumps > pause_seconds)
        if odd[0]:
            self.shift(slice(1), jumps[0])
        tails = (jumps > pause_seconds) & (self.decoded[1:] > self.decoded[0] + stated_seconds)
        tails[-1] = odd[-1]
        if tails.any():
            self.shift(slice(1, None), -np.cumsum(jumps * tails))
        return bool(odd[0] or tails.any())

    def _mend_starts(self, pause_seconds: float) -> bool:
        """Frames shown before they are decoded, or long after those that follow them."""
        steps = np.diff(self.decoded, append=-math.inf)
        reach = np.cumsum(np.append(0, np.where(steps < -SLACK_SECONDS, pause_seconds, steps)))
        later = np.minimum(np.arange(len(steps)) + REORDERED_PACKETS, len(steps))
        delays = self.starts - self.decoded
        usual = np.median(delays)
        most = usual + reach[later] - reach[:-1]
        stray = (delays < min(usual, 0) - SLACK_SECONDS) | (delays > most + SLACK_SECONDS)
        self.starts[stray] = self.decoded[stray] + usual
        return bool(stray.any())


def close_joins(streams: list[Stamps], back_seconds: float, ahead_seconds: float) -> None:
    """A join is where the clock goes back, or ahead, by more than these."""
    parts = _parts(streams, back_seconds, ahead_seconds)
    count = 1 + max((int(each.max()) for each in parts), default=0)
    starts, ends = np.full(count, math.inf), np.full(count, -math.inf)
    for stamps, part in zip(streams, parts, strict=True):
        np.minimum.at(starts, part, stamps.starts)
        np.maximum.at(ends, part, stamps.starts + stamps.durations)
    offsets = np.cumsum(np.append(0, ends[:-1] - starts[1:]))
    for stamps, part in zip(streams, parts, strict=True):
        stamps.shift(slice(None), offsets[part])
        # MPEG-TS also counts its packets anew, which FFmpeg takes for a loss just before the join.
        last_bytes = stamps.bytes[np.flatnonzero(np.diff(part))]
        stamps.is_corrupt &= ~np.isin(stamps.bytes, last_bytes)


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
