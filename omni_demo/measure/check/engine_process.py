"""The engine, in a process of its own.

Only a process's end reliably gives vLLM's memory back, and the reference needs it next. An engine
that crashes or hangs then also costs its own rows, and not the report.
"""

import asyncio
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from omni_demo.conversation import Answer, Conversation, Settings
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Abilities, Engine, Progress
from omni_demo.errors import EngineError
from omni_demo.measure.check.report import explained
from omni_demo.profiles import Profile

SILENCE_S = 600  # an answer with no event for so long has hung
CLOSING_S = 30

Loader = Callable[[Profile, Progress], Engine]
Ask = Callable[[Conversation, Settings], Answer]


class EngineProcess:
    abilities: Abilities

    def __init__(self, profile: Profile, loader: Loader = load_engine) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, profile, loader))
        self._process.start()
        theirs.close()

    def wait_until_loaded(self, progress: Progress) -> None:
        """With no time limit: it may have many gigabytes to download."""
        while not isinstance(news := self._receive(None), Abilities):
            progress(*news)
        self.abilities = news

    def ask(self, conversation: Conversation, settings: Settings) -> Answer:
        with suppress(ConnectionError):  # it has ended, and `_receive` says how
            self._pipe.send((conversation, settings))
        answer = Answer()
        while (event := self._receive(SILENCE_S)) is not None:
            answer.add(event)
        return answer

    @property
    def resident_bytes(self) -> int:
        return psutil.Process(self._process.pid).memory_info().rss

    def close(self) -> None:
        self._pipe.close()
        self._process.join(CLOSING_S)
        self._process.kill()
        self._process.join()

    def _receive(self, timeout_s: float | None) -> Any:
        if not self._pipe.poll(timeout_s):
            self._process.kill()
            self._process.join()
            raise EngineError(f"The engine sent nothing for {timeout_s} s, and was stopped.")
        try:
            news = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(CLOSING_S)
            status = self._process.exitcode
            raise EngineError(f"The engine's process has ended, with status {status}.") from None
        if isinstance(news, EngineError):
            raise news
        return news


def _serve(pipe: Connection, profile: Profile, loader: Loader) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what libraries print is no result
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the check is over
        try:
            engine = loader(profile, lambda step, share: pipe.send((step, share)))
        except Exception as error:  # noqa: BLE001 (raised at the other end)
            pipe.send(EngineError(explained(error)))
            return
        with asyncio.Runner() as runner, closing(engine):
            pipe.send(engine.abilities)
            while True:
                runner.run(_answer(pipe, engine, *pipe.recv()))


async def _answer(
    pipe: Connection, engine: Engine, conversation: Conversation, settings: Settings
) -> None:
    try:
        async for event in engine.answer(conversation, settings):
            pipe.send(event)
    except Exception as error:  # noqa: BLE001 (raised at the other end)
        pipe.send(EngineError(explained(error)))
    else:
        pipe.send(None)
