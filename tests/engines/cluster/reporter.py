"""A light engine for a real Ray. Its answer says where it ran and what it was given.

`python -m tests.engines.cluster.reporter LOADER [ADDRESS]` serves two replicas of it.
"""

import asyncio
import json
import os
import sys
import time

import numpy as np

from omni_demo.conversation import Conversation, Done, Settings, Speech, Text, Turn
from omni_demo.engines.admission import check_request
from omni_demo.engines.cluster.engine import ClusterEngine
from omni_demo.engines.protocol import Abilities
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import EngineError
from omni_demo.media import Picture
from omni_demo.profiles import load_profile

PROFILE = load_profile("cpu").model_copy(update={"title": "A reporter", "answers_at_once": 16})
SOUND = np.linspace(-1, 1, 12_000, dtype=np.float32)


class Reporter:
    """The question can be an order: `go on`, `be busy`, `trip` or `die`."""

    abilities = Abilities(title=PROFILE.title, skills=PROFILE.skills, voices=(), context_tokens=99)
    failure = None

    def __init__(self):
        self.running = 0
        self.prepared = []

    async def prepare(self, conversation, settings=None):
        self.prepared += [media.digest for media in conversation.turns[-1].media]

    async def answer(self, conversation, settings):
        stopwatch = Stopwatch()
        check_request(conversation, settings, PROFILE)
        order = conversation.turns[-1].text
        if order == "be busy":
            raise EngineError("Too busy.")
        if order == "trip":
            raise KeyError("a private prompt")
        if order == "die":
            self.failure = RuntimeError("a step failed")
            raise EngineError("The engine has stopped.")
        report = {
            "pid": os.getpid(),
            "others": self.running,
            "prepared": self.prepared,
            "names": [media.name for turn in conversation.turns for media in turn.media],
            "voice": settings.voice,
        }
        self.running += 1
        try:
            yield Text(json.dumps(report))
            yield stopwatch.saw(Speech(SOUND, 24_000, speed=0.5))
            if order == "go on":
                await asyncio.Event().wait()
        finally:
            self.running -= 1
        yield Done(
            timings=stopwatch.timings(),
            given=conversation,
            prompt_tokens=1,
            reply_tokens=1,
            finish="stop",
        )

    def close(self):
        pass


def loads(profile, progress):
    progress("Loading the reporter", 0.5)
    time.sleep(1)
    return Reporter()


def fails_to_load(profile, progress):
    raise EngineError("The download failed. Check the network.")


def never_loads(profile, progress):
    progress("Loading for ever", None)
    time.sleep(3600)


def photo(seed, name="photo.jpg"):
    pixels = np.random.default_rng(seed).integers(0, 256, (300, 400, 3), np.uint8)
    return Picture(name, pixels, 400, 300)


class Chat:
    def __init__(self, engine):
        self.engine = engine
        self.conversation = Conversation()

    def events(self, text, *media):
        return self.engine.answer(self.conversation.then(Turn.question(text, media)), Settings())

    async def ask(self, text, *media):
        """The report."""
        said, *_, done = [event async for event in self.events(text, *media)]
        self.conversation = done.given.then(Turn.reply(said.text))
        return json.loads(said.text)


if __name__ == "__main__":
    from omni_demo.cli.options import load
    from omni_demo.web.guard import Access
    from omni_demo.web.host import EngineHost
    from omni_demo.web.server import Setup, build
    from tests.engines.cluster import reporter  # under the name by which replicas import it

    def start(profile, progress):
        address = sys.argv[2] if sys.argv[2:] else None
        return ClusterEngine(profile, progress, 2, address, getattr(reporter, sys.argv[1]))

    engines = EngineHost(lambda on_page: load(PROFILE, [], on_page, start))
    build(Setup(profile=PROFILE, engines=engines, access=Access(), port=0)).launch()
