"""How well turns are taken: `python -m tests.turns.report`. It needs ../shared.

Each recording goes through the real `TurnTaker` and the CPU default's Whisper, over faint noise.
Silence alone, at 700 ms, is the baseline.
"""

import asyncio
from functools import partial
from itertools import cycle
from statistics import median

import numpy as np
import onnxruntime
import soxr

from omni_demo.engines.protocol import no_progress
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.engines.speech.voices import load_voices
from omni_demo.media import SAMPLE_RATE, Reader
from omni_demo.media.pauses import quietest
from omni_demo.profiles import load_profile
from omni_demo.turns import BySpeech, Ended, Overlap, Started, TurnTaker
from omni_demo.turns.taker import SILENCE_ALONE
from omni_demo.turns.voice_activity import WINDOW_SAMPLES
from tests.shared import SHARED

PROFILE = load_profile("cpu")
PAUSES_S = (1, 1.5, 2, 2.5)
NOISE_LEVEL = 0.001
QUESTIONS = (  # each with the place of its pause
    "What is the capital of|Japan?",
    "Can you tell me about|the moon?",
    "How many legs does a|spider have?",
    "I would like to know the way to|the station.",
    "Please explain|how a rainbow forms.",
    "Who wrote|Pride and Prejudice?",
    "What is the difference between a frog and|a toad?",
    "Give me a recipe for|pancakes.",
    "My question is|why the sky is blue.",
    "Translate this into|French.",
    "What do you|see in this picture?",
    "Tell me a story with|a dragon in it.",
)
# Piper spells "mm-hm" out, so it is also given as phonemes.
MURMURS = (
    "mm-hm",
    "Uh-huh.",
    "Hmm.",
    "Mhm.",
    "[[m\u02d0h\u02c8m\u02d0]]",
    "[[\u028ch\u02c8\u028c]]",
)
WORDS = ("Stop.", "Wait!", "No.", "Hold on.", "Why?", "Sorry, what was that again?")
SOFT_WORDS = ("One.", "Nine.", "Open menu.", "Any money?")  # which sound most like murmurs


def silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def trimmed(samples):
    first, last = np.flatnonzero(abs(samples) > abs(samples).max() / 30)[[0, -1]]
    return samples[first:last]


def cough(random):
    """Two bursts of noise that die away, coloured as by a throat."""
    seconds = np.arange(round(0.3 * SAMPLE_RATE)) / SAMPLE_RATE
    hertz = np.fft.rfftfreq(len(seconds), 1 / SAMPLE_RATE)
    throat = sum(
        np.exp(-(((hertz - random.uniform(0.8, 1.2) * at) / 250) ** 2)) for at in (500, 1500)
    )
    burst = np.fft.irfft(np.fft.rfft(random.normal(size=len(seconds))) * (throat + 0.1))
    burst *= np.exp(-12 * seconds)
    return np.tile(0.7 * burst / abs(burst).max(), 2).astype(np.float32)


def recordings():
    """Those that are one turn each, and those that come over an answer: by kind, then by name."""
    onnxruntime.set_seed(0)
    random, pauses = np.random.default_rng(0), cycle(PAUSES_S)
    read = Reader(PROFILE.media, PROFILE.limits).read
    voices = list(
        load_voices(PROFILE.voices.model_copy(update={"kokoro": None}), no_progress).values()
    )

    def say(voice, words):
        speech = voice.say(words)
        return trimmed(soxr.resample(speech.samples, speech.sample_rate, SAMPLE_RATE))

    def paused(first, second):
        return np.concatenate([first, silence(next(pauses)), second])

    def halves(samples):
        third = len(samples) // 3
        return np.split(samples, [third + quietest(samples[third : 2 * third])])

    def by_all(texts):
        return {f"{voice.name}: {text}": say(voice, text) for text in texts for voice in voices}

    files = sorted(SHARED.glob("samples/speech/*"))
    real = {file.name: trimmed(read(file).samples) for file in files if "sonnet" not in file.name}
    asked = [(f"{v.name}: {text}", v, text) for text, v in zip(QUESTIONS, cycle(voices))]
    turns = {
        "real, as spoken": real,
        "real, with a pause put in": {name: paused(*halves(each)) for name, each in real.items()},
        "synthesised, whole": {name: say(v, text.replace("|", " ")) for name, v, text in asked},
        "synthesised, with a pause": {
            name: paused(*(say(v, half) for half in text.split("|"))) for name, v, text in asked
        },
    }
    murmurs = by_all(MURMURS)
    overlaps = {
        "not words: real noises": {
            file.name: read(file).samples for file in sorted(SHARED.glob("quality/sound-*.ogg"))
        },
        "not words: synthesised coughs": {f"cough {number}": cough(random) for number in range(4)},
        "not words: synthesised murmurs": murmurs,
        "not words: the same, twice": {
            name: np.concatenate([each, silence(1), each]) for name, each in murmurs.items()
        },
        "words: real, the first 0.8 s": {n: s[: len(silence(0.8))] for n, s in real.items()},
        "words: synthesised": by_all(WORDS),
        "words: synthesised, with no hard consonant": by_all(SOFT_WORDS),
    }
    return turns, overlaps


async def timeline(transcribe, samples, rule, answering):
    """Each event's type, with its time in ms from the end of the recording."""
    taker = await TurnTaker.open(rule, SAMPLE_RATE, transcribe)
    stream = np.concatenate([silence(1), samples, silence(1 if answering else 4)])
    stream += np.random.default_rng(0).normal(0, NOISE_LEVEL, len(stream))
    end_ms = 1000 + 1000 * len(samples) / SAMPLE_RATE
    stream = stream[: len(stream) // WINDOW_SAMPLES * WINDOW_SAMPLES]
    return [(type(each), taker.now_ms - end_ms) async for each in taker.feed(stream, answering)]


async def main():
    whisper, heard = WhisperTranscriber(PROFILE.listener, no_progress), []

    async def transcribe(sound):
        heard.append(whisper.transcribe(sound).text)
        return heard[-1]

    follow, (turns, overlaps) = partial(timeline, transcribe), recordings()
    for kind, group in turns.items():
        for rule in (BySpeech(), SILENCE_ALONE):
            cut_off, waits_ms = 0, []
            for name, samples in group.items():
                heard.clear()
                ends = [at for event, at in await follow(samples, rule, False) if event is Ended]
                cut_off += len(ends) != 1
                waits_ms.append(ends[-1])
                if isinstance(rule, BySpeech) and (len(ends) != 1 or ends[-1] > 1000):
                    print(f"    {name}: ended at {[round(at) for at in ends]} ms; heard {heard}")
            print(
                f"{kind}, {type(rule).__name__}: {cut_off} of {len(group)} cut off;",
                f"median wait {median(waits_ms):.0f} ms;",
                f"{sum(at > 2000 for at in waits_ms)} waits over 2 s",
            )
    for kind, group in overlaps.items():
        noticed = stopped = 0
        for name, samples in group.items():
            heard.clear()
            events = [event for event, _ in await follow(samples, SILENCE_ALONE, True)]
            noticed, stopped = noticed + (Overlap in events), stopped + (Started in events)
            if (Started in events) != kind.startswith("words"):
                print(f"    {name}: heard {heard}")
        print(f"{kind}: {stopped} of {len(group)} stop the answer; any voice would stop {noticed}")


if __name__ == "__main__":
    asyncio.run(main())
