"""An answer that starts at a speaker's first pause, and is held until they have truly finished."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.protocol import Engine

Held = asyncio.Queue[Event | Exception | None]  # None ends it


class EarlyAnswer:
    """Holds at most one. Nothing of it, not even its failure, shows until `answer` asks for it."""

    def __init__(self) -> None:
        self._running: tuple[object, asyncio.Task[None], Held] | None = None

    def start(self, engine: Engine, conversation: Conversation, settings: Settings) -> None:
        self.drop()
        held = Held()
        job = asyncio.create_task(_hold(engine.answer(conversation, settings), held))
        self._running = _key(conversation, settings), job, held

    def drop(self) -> None:
        if self._running:
            self._running[1].cancel()
        self._running = None

    async def answer(
        self, engine: Engine, conversation: Conversation, settings: Settings
    ) -> AsyncGenerator[Event, None]:
        """As `engine.answer`, with a head start if that is the answer which is being held."""
        if not self._running or self._running[0] != _key(conversation, settings):
            self.drop()
            async with aclosing(engine.answer(conversation, settings)) as events:
                async for event in events:
                    yield event
            return
        (_, job, held), self._running = self._running, None
        try:
            while item := await held.get():
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            job.cancel()
            await asyncio.wait([job])


async def _hold(events: AsyncGenerator[Event, None], held: Held) -> None:
    try:
        async with aclosing(events):
            async for event in events:
                held.put_nowait(event)
    except Exception as error:  # noqa: BLE001 - raised to whoever takes the answer
        held.put_nowait(error)
    finally:
        held.put_nowait(None)


def _key(conversation: Conversation, settings: Settings) -> object:
    return settings, [
        (turn.role, [part if isinstance(part, str) else (part.digest,) for part in turn.parts])
        for turn in conversation.turns
    ]
