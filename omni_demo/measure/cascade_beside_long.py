"""The bench's row `cpu-beside-long`: a short question's wait beside three 10-minute recordings.

python -m omni_demo.measure.cascade_beside_long measures it alone, and exits with 1 if it misses.
"""

import asyncio
import sys
from contextlib import closing
from statistics import median

import numpy as np

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine
from omni_demo.measure.rows import Row
from omni_demo.media import SAMPLE_RATE, Reader, Sound
from omni_demo.presets import ASSETS
from omni_demo.profiles import load_profile

RECORDINGS = 3
RECORDING_S = 600
PAUSE_S = 1.3  # between questions, so that each arrives at another point of Whisper's work
LEAST_RATIO = 1 / 3
SPEECH = ("dictation", "order", "voicemail", "directions", "question", "what-is-this")
IDLE = ("Peru", "Kenya", "Nepal", "Norway", "Egypt", "Chile", "Ghana")
BESIDE = ("Japan", "Italy", "Spain", "Canada", "Greece", "Cuba", "Poland")


async def row(engine: Engine, reader: Reader) -> Row:
    """Seconds to the first word. The baseline is the same engine with nothing else to do."""
    recordings = [unheard_speech(reader, RECORDING_S, number) for number in range(RECORDINGS)]
    idle_s = await _wait_s(engine, IDLE)
    others = [asyncio.create_task(_ask(engine, "Sum this up.", each)) for each in recordings]
    beside_s = await _wait_s(engine, BESIDE)
    if sum(other.cancel() for other in others) < RECORDINGS:
        raise RuntimeError("A long recording's answer ended before the short questions did.")
    await asyncio.wait(others)
    return Row.cost("cpu-beside-long", "s", beside_s, idle_s)


def unheard_speech(reader: Reader, seconds: int, number: int) -> Sound:
    """The galleries' speech, end to end. No cache knows one `number` from having met another."""
    sounds = (reader.read(ASSETS / f"{name}.mp3") for name in SPEECH)
    speech = np.concatenate([sound.samples for sound in sounds if isinstance(sound, Sound)])
    return Sound(f"talk-{number}", np.roll(np.resize(speech, seconds * SAMPLE_RATE), number))


async def _wait_s(engine: Engine, countries: tuple[str, ...]) -> float:
    waits_s = []
    for country in countries:
        await asyncio.sleep(PAUSE_S)
        done = (await _ask(engine, f"{country} has which city as its capital?")).done
        assert done and done.timings.first_text_s is not None
        waits_s.append(done.timings.first_text_s)
    return median(waits_s)


async def _ask(engine: Engine, text: str, *sounds: Sound) -> Answer:
    question = Conversation((Turn.question(text, sounds),))
    return await Answer.of(engine.answer(question, Settings(max_tokens=12)))


if __name__ == "__main__":
    profile = load_profile("cpu").model_copy(update={"device": "cpu"})
    with closing(load_engine(profile)) as engine:
        measured = asyncio.run(row(engine, Reader(profile.media, profile.limits)))
    print(measured)
    sys.exit(measured.ratio < LEAST_RATIO)
