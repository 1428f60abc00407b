"""From the end of a spoken question to the first sound: `python -m omni_demo.measure.live_turn`.

Questions are played in real time. The baseline is the same engine, behind 700 ms of silence.
"""

import asyncio
import sys
import time
from contextlib import aclosing, closing
from functools import partial
from statistics import median

import numpy as np
import soxr

from omni_demo import turns
from omni_demo.conversation import Conversation, Settings, Speech, Turn
from omni_demo.early_answer import EarlyAnswer
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine, no_progress
from omni_demo.engines.speech.voices import load_voices
from omni_demo.errors import EngineError
from omni_demo.measure.rows import Row
from omni_demo.media import SAMPLE_RATE, Samples
from omni_demo.profiles import CascadeProfile, load_profile
from omni_demo.turns.taker import SILENCE_ALONE
from omni_demo.turns.voice_activity import WINDOW_MS, WINDOW_SAMPLES

# One for each run, so that no cache knows its question. The first two only warm up.
COUNTRIES = (
    *("Japan", "France", "Canada", "Egypt", "Italy", "Kenya", "Norway", "Peru"),
    *("Spain", "Brazil", "Germany", "India", "Mexico", "Poland", "Sweden", "Portugal"),
)
SILENCE_AFTER_S = 5


async def row(engine: Engine) -> Row:
    ours, baseline = [], []
    questions = iter(_questions())
    for first, second in zip(questions, questions, strict=True):
        ours.append(await _wait_s(engine, first, turns.BySpeech()))
        baseline.append(await _wait_s(engine, second, SILENCE_ALONE))
    return Row.cost("live-turn", "s", median(ours[1:]), median(baseline[1:]))


def _questions() -> list[Samples]:
    """Each ends with its last audible sample."""
    profile = load_profile("cpu")
    assert isinstance(profile, CascadeProfile)
    linda = {"files": {"Linda": profile.voices.files["Linda"]}, "kokoro": None}
    [voice] = load_voices(profile.voices.model_copy(update=linda), no_progress).values()
    questions = []
    for country in COUNTRIES:
        speech = voice.say(f"What is the capital of {country}?")
        samples = soxr.resample(speech.samples, speech.sample_rate, SAMPLE_RATE)
        questions.append(samples[: np.flatnonzero(abs(samples) > abs(samples).max() / 100)[-1]])
    return questions


async def _wait_s(engine: Engine, said: Samples, rule: turns.BySpeech | turns.BySilence) -> float:
    taker = await turns.TurnTaker.open(rule, SAMPLE_RATE, partial(turns.transcribed, engine))
    if taker.notice:
        raise EngineError(taker.notice)
    early, stream = EarlyAnswer(), np.pad(said, (0, SILENCE_AFTER_S * SAMPLE_RATE))

    def asking(utterance: turns.Utterance) -> tuple[Engine, Conversation, Settings]:
        return engine, Conversation((Turn.question("", [utterance.sound]),)), Settings()

    started = time.perf_counter()
    for count, at in enumerate(range(0, len(stream), WINDOW_SAMPLES), start=1):
        await asyncio.sleep(started + count * WINDOW_MS / 1000 - time.perf_counter())
        async for event in taker.feed(stream[at : at + WINDOW_SAMPLES], answering=False):
            if isinstance(event, turns.Paused) and isinstance(rule, turns.BySpeech):
                early.start(*asking(event.utterance))
            elif isinstance(event, turns.Resumed):
                early.drop()
            elif isinstance(event, turns.Ended):
                async with aclosing(early.answer(*asking(event.utterance))) as answer:
                    async for piece in answer:
                        if isinstance(piece, Speech):
                            return time.perf_counter() - started - len(said) / SAMPLE_RATE
    raise EngineError("A spoken question got no spoken answer.")


if __name__ == "__main__":
    with closing(load_engine(load_profile(sys.argv[1] if sys.argv[1:] else "cpu"))) as loaded:
        timed = asyncio.run(row(loaded))
    print(f"{timed.ours:.2f} s against {timed.baseline:.2f} s: ratio {timed.ratio:.2f}")
