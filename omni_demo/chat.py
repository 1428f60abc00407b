"""One conversation with an engine, for plain and async code alike."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import aclosing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from omni_demo.conversation import Answer, Conversation, Done, Event, Notice, Settings, Turn
from omni_demo.engines.admission import check_size
from omni_demo.engines.protocol import Engine
from omni_demo.errors import EngineError
from omni_demo.media import Reader
from omni_demo.profiles import Profile

File = str | os.PathLike[str]
Deliver = Callable[[Event | None], object]  # None ends the answer
Submit = Callable[[Callable[[], Coroutine[Any, Any, None]]], Future[None]]

RAISE_LIMIT = "Raise max_tokens (--max-tokens) for a longer one."


class Chat:
    """Each question follows on from those before it. `submit` runs work on the engine's loop."""

    def __init__(
        self,
        engine: Engine,
        submit: Submit,
        profile: Profile,
        reader: Reader,
        settings: Settings,
    ) -> None:
        self._engine = engine
        self._submit = submit
        self._profile = profile
        self._reader = reader
        self._settings = settings
        self._so_far = Conversation()
        self._one_at_a_time = asyncio.Lock()

    def ask(self, text: str, *files: File) -> Generator[Event, None, None]:
        """The answer's events, as they happen. Closing the generator stops the answer."""
        inbox: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        with self._answering(text, files, inbox.put):
            while event := inbox.get():
                yield event

    async def ask_async(self, text: str, *files: File) -> AsyncGenerator[Event, None]:
        """`ask`, for `async for`."""
        inbox: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(event: Event | None) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, event)

        with self._answering(text, files, deliver):
            while event := await inbox.get():
                yield event

    @contextmanager
    def _answering(self, text: str, files: Sequence[File], deliver: Deliver) -> Iterator[None]:
        """Leaving early cancels the answer. Leaving after its end raises what it raised."""
        job = self._submit(partial(self._answer, text, files, deliver))
        job.add_done_callback(lambda _: deliver(None))
        try:
            yield
            if job.cancelled():
                raise EngineError("The model was closed during the answer.")
            job.result()
        finally:
            job.cancel()

    async def _answer(self, text: str, files: Sequence[File], deliver: Deliver) -> None:
        async with self._one_at_a_time:
            question = await self._read(text, files)
            for notice in question.notices:
                deliver(Notice(notice))
            asked, answer = self._so_far.then(question), Answer()
            max_tokens = self._profile.max_tokens_for(self._settings)
            try:
                async with aclosing(self._engine.answer(asked, self._settings)) as events:
                    async for event in events:
                        if isinstance(event, Done) and event.finish == "length":
                            deliver(Notice(event.cut_notice(max_tokens, RAISE_LIMIT)))
                        answer.add(event)
                        deliver(event)
            finally:
                if answer.text or answer.done:
                    self._so_far = asked.then(Turn.reply(answer.text))

    async def _read(self, text: str, files: Sequence[File]) -> Turn:
        check_size(text, len(files), self._profile.limits)
        paths, cancelled = list(map(Path, files)), threading.Event()
        try:
            media = await asyncio.to_thread(self._reader.read_all, paths, cancelled=cancelled)
        finally:
            cancelled.set()
        return Turn.question(text, media)
