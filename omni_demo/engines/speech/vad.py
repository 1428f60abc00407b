"""Voice activity: where in a recording someone speaks, and whether it is only hiss or hum."""

import threading

import numpy as np
from cachetools import LRUCache, cached

from omni_demo.conversation import Conversation, Notice, Part, Turn
from omni_demo.media import SAMPLE_RATE, Samples, Sound
from omni_demo.media.pauses import quietest

WINDOW = 30 * SAMPLE_RATE  # what Whisper hears at once
PAUSE_MS = 300
MOST_GAIN = 1000

FRAME = SAMPLE_RATE // 4
OCTAVES_HZ = 100 * 2 ** np.arange(7)  # their lower edges
STEADY_RATIO = 4  # in power, between an octave's loud frames and its soft ones
FAINT_SHARE = 1e-3  # of all the power: an octave below this may waver

SILENT = "(A recording of silence.)"
WORDLESS = "(Nobody speaks in that recording.)"


def next_speech(samples: Samples) -> tuple[Samples, int]:
    """The speech in the first window of `samples`, and the length to move on by."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps  # Omni seldom needs it

    window = samples[:WINDOW]
    window = window / max(float(np.abs(window).max()), 1 / MOST_GAIN)  # a murmur counts too
    spans = get_speech_timestamps(window, VadOptions(min_silence_duration_ms=PAUSE_MS))
    if not spans:
        return window[:0], len(window)
    start, end, length = spans[0]["start"], spans[-1]["end"], len(window)
    if len(samples) > WINDOW and end == WINDOW:  # someone is still speaking at the window's edge
        pause, third = spans[-1]["start"], WINDOW // 3
        end = length = pause if pause > third else 2 * third + quietest(window[2 * third :])
    return window[start:end], length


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
    return all(_is_steady(window) and not len(next_speech(window)[0]) for window in windows)


def _is_steady(samples: Samples) -> bool:
    frames = np.resize(samples, (max(1, len(samples) // FRAME), FRAME))
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2
    octaves = np.add.reduceat(power, OCTAVES_HZ * FRAME // SAMPLE_RATE, axis=1)  # (frames, 7)
    soft, loud = np.quantile(octaves, [0.1, 0.9], axis=0)
    return bool(np.all(loud <= STEADY_RATIO * soft + FAINT_SHARE * loud.sum()))
