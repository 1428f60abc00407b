"""The Engine protocol over HTTP: send the conversation, and pass the stream on as events."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from omni_demo.conversation import Conversation, Event, Notice, Part, Settings, Speech, Text, Turn
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.fitting import fit
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import Emit, in_thread
from omni_demo.engines.remote.client import SERVER_VOICE, Client, Connection
from omni_demo.engines.remote.request import message, request_body
from omni_demo.engines.remote.response import Chunk, Model, StreamReader
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.narrator import narrated
from omni_demo.engines.speech.saying import say
from omni_demo.engines.speech.transcription import WhisperOnDemand
from omni_demo.engines.speech.vad import with_emptiness_told
from omni_demo.engines.speech.voices import load_voices
from omni_demo.errors import InputError, OmniError, TooLongError
from omni_demo.media import Clip, Document, Media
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
        self._voices = load_voices(voices, progress) if voices else {}
        self._meet(Model(id=""))
        progress("Asking the model's server", None)
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
            try:
                thread.submit(asyncio.run, self._greet()).result()
            except OmniError as error:
                progress(f"{error} Each question will try the server again.", None)
        self._worker = Worker()
        self._whisper = WhisperOnDemand(profile.transcriber)

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        await self.admission.prepare(conversation, settings, self._pack)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(
            conversation,
            settings,
            self._respond,
            transcribe=self._whisper.transcribe,
            say=self._say,
        )

    def close(self) -> None:
        self._worker.close()
        self._whisper.worker.close()

    def _meet(self, model: Model) -> None:
        """Take on what the server says of itself."""
        self._model = model
        voices = () if self._profile.text_only else (*model.voices, *self._voices)
        self.abilities = Abilities(
            title=self._profile.title,
            skills=self._profile.skills,
            voices=tuple(dict.fromkeys(voices)),
            context_tokens=model.max_model_len or ASSUMED_CONTEXT_TOKENS,
        )

    async def _greet(self) -> None:
        async with self._client.connect() as connection:
            self._meet(await connection.model())

    async def _pack(self, request: Request) -> None:
        """Fills the cache of packed media. Nothing leaves this machine before the question does."""
        for turn in _within_skills(request.conversation, self._profile)[0].turns:
            await asyncio.to_thread(message, turn, self._model)

    async def _respond(self, request: Request) -> Reply:
        async with self.admission.queue.place, self._client.connect() as connection:
            # Asked each time: it may have restarted, and a refusal now spares a long upload.
            self._meet(model := await connection.model())
            voice = request.voice(self.abilities.voices)
            local_voice = self._voices[voice] if voice and voice not in model.voices else None
            server_speaks = request.settings.speak and not (local_voice or self._profile.text_only)
            async with narrated(request.emit, local_voice, request.stopwatch, self._worker) as emit:
                with request.stopwatch.stage("server"):
                    call = _Call(connection, model, request, voice, server_speaks, emit)
                    reply = await call.run(self._profile)
        if voice == SERVER_VOICE and request.stopwatch.timings().first_sound_s is None:
            request.emit(Notice("The model's server sent no speech for this answer."))
        return reply

    async def _say(self, request: Request) -> Reply:
        text = request.conversation.turns[-1].text
        async with self.admission.queue.place, self._client.connect() as connection:
            self._meet(model := await connection.model())
            voice = request.reader(self.abilities.voices)
            if model.is_ours and voice in model.voices:
                request.emit(Text(text))
                await connection.say(text, voice, request.emit)
                return Reply(request.conversation, 0, 0, "stop")
        if voice == SERVER_VOICE and self._voices:
            voice = next(iter(self._voices))
            request.emit(Notice(f"The server's voice only answers, so {voice} says the text."))
        if voice not in self._voices:
            raise InputError(
                "The model's server cannot say a given text. Give the profile `voices` of its own."
            )
        return await self._worker.run(say(request, self._voices[voice]), request.emit)


@dataclass(frozen=True)
class _Call:
    """One answer's requests: more than one if the conversation must be shortened."""

    connection: Connection
    model: Model
    request: Request
    voice: str | None
    server_speaks: bool
    emit: Emit

    async def run(self, profile: RemoteProfile) -> Reply:
        conversation, notices = _within_skills(self.request.conversation, profile)
        if not self.model.is_ours:  # ours does this itself
            conversation, empty = await asyncio.to_thread(with_emptiness_told, conversation)
            notices += empty
        given, left_out = conversation, list[Notice]()
        while True:
            try:
                return await self._stream(given, notices + left_out)
            except TooLongError:
                if not (spare := _size_to_spare(given)):
                    raise
            room = _size(given) - spare + int(spare * SHARE_KEPT)
            given, left_out = await in_thread(fit(conversation, _size, room), self.emit)

    async def _stream(self, given: Conversation, notices: list[Notice]) -> Reply:
        request, context_tokens = self.request, self.model.max_model_len
        body = await asyncio.to_thread(
            request_body, given, request, self.model, self.voice, self.server_speaks
        )
        # Our server samples a clip again, and would repeat what the front has said of it.
        reader = StreamReader(known_notices=given.turns[-1].notices)
        async with self.connection.stream(body) as chunks:
            chunk: Chunk | None = await anext(chunks, None)
            if chunk and chunk.usage and _size_to_spare(given):
                self._check_room(chunk.usage.prompt_tokens)
            for notice in notices:
                self.emit(notice)
            while chunk:
                for event in reader.read(chunk):
                    if self.server_speaks or not isinstance(event, Speech):
                        self.emit(event)
                chunk = await anext(chunks, None)
        finish = reader.finish(request.max_tokens, context_tokens)
        return Reply(given, reader.usage.prompt_tokens, reader.usage.completion_tokens, finish)

    def _check_room(self, prompt_tokens: int) -> None:
        """vLLM takes any prompt that fits, and cuts the answer to what is left.

        So history gives way to a full answer, up to half of the context.
        """
        context = self.model.max_model_len
        if context and context - prompt_tokens < min(self.request.max_tokens, context // 2):
            raise TooLongError("The prompt leaves no room for the answer.")


def _within_skills(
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


def _size(conversation: Conversation) -> int:
    return sum(len(turn.text) + sum(map(_size_of_file, turn.media)) for turn in conversation.turns)


def _size_of_file(media: Media) -> int:
    return len(media.text) if isinstance(media, Document) else CHARACTERS_PER_FILE


def _size_to_spare(conversation: Conversation) -> int:
    """Earlier turns may be left out, and the latest one's documents shortened."""
    *past, latest = conversation.turns
    documents = [media for media in latest.media if isinstance(media, Document)]
    return _size(Conversation((*past, Turn.question("", documents))))
