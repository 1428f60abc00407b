"""The Python interface: an engine on a thread of its own, for plain and async code alike."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from omni_demo.chat import Asked, Chat, Exchange, Question
from omni_demo.conversation import Event, Notice, Settings
from omni_demo.engines.admission import check_size
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine
from omni_demo.errors import EngineError
from omni_demo.media import Media, Reader
from omni_demo.profiles import Profile
from omni_demo.terminal import loading_bar, say

File = str | os.PathLike[str]
Deliver = Callable[[Event | None], object]  # None ends the answer

RAISE_LENGTH = "Raise max_tokens (--max-tokens) for a longer one."


def load(profile: File | None = None, *, base: File | None = None) -> "Model":
    """Load what `--model` and `--base` would name. By default, the best profile that fits."""
    chosen, remarks = profile_for(os.fspath(profile or ""), base=os.fspath(base or ""))
    for remark in remarks:
        say(remark)
    with loading_bar() as progress:
        return Model(chosen, load_engine(chosen, progress))


class Model:
    """A loaded engine. Any number of chats may use it at once, from any thread."""

    def __init__(self, profile: Profile, engine: Engine, reader: Reader | None = None) -> None:
        self._profile = profile
        self._reader = reader or Reader(profile.media, profile.limits)
        self._engine = engine
        # An engine keeps to one event loop, and a caller may have none, or several in turn.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        self._closed = False
        self._lock = threading.Lock()  # work submitted to a loop that is stopping would never end

    def chat(
        self,
        *,
        voice: str | None = None,
        speak: bool = True,
        max_tokens: int | None = None,
        temperature: float | None = None,
        persona: str = "",
    ) -> "ChatHandle":
        """A new conversation. None stands for the profile's default."""
        settings = Settings(
            voice=voice,
            speak=speak,
            max_tokens=max_tokens,
            temperature=temperature,
            persona=persona,
        )

        async def engine() -> Engine:
            return self._engine

        return ChatHandle(self, Chat(engine, self._profile, self._reader, settings, RAISE_LENGTH))

    def close(self) -> None:
        """Stop every answer, and release the models."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        try:
            self._thread.join()
        finally:
            self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _submit(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Future[None]:
        with self._lock:
            if self._closed:
                raise EngineError("The model has been closed.")
            return asyncio.run_coroutine_threadsafe(work(), self._loop)

    async def _read(self, text: str, files: Sequence[File]) -> list[Media]:
        check_size(text, len(files), self._profile.limits)
        paths, cancelled = list(map(Path, files)), threading.Event()
        try:
            return await asyncio.to_thread(self._reader.read_all, paths, cancelled=cancelled)
        finally:
            cancelled.set()

    def _serve(self) -> None:
        with self._runner:  # cancels the answers that are left
            self._loop.run_forever()


@dataclass(frozen=True)
class _Decoded:
    """The caller may change or delete a file once it has been asked about."""

    content: Media

    def media(self, reader: Reader, cancelled: threading.Event) -> Media:
        return self.content


class ChatHandle:
    """A Chat, which lives on the model's thread, for use from any other."""

    def __init__(self, model: Model, chat: Chat[Exchange]) -> None:
        self._model = model
        self._chat = chat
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
        job = self._model._submit(partial(self._answer, text, files, deliver))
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
            files_read = await self._model._read(text, files)
            for media in files_read:
                for notice in media.notices:
                    deliver(Notice(notice))
            exchange = Exchange(Question(text, tuple(map(_Decoded, files_read))))
            try:
                await self._chat.ask(exchange, lambda e: isinstance(e, Asked) or deliver(e))
            except asyncio.CancelledError:
                if not exchange.answer.text:
                    await self._chat.undo()
                raise
