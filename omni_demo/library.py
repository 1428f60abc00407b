"""The Python interface: an engine on a thread of its own, for plain and async code alike."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Self

from omni_demo.chat import Chat, File
from omni_demo.conversation import Settings
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Engine
from omni_demo.errors import EngineError
from omni_demo.media import Reader
from omni_demo.profiles import Profile
from omni_demo.terminal import loading_bar, say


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
    ) -> Chat:
        """A new conversation. None stands for the profile's default."""
        settings = Settings(
            voice=voice,
            speak=speak,
            max_tokens=max_tokens,
            temperature=temperature,
            persona=persona,
        )
        return Chat(self._engine, self._submit, self._profile, self._reader, settings)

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

    def _serve(self) -> None:
        with self._runner:  # cancels the answers that are left
            self._loop.run_forever()
