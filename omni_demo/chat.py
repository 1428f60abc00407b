"""One conversation with an engine: ask, stop, retry, edit, undo.

The library, `ask` and the page all use it, on the engine's event loop.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from omni_demo.conversation import Answer, Conversation, Done, Event, Notice, Settings, Turn
from omni_demo.early_answer import EarlyAnswer
from omni_demo.engines.admission import check_size, choose_voice
from omni_demo.engines.protocol import Engine
from omni_demo.errors import InputError
from omni_demo.media import Media, Reader
from omni_demo.profiles import Profile

# What a server lets one conversation grow to.
MAX_EXCHANGES = 500
MAX_CHARACTERS = 2_000_000
MAX_DECODED_BYTES = 2_000_000_000

RETRY_TEMPERATURE = 0.7  # in place of 0, which would write the same answer again


class Source(Protocol):
    """A question's file. The library holds it decoded; a server leaves it on disk."""

    def media(self, reader: Reader, cancelled: threading.Event) -> Media:
        """May block."""


SourceT = TypeVar("SourceT", bound=Source, covariant=True)


@dataclass(frozen=True)
class Question(Generic[SourceT]):
    text: str
    attachments: tuple[SourceT, ...] = ()
    new_topic: bool = False  # the model is shown nothing from before it
    overrides: dict[str, Any] = field(default_factory=dict)  # of the chat's settings, by a preset


@dataclass(eq=False)
class Exchange:
    """A question, and as much of its answer as there is so far."""

    question: Question[Source]
    answer: Answer = field(default_factory=Answer, init=False)
    settings: Settings = field(default=Settings(), init=False)  # as chosen when it was asked
    running: bool = field(default=False, init=False)
    interrupted: bool = field(default=False, init=False)
    replaces: int | None = field(default=None, init=False)  # the exchanges from this place on
    must_differ: bool = field(default=False, init=False)  # from the answer that it replaces


@dataclass(frozen=True)
class Asked:
    """The files are decoded and the engine is loaded. Its events follow."""

    conversation: Conversation
    decoding_s: float
    context_tokens: int


ExchangeT = TypeVar("ExchangeT", bound=Exchange)


class Chat(Generic[ExchangeT]):
    def __init__(
        self,
        engine: Callable[[], Awaitable[Engine]],
        profile: Profile,
        reader: Reader,
        settings: Settings,
        how_to_raise_length: str,
    ) -> None:
        """`engine` may wait while the models load."""
        self.exchanges: list[ExchangeT] = []
        self.settings = settings
        self.early = EarlyAnswer()
        self._engine = engine
        self._profile = profile
        self._reader = reader
        self._how_to_raise_length = how_to_raise_length
        self._job: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    async def ask(self, exchange: ExchangeT, deliver: Callable[[Asked | Event], object]) -> None:
        """Fill `exchange` in. Cancelling keeps what has come so far.

        If it fails before its first word, or is stopped that early in place of other answers,
        the conversation is as it was.
        """
        question, answer, before = exchange.question, exchange.answer, self.exchanges
        check_size(question.text, len(question.attachments), self._profile.limits)
        history = before[: exchange.replaces]
        exchange.settings = replace(self.settings, **question.overrides)
        exchange.running, failed = True, False
        self.exchanges = [*history, exchange]

        def emit(event: Event) -> None:
            answer.add(event)
            deliver(event)

        try:
            started = time.perf_counter()
            conversation = await self._conversation(history, question)
            decoding_s = time.perf_counter() - started
            engine = await self._engine()
            deliver(Asked(conversation, decoding_s, engine.abilities.context_tokens))
            settings = self._usable_settings(exchange, engine.abilities.voices, emit)
            async with aclosing(self.early.answer(engine, conversation, settings)) as events:
                async for event in events:
                    if isinstance(event, Done) and event.finish == "length":
                        max_tokens = self._profile.max_tokens_for(settings)
                        emit(Notice(event.cut_notice(max_tokens, self._how_to_raise_length)))
                    emit(event)
        except Exception:
            failed = True
            raise
        finally:
            exchange.running, exchange.interrupted = False, answer.done is None
            # Samples and pixels would add up over a long conversation.
            exchange.answer = replace(answer, speech=[], traces=[], done=None)
            if not (answer.text or answer.done) and (failed or exchange.replaces is not None):
                self.exchanges = before

    def retry(self) -> ExchangeT:
        """The latest question once more, to `ask`."""
        if not self.exchanges:
            raise InputError("There is no answer to retry.")
        latest = self.exchanges[-1]
        again = self.edit(latest, latest.question.text)
        again.must_differ = not latest.interrupted and latest.settings == replace(
            self.settings, **latest.question.overrides
        )
        return again

    def edit(self, exchange: ExchangeT, text: str) -> ExchangeT:
        """Its question in other words, to `ask` in place of it and all that follows it."""
        edited = replace(exchange, question=replace(exchange.question, text=text))
        edited.replaces = self.exchanges.index(exchange)
        return edited

    async def undo(self) -> ExchangeT | None:
        await self.stop()
        return self.exchanges.pop() if self.exchanges else None

    async def prepare(self, question: Question[Source]) -> None:
        """Give the engine a head start on a question that is still being written."""
        history, settings = list(self.exchanges), replace(self.settings, **question.overrides)
        engine = await self._engine()
        await engine.prepare(await self._conversation(history, question), settings)

    async def ask_early(self, question: Question[Source]) -> None:
        """Start to answer, unseen. `ask` takes that answer up if it is given the same question."""
        history, settings = list(self.exchanges), replace(self.settings, **question.overrides)
        engine = await self._engine()
        self.early.start(engine, await self._conversation(history, question), settings)

    @property
    def busy(self) -> bool:
        return self._job is not None and not self._job.done()

    async def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work`, which asks one question or several, in place of whatever was running.

        It outlives the caller, and keeps the caller's context: ZeroGPU finds its quota there.
        """
        async with self._starting:
            await self.stop()
            job = self._job = asyncio.create_task(work)
            await asyncio.sleep(0)  # a task cancelled before its first step would lose the question
            return job

    def cancel(self) -> bool:
        """Say whether anything was running. A second cancel would cut its clean-up short."""
        return self._job is not None and not self._job.cancelling() and self._job.cancel()

    async def stop(self) -> None:
        self.cancel()
        if job := self._job:
            await asyncio.wait([job])
            if self._job is job:
                self._job = None

    async def _conversation(
        self, history: Sequence[Exchange], question: Question[Source]
    ) -> Conversation:
        """What the model is asked: the current topic, then `question`."""
        cancelled = threading.Event()

        def turn(asked: Question[Source]) -> Turn:
            media = [file.media(self._reader, cancelled) for file in asked.attachments]
            return Turn.question(asked.text, media)

        def read() -> Conversation:
            earlier = [] if question.new_topic else latest_topic(history)
            pairs = [(turn(past.question), Turn.reply(past.answer.text)) for past in earlier]
            return Conversation((*(each for pair in pairs for each in pair), turn(question)))

        try:
            return await asyncio.to_thread(read)
        finally:
            cancelled.set()

    def _usable_settings(
        self, exchange: Exchange, voices: tuple[str, ...], emit: Callable[[Event], None]
    ) -> Settings:
        settings = exchange.settings
        try:
            choose_voice(exchange.question.overrides.get("voice"), voices)
        except InputError:  # the preset was made on another engine
            if settings.speak:
                emit(Notice(f"There is no voice {settings.voice!r}, so {voices[0]} speaks."))
            settings = replace(settings, voice=None)
        if exchange.must_differ and self._profile.temperature_for(settings) == 0:
            emit(Notice(f"Retried at temperature {RETRY_TEMPERATURE}: 0 gives the same answer."))
            settings = replace(settings, temperature=RETRY_TEMPERATURE)
        return settings


def latest_topic(exchanges: Sequence[ExchangeT]) -> Sequence[ExchangeT]:
    starts = [place for place, exchange in enumerate(exchanges) if exchange.question.new_topic]
    return exchanges[max(starts, default=0) :]
