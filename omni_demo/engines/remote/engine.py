"""The Engine protocol over HTTP: send the conversation, and pass the stream on as events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

from omni_demo.conversation import Conversation, Event, Notice, Part, Settings
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.fitting import fit
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import Emit, in_thread
from omni_demo.engines.remote.client import BROKEN, Client, Connection
from omni_demo.engines.remote.request import data_url, request_body
from omni_demo.engines.remote.response import Chunk, Model, Usage
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.narrator import narrated
from omni_demo.engines.speech.vad import with_emptiness_told
from omni_demo.engines.speech.voices import load_voices
from omni_demo.errors import EngineError, OmniError, TooLongError
from omni_demo.media import Clip
from omni_demo.profiles.schema import RemoteProfile

ASSUMED_CONTEXT_TOKENS = 32_768  # only shown, where the server does not say
# Only the server can count tokens. These set no limit: they say how much each try leaves out.
CHARACTERS_PER_FILE = 2000
SHARE_KEPT = 0.6


class RemoteEngine:
    failure: BaseException | None = None  # a server that is down may come back

    def __init__(self, profile: RemoteProfile, progress: Progress) -> None:
        self._profile = profile
        self._client = Client(profile)
        self.admission = Admission(profile, profile.answers_at_once)
        voices = None if profile.text_only else profile.voices
        self._piper = load_voices(voices, progress) if voices else {}
        self._meet(Model(id=""))
        progress("Asking the model's server", None)
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
            try:
                thread.submit(asyncio.run, self._greet()).result()
            except OmniError as error:
                progress(f"{error} Each question will try the server again.", None)
        self._worker = Worker()

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Pack the media. Nothing leaves this machine before the question is sent."""
        for turn in conversation.turns:
            for media in turn.media:
                await asyncio.to_thread(data_url, media)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(conversation, settings, self._respond)

    def close(self) -> None:
        self._worker.close()

    def _meet(self, model: Model) -> None:
        """Take on what the server says of itself."""
        self._model = model
        voices = () if self._profile.text_only else (*model.voices, *self._piper)
        self.abilities = Abilities(
            title=self._profile.title,
            skills=self._profile.skills,
            voices=tuple(dict.fromkeys(voices)),
            context_tokens=model.max_model_len or ASSUMED_CONTEXT_TOKENS,
        )

    async def _greet(self) -> None:
        async with self._client.connect() as connection:
            self._meet(await connection.model())

    async def _respond(self, request: Request) -> Reply:
        async with self.admission.queue.place, self._client.connect() as connection:
            # Asked each time: it may have restarted, and a refusal now spares a long upload.
            self._meet(await connection.model())
            voice = request.voice(self.abilities.voices)
            settings = replace(request.settings, voice=voice)
            piper = self._piper[voice] if voice and voice not in self._model.voices else None
            async with narrated(request.emit, piper, request.stopwatch, self._worker) as emit:
                with request.stopwatch.stage("server"):
                    given, finish, usage = await self._ask(
                        connection, request.conversation, settings, emit
                    )
        return Reply(given, usage.prompt_tokens, usage.completion_tokens, finish)

    async def _ask(
        self, connection: Connection, conversation: Conversation, settings: Settings, emit: Emit
    ) -> tuple[Conversation, Literal["stop", "length"], Usage]:
        """Where the server finds the conversation too long, try again with less of its past."""
        model = self._model
        conversation, unusable = within_skills(conversation, self._profile)
        if not model.is_ours:  # ours does this itself
            conversation, empty = await asyncio.to_thread(with_emptiness_told, conversation)
            unusable += empty
        # Our server samples a clip again, and would repeat what the front has said of it.
        said = [Notice(text) for text in conversation.turns[-1].notices]
        async for given, left_out in ever_shorter(conversation):
            body = await asyncio.to_thread(request_body, given, settings, self._profile, model)
            try:
                async with connection.stream(body) as chunks:
                    for notice in (*unusable, *left_out):
                        emit(notice)
                    return given, *await _pass_on(chunks, emit, said)
            except TooLongError as error:
                refusal = error
        raise refusal


async def _pass_on(
    chunks: AsyncIterator[Chunk], emit: Emit, said: list[Notice]
) -> tuple[Literal["stop", "length"], Usage]:
    reason, usage = None, Usage()
    async for chunk in chunks:
        usage = chunk.usage or usage
        if chunk.progress:
            emit(chunk.progress)
        for choice in chunk.choices:
            reason = choice.finish_reason or reason
            for event in choice.delta.events():
                if event not in said:
                    emit(event)
    if reason is None:
        raise EngineError(BROKEN)
    if reason not in ("stop", "length"):
        raise EngineError(f"The model's server ended the answer early ({reason[:40]!r}).")
    return "length" if reason == "length" else "stop", usage


def within_skills(
    conversation: Conversation, profile: RemoteProfile
) -> tuple[Conversation, list[Notice]]:
    """A video loses its sound for a model that cannot hear, and its frames for a blind one."""
    hears = bool(profile.skills & {"speech", "sounds"})

    def usable(part: Part) -> Part:
        if not isinstance(part, Clip) or not part.soundtrack or (hears and profile.sees):
            return part
        return replace(part, soundtrack=None) if profile.sees else part.soundtrack

    lost = "sound" if profile.sees else "pictures"
    notices = [
        Notice(f"{media.name}: its {lost} cannot be used by this model.")
        for media in conversation.turns[-1].media
        if usable(media) is not media
    ]
    turns = (replace(turn, parts=tuple(map(usable, turn.parts))) for turn in conversation.turns)
    return Conversation(tuple(turns)), notices


async def ever_shorter(
    conversation: Conversation,
) -> AsyncIterator[tuple[Conversation, list[Notice]]]:
    """The conversation, then with less and less of its past, down to its latest turn."""
    latest = _size(Conversation(conversation.turns[-1:]))
    shorter = conversation
    yield shorter, []
    while past := _size(shorter) - latest:
        steps = fit(conversation, _size, latest + int(past * SHARE_KEPT))
        shorter, notices = await in_thread(steps, lambda event: None)
        yield shorter, notices


def _size(conversation: Conversation) -> int:
    return sum(
        len(turn.text) + len(turn.media) * CHARACTERS_PER_FILE for turn in conversation.turns
    )
