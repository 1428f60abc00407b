"""The person on the line, for the programs beside this file. Each runs in its client's environment.

    python PROGRAM.py http://HOST/v1 FIRST.pcm SECOND.pcm

The caller says the first recording, and the second over its answer. Then they report on the call.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

BASE_URL, *RECORDINGS = sys.argv[1:]
SOCKET_URL = f"ws{BASE_URL[4:]}/realtime"
INSTRUCTIONS = "You are a friendly assistant. Answer in two sentences."
RATE, FRAME_SECONDS = 24_000, 0.02
FRAME_BYTES = 2 * round(RATE * FRAME_SECONDS)


class Caller:
    def __init__(self):
        self.heard, self.errors = [], []
        self.answers = {}  # by the number of turns that had ended before each
        self.turns = self._turns_begun = 0

    def stopped_speaking(self):
        self.turns = self._turns_begun

    @property
    def answer(self):
        return self.answers.setdefault(self.turns, {"text": "", "seconds": 0, "is_done": False})

    def plays(self, data):
        self.answer["seconds"] += len(data) / 2 / RATE

    async def microphone(self):
        """In real time, until the second answer has come."""
        first, second = (Path(name).read_bytes() for name in RECORDINGS)  # noqa: ASYNC240
        started = time.monotonic()
        for number, frame in enumerate(self._frames(first, second)):
            await asyncio.sleep(started + number * FRAME_SECONDS - time.monotonic())
            yield frame

    def _frames(self, first, second):
        for speech in (first, second):
            self._turns_begun += 1
            for start in range(0, len(speech), FRAME_BYTES):
                yield speech[start : start + FRAME_BYTES].ljust(FRAME_BYTES, b"\0")
            while not (self.errors or self._has_been_answered()):
                yield bytes(FRAME_BYTES)

    def _has_been_answered(self):
        is_done = self.answer["is_done"] and len(self.heard) >= 2
        is_heard = self.turns == self._turns_begun and self.answer["seconds"]
        return is_heard and (self.turns == 1 or is_done)

    def report(self):
        answers = [self.answers.get(turn) for turn in (1, 2)]
        print(json.dumps({"heard": self.heard, "answers": answers, "errors": self.errors}))
