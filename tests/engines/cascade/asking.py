"""Ask an engine, and judge what comes back."""

import re
from dataclasses import dataclass

import jiwer
import numpy as np
import soxr

from omni_demo.conversation import Conversation, Heard, Notice, Settings, Speech, Text, Turn
from omni_demo.engines.cascade.engine import CascadeEngine
from omni_demo.media import SAMPLE_RATE, Reader, Sound
from omni_demo.presets import BUILT_IN_GALLERIES
from omni_demo.profiles import load_profile
from tests.shared import manifest

PROFILE = load_profile("cpu").model_copy(update={"device": "cpu"})
ASSETS = BUILT_IN_GALLERIES.parent / "assets"
read = Reader(PROFILE.media, PROFILE.limits).read


@dataclass
class Answer:
    events: list

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def text(self):
        return "".join(event.text for event in self.of(Text))

    @property
    def heard(self):
        return [(event.name, event.text) for event in self.of(Heard)]

    @property
    def notices(self):
        return " ".join(event.text for event in self.of(Notice))

    @property
    def done(self):
        return self.events[-1]


def quiet(step, share):
    pass


def engine_with(**keys):
    """The default profile with one voice, and these keys changed."""
    voices = PROFILE.voices.model_copy(update={"files": {"John": PROFILE.voices.files["John"]}})
    return CascadeEngine(PROFILE.model_copy(update={"voices": voices, **keys}), quiet)


def chat(text, *media):
    return Conversation((Turn.question(text, media),))


async def ask(engine, conversation, **settings):
    settings = Settings(**{"speak": False, "max_tokens": 32, **settings})
    return Answer([event async for event in engine.answer(conversation, settings)])


def finish(steps):
    """What the steps return."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def as_sound(*speeches: Speech):
    samples = np.concatenate([speech.samples for speech in speeches])
    return Sound("speech.wav", soxr.resample(samples, speeches[0].sample_rate, SAMPLE_RATE))


def samples(prefix):
    return [entry for entry in manifest("samples") if entry["file"].startswith(prefix)]


def is_right(entry, text):
    return any(re.search(rf"\b{word}\b", text, re.IGNORECASE) for word in entry["keywords"])


def word_error_rate(truths, guesses):
    def plain(texts):
        return [" ".join(re.findall(r"[\w']+", text.lower())) for text in texts]

    return jiwer.wer(plain(truths), plain(guesses))


def positions(writer, conversation, wording):
    chunks = writer.layout.chunks(wording.messages(conversation, writer.sees))
    return [position for chunk in chunks for position in chunk.positions]
