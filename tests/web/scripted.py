"""An engine that says what a test tells it to, for tests of the page's own behaviour.

`python -m tests.web.scripted HOW [decodes-for-ever] [OPTIONS]` is `omni-demo serve` with it; HOW
is a key of LOADERS.
"""

import asyncio
import sys
import threading
import time

import numpy as np

from omni_demo.conversation import Done, Heard, Speech, Text
from omni_demo.engines.admission import as_heard, check_request
from omni_demo.engines.protocol import Abilities
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import EngineError
from omni_demo.media import Reader, Sound
from omni_demo.profiles import load_profile

PROFILE = load_profile("cpu").model_copy(update={"title": "A scripted engine, for tests"})
SPEECH_RATE = 24_000


def tone(seconds, speed=None):
    times = np.arange(round(seconds * SPEECH_RATE), dtype=np.float32) / SPEECH_RATE
    return Speech(0.3 * np.sin(2 * np.pi * 220 * times), SPEECH_RATE, speed)


def brief():
    return [Text("A short "), tone(0.1), Text("answer."), tone(0.1)]


def waiting_for(go_on):
    """Pauses until the test has put something in this list."""
    while not go_on:
        yield 0.02


def endless():
    """Speaks faster than it is heard, as a real engine does."""
    while True:
        yield from [Text("and on "), tone(0.5), 0.1]


def in_two_halves(engine, first_s=1, second_s=1):
    """The second half of the answer waits for the event that this returns."""
    go_on = threading.Event()

    def script():
        yield from [Text("One half, "), tone(first_s)]
        while not go_on.is_set():
            yield 0.02
        yield from [Text("and the other."), tone(second_s)]

    engine.script = script
    return go_on


class ScriptedEngine:
    """`script()` gives the next answer: events, pauses in seconds, or an exception to raise."""

    abilities = Abilities(
        title=PROFILE.title, skills=PROFILE.skills, voices=("Ada", "Bo"), context_tokens=8192
    )

    def __init__(self):
        self.reset()

    def reset(self):
        self.script = brief
        self.transcript = "some spoken words"
        self.scripted_tasks = ("answer", "say")
        self.finish = "stop"
        self.failure = None
        self.asked = []
        self.prepared = []
        self.running = 0

    async def prepare(self, conversation, settings=None):
        self.prepared.append(conversation)

    async def answer(self, conversation, settings):
        check_request(conversation, settings, PROFILE)
        self.asked.append((conversation, settings))
        self.running += 1
        watch = Stopwatch()
        try:
            with watch.stage("listen"):
                for media in conversation.turns[-1].media:
                    if isinstance(media, Sound):
                        yield Heard(media.name, self.transcript)
            with watch.stage("write"):
                is_scripted = settings.task in self.scripted_tasks
                for step in self.script() if is_scripted else [Text(self.transcript)]:
                    if isinstance(step, Exception):
                        raise step
                    if isinstance(step, float):
                        await asyncio.sleep(step)
                    elif settings.speak or not isinstance(step, Speech):
                        yield watch.saw(step)
            yield Done(
                timings=watch.timings(),
                given=as_heard(conversation, settings),
                prompt_tokens=1200,
                reply_tokens=34,
                finish=self.finish,
            )
        finally:
            self.running -= 1

    def close(self):
        print("engine closed", file=sys.stderr)


class EndlessRead:
    """Stands in for `Reader.read_all` of a very long video."""

    def __init__(self):
        self.running = set()

    def __call__(self, paths, names, cancelled, held_bytes=0):
        self.running.add(cancelled)
        print("decoding", file=sys.stderr)
        cancelled.wait(300)
        self.running.remove(cancelled)
        raise InterruptedError


def _doomed(progress):
    engine = ScriptedEngine()

    def die():
        engine.failure = RuntimeError("a step failed")
        yield EngineError("The engine has stopped.")

    engine.script = die
    return engine


def _unloadable(progress):
    raise EngineError("/home/ada/model is damaged. Download it again.")


LOADERS = {
    "works": lambda progress: ScriptedEngine(),
    "dies": _doomed,
    "fails-to-load": _unloadable,
    "never-loads": lambda progress: time.sleep(3600),
}

if __name__ == "__main__":
    from omni_demo.cli import main, serve

    how, *options = sys.argv[1:]
    if "decodes-for-ever" in options:
        options.remove("decodes-for-ever")
        Reader.read_all = EndlessRead()
    serve.load = lambda profile, remarks, progress, loader: LOADERS[how](progress)
    main(["serve", "--model=cpu", "--port=0", *options])
