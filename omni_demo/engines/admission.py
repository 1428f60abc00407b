"""What every engine does around an answer: check the request, queue it, time it and end it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from omni_demo.conversation import Conversation, Done, Event, Notice, Part, Settings, Turn
from omni_demo.engines.relay import Emit, relay
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import BusyError, InputError
from omni_demo.media import Clip, Document, Limits, Media, Picture, Sound
from omni_demo.media.forms import stills
from omni_demo.profiles.schema import CommonProfile

LEAST_TOP_P = 1e-6  # keeps the likeliest token alone


class Request:
    """What an engine is to answer, with the profile's defaults filled in."""

    def __init__(
        self,
        profile: CommonProfile,
        conversation: Conversation,
        settings: Settings | None = None,
        deliver: Emit = lambda event: None,
    ) -> None:
        self.stopwatch = Stopwatch()
        self.settings = settings = settings or Settings()
        self.conversation = as_shown(as_heard(conversation, settings), profile)
        self.max_tokens = profile.max_tokens_for(settings)
        self.temperature = profile.temperature_for(settings)
        # In the ranges that every sampler takes.
        self.top_p = None if settings.top_p is None else max(settings.top_p, LEAST_TOP_P)
        self.seed = None if settings.seed is None else settings.seed % 2**63
        self._deliver = deliver

    def emit(self, event: Event) -> None:
        """Send an event to the reader. Call it on the event loop."""
        self._deliver(self.stopwatch.saw(event))

    def voice(self, voices: tuple[str, ...]) -> str | None:
        """Which of the engine's voices speaks. None for an answer in text alone."""
        return choose_voice(self.settings.voice, voices) if self.settings.speak else None

    def reader(self, voices: tuple[str, ...]) -> str:
        """Which voice says a given text."""
        if not (voice := choose_voice(self.settings.voice, voices)):
            raise InputError("This model answers in text alone, so it cannot say a text.")
        return voice


@dataclass(frozen=True)
class Reply:
    """What an engine reports once it has emitted the whole answer."""

    given: Conversation  # what the model was shown, after anything was dropped to fit
    prompt_tokens: int
    reply_tokens: int
    finish: Literal["stop", "length"]
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # as in Done


Respond = Callable[[Request], Awaitable[Reply]]


class AdmissionQueue:
    """So many requests run at once, so many more wait in order, and the rest are refused."""

    def __init__(self, running: int, waiting: int) -> None:
        # Held only around the work that needs a KV cache, so that listening keeps nobody out.
        self.place = asyncio.Semaphore(running)
        self.admitted = 0
        self._running = running
        self._capacity = running + waiting

    @property
    def has_free_place(self) -> bool:
        return self.admitted < self._running

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self.admitted >= self._capacity:
            raise BusyError("Too many people are waiting for an answer. Try again in a moment.")
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1


class Admission:
    """An engine's `answer` and `prepare`, given the part that is the engine's own."""

    def __init__(self, profile: CommonProfile, answers_at_once: int) -> None:
        self.queue = AdmissionQueue(answers_at_once, profile.limits.waiting_answers)
        self._profile = profile

    def answer(
        self,
        conversation: Conversation,
        settings: Settings,
        respond: Respond,
        *,
        transcribe: Respond | None = None,
        say: Respond | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The events that `respond` emits, and then Done. Closing this cancels `respond`.

        `transcribe`, which also translates, and `say` take its place for those tasks.
        """
        tasks = {"answer": respond, "transcribe": transcribe, "translate": transcribe, "say": say}

        async def run(deliver: Emit) -> None:
            if not (work := tasks[settings.task]):
                raise InputError(f"{self._profile.title} cannot be asked to {settings.task}.")
            check_request(conversation, settings, self._profile)
            request = Request(self._profile, conversation, settings, deliver)
            for media in conversation.turns[-1].media:
                if isinstance(media, Document) and media.scans and not self._profile.sees:
                    request.emit(Notice(f"{media.name}: the model cannot see its scanned pages."))
            with self.queue.admit():
                reply = await work(request)
            deliver(Done(timings=request.stopwatch.timings(), **vars(reply)))

        return relay(run)

    async def prepare(
        self,
        conversation: Conversation,
        settings: Settings | None,
        work: Callable[[Request], Awaitable[object]],
    ) -> None:
        """A head start is not worth making anyone wait, so a busy engine skips it."""
        if conversation.turns and self.queue.has_free_place:
            with self.queue.admit():
                await work(Request(self._profile, conversation, settings))


def check_size(text: str, files: int, limits: Limits) -> None:
    """Front ends call this before they decode anything, so that a refusal is quick."""
    if files > limits.files_per_turn:
        raise InputError(f"{files} files in one message: the limit is {limits.files_per_turn}.")
    if len(text) > limits.characters_per_turn:
        raise InputError(
            f"The message has {len(text):,} characters: "
            f"the limit is {limits.characters_per_turn:,}."
        )


def check_request(conversation: Conversation, settings: Settings, profile: CommonProfile) -> None:
    turn = conversation.turns[-1] if conversation.turns else Turn.question("")
    if turn.role != "user":
        raise InputError("The conversation must end with the user's turn.")
    if not turn.media and not turn.text.strip():
        raise InputError("The message is empty: type a question, or attach a file.")
    check_size(turn.text, len(turn.media), profile.limits)
    _check_task(turn, settings)
    for media in turn.media:
        check_kind(media, profile)
        if isinstance(media, Clip) and not (profile.sees or settings.hear_videos):
            raise InputError(
                f"{media.name}: the model cannot see, and listening to videos is turned off."
            )
    if settings.max_tokens is not None and settings.max_tokens < 1:
        raise InputError(f"The length must be at least 1 token, not {settings.max_tokens}.")
    if settings.temperature is not None and not (
        math.isfinite(settings.temperature) and 0 <= settings.temperature <= 2
    ):
        raise InputError(f"The temperature must be from 0 to 2, not {settings.temperature}.")
    if settings.top_p is not None and not 0 <= settings.top_p <= 1:
        raise InputError(f"top_p must be from 0 to 1, not {settings.top_p}.")


def _check_task(turn: Turn, settings: Settings) -> None:
    if settings.task == "say" and turn.media:
        raise InputError("Only text can be said: leave out the files.")
    if settings.task in ("transcribe", "translate"):
        match turn.parts:
            case [Sound()]:
                pass
            case [Clip(soundtrack=Sound())] if settings.hear_videos:
                pass
            case [Clip() | Picture() | Document() as media]:
                raise InputError(f"{media.name}: it has no sound to {settings.task}.")
            case _:
                raise InputError(f"Give one recording to {settings.task}, and nothing else.")


def check_kind(media: Media, profile: CommonProfile) -> None:
    """A model that cannot see still hears a video's soundtrack, and reads a PDF's text."""
    match media:
        case Picture() if not profile.sees:
            kind = "a picture"
        case Clip(soundtrack=None) if not profile.sees:
            kind = "a video with no sound"
        case Document(text="") if not profile.sees:
            kind = "a scan"
        case _:
            return
    raise InputError(
        f"{media.name}: this is {kind}, and {profile.title} takes only sound and text."
    )


def choose_voice(asked: str | None, voices: tuple[str, ...]) -> str | None:
    """None where the engine answers in text alone."""
    if not voices:
        return None
    if asked is None:
        return voices[0]
    for voice in voices:
        if voice.casefold() == asked.strip().casefold():
            return voice
    raise InputError(f"There is no voice {asked!r}: choose from {', '.join(voices)}.")


def as_heard(conversation: Conversation, settings: Settings) -> Conversation:
    """The conversation without its videos' soundtracks, if the settings leave those out."""
    if settings.hear_videos:
        return conversation

    def muted(part: Part) -> Part:
        return replace(part, soundtrack=None) if isinstance(part, Clip) else part

    return Conversation(
        tuple(replace(turn, parts=tuple(map(muted, turn.parts))) for turn in conversation.turns)
    )


def as_shown(conversation: Conversation, profile: CommonProfile) -> Conversation:
    """A long picture becomes its tiles, and a document's scanned pages follow it as pictures."""

    def shown(part: Part) -> Iterator[Part]:
        if not isinstance(part, Picture | Document):
            yield part
            return
        if isinstance(part, Document) and part.text:
            yield part
        if profile.sees or isinstance(part, Picture):
            yield from stills(part)

    return Conversation(
        tuple(
            replace(turn, parts=tuple(each for part in turn.parts for each in shown(part)))
            for turn in conversation.turns
        )
    )
