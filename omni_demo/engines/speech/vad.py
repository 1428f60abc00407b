"""Voice activity: where in a recording someone speaks, and whether it is only hiss or hum."""

import threading
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached
from numpy.lib.stride_tricks import sliding_window_view

from omni_demo.conversation import Conversation, Notice, Part, Turn
from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.media.pauses import quietest

WINDOW = 30 * SAMPLE_RATE  # what Whisper hears at once
PAUSE_MS = 100
MARGIN = 4 * SAMPLE_RATE // 10  # kept around speech, whose soft edges the detector misses
SHORTEST_WORD = SAMPLE_RATE // 8  # in anything shorter, a model only makes words up
MOST_GAIN = 1000

BLOCK = SAMPLE_RATE // 10  # in which loudness is measured
NEARBY_BLOCKS = 3  # on each side: enough that a word's soft sounds stay soft
QUIET_PEAK = 0.3  # of the loudest: what is quieter is raised to this
MOST_LEVELLING_GAIN = 100
AUDIBLE_LEVEL = 0.003  # -50 dB, above a quiet room's

FRAME = SAMPLE_RATE // 4
OCTAVES_HZ = 100 * 2 ** np.arange(7)  # their lower edges
STEADY_RATIO = 4  # in power, between an octave's loud frames and its soft ones
FAINT_SHARE = 1e-3  # of all the power: an octave below this may waver

SILENT = "(A recording of silence.)"
WORDLESS = "(Nobody speaks in that recording.)"


@dataclass(frozen=True)
class Passage:
    """The start of a recording, up to a pause, with every voice at a like level."""

    samples: Samples
    utterances: tuple[range, ...]  # the stretches of `samples` between pauses

    @property
    def start(self) -> int:
        """Of `speech`."""
        return max(0, self.utterances[0].start - MARGIN)

    @property
    def speech(self) -> Samples:
        """From the first word to the last. Empty where nobody speaks."""
        if not self.utterances:
            return self.samples[:0]
        return self.samples[self.start : self.utterances[-1].stop + MARGIN]

    def first(self, count: int) -> "Passage":
        """Cut in the pause after that many utterances."""
        cut = (self.utterances[count - 1].stop + self.utterances[count].start) // 2
        return Passage(self.samples[:cut], self.utterances[:count])


def next_passage(samples: Samples) -> Passage:
    """At most a window's worth, from the start of `samples`."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps  # Omni seldom needs it

    window = samples[:WINDOW]
    window = window / max(float(np.abs(window).max()), 1 / MOST_GAIN)  # a murmur counts too
    levelled = _levelled(window)
    options = VadOptions(min_silence_duration_ms=PAUSE_MS, speech_pad_ms=0)
    spans = [range(at["start"], at["end"]) for at in get_speech_timestamps(levelled, options)]
    for span in spans:  # the noise between them stays as faint as it was
        around = slice(max(0, span.start - MARGIN), span.stop + MARGIN)
        window[around] = levelled[around]
    passage = Passage(window, tuple(spans))
    if spans and len(samples) > WINDOW and spans[-1].stop + MARGIN >= WINDOW:
        # Someone is still speaking at the window's edge.
        third = WINDOW // 3
        if spans[-1].start > third:
            cut = spans[-1].start - MARGIN
            passage = passage.first(len(spans) - 1) if spans[1:] else Passage(window[:cut], ())
        else:
            cut = 2 * third + quietest(window[2 * third :])
            passage = Passage(window[:cut], (*spans[:-1], range(spans[-1].start, cut)))
    if all(len(span) < SHORTEST_WORD for span in passage.utterances):
        return Passage(passage.samples, ())
    return passage


def _levelled(samples: Samples) -> Samples:
    """Quiet stretches made louder. Beside a loud voice, the models take a quiet one for a pause."""
    peaks = np.abs(_blocks(samples)).max(axis=1)
    nearby = sliding_window_view(np.pad(peaks, NEARBY_BLOCKS), 2 * NEARBY_BLOCKS + 1).max(axis=1)
    gains = QUIET_PEAK / nearby.clip(QUIET_PEAK / MOST_LEVELLING_GAIN, QUIET_PEAK)
    middles = (np.arange(len(gains)) + 0.5) * BLOCK
    return samples * np.interp(np.arange(len(samples)), middles, gains).astype(np.float32)


def is_audible(sound: Sound) -> bool:
    return bool(_blocks(sound.samples).std(axis=1).max() > AUDIBLE_LEVEL)


def _blocks(samples: Samples) -> np.ndarray:
    return np.pad(samples, (0, -len(samples) % BLOCK)).reshape(-1, BLOCK)


def with_emptiness_told(conversation: Conversation) -> tuple[Conversation, list[Notice]]:
    """Left to guess, a model finds words in noise. It still hears it, and can say what it is.

    The notices are of the latest turn.
    """
    told = [_told(turn) for turn in conversation.turns]
    return Conversation(tuple(turn for turn, _ in told)), told[-1][1]


def _told(turn: Turn) -> tuple[Turn, list[Notice]]:
    parts: list[Part] = []
    notices = []
    for part in turn.parts:
        if isinstance(part, Sound) and not part.samples.any():
            parts.append(SILENT)
            notices.append(Notice(f"{part.name}: the recording is silent."))
        elif isinstance(part, Sound) and is_noise(part):
            parts += [part, WORDLESS]
            notices.append(Notice(f"{part.name}: nobody speaks in it, and the model is told so."))
        else:
            parts.append(part)
    return Turn(turn.role, tuple(parts)), notices


@cached(LRUCache(4096), key=lambda sound: sound.digest, lock=threading.Lock())
def is_noise(sound: Sound) -> bool:
    """Steady, and with no voice. The voice detector alone would also count songs as noise."""
    windows = np.split(sound.samples, range(WINDOW, len(sound.samples), WINDOW))
    return all(_is_steady(window) and not next_passage(window).utterances for window in windows)


def _is_steady(samples: Samples) -> bool:
    frames = np.resize(samples, (max(1, len(samples) // FRAME), FRAME))
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    octaves = np.add.reduceat(power, OCTAVES_HZ * FRAME // SAMPLE_RATE, axis=1)  # (frames, 7)
    soft, loud = np.quantile(octaves, [0.1, 0.9], axis=0)
    return bool(np.all(loud <= STEADY_RATIO * soft + FAINT_SHARE * loud.sum()))
