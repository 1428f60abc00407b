"""The cascade behind the Engine protocol: admit a request, and hand its steps to the worker."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from functools import partial

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.cascade.pipeline import Pipeline
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.small_models.runtime import give_back_freed_memory
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.saying import say
from omni_demo.engines.speech.transcription import transcribe_with
from omni_demo.errors import EngineError
from omni_demo.profiles.schema import CascadeProfile


class CascadeEngine:
    failure: BaseException | None = None  # a GPU is all that a failed answer can spoil for others

    def __init__(self, profile: CascadeProfile, progress: Progress) -> None:
        give_back_freed_memory()
        self._loaded: Pipeline | None = Pipeline(profile, progress)
        self._device = self.pipeline.device
        self.admission = Admission(profile, profile.answers_at_once)
        # Long prompts leave a place free, or a short question would have to wait for their end.
        self._long_prompts = asyncio.Semaphore(max(1, profile.answers_at_once - 1))
        self._head_starts = asyncio.Lock()  # one at a time, which bounds their memory
        self._worker = Worker()
        self.abilities = Abilities(
            title=f"{profile.title}, on the {self._device.name}",
            skills=profile.skills,
            voices=tuple(self.pipeline.voices),
            context_tokens=self.pipeline.context_tokens,
        )

    @property
    def pipeline(self) -> Pipeline:
        if self._loaded is None:
            raise EngineError("The engine has stopped.")
        return self._loaded

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        if any(turn.media for turn in conversation.turns):
            await self.admission.prepare(conversation, settings, self._head_start)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(
            conversation, settings, self._respond, transcribe=self._transcribe, say=self._say
        )

    async def _head_start(self, request: Request) -> None:
        async with self._head_starts:
            steps = self.pipeline.prepare(request)
            await self._worker.run(steps, request.emit, head_start=True, files=_files(request))

    async def _respond(self, request: Request) -> Reply:
        name = request.voice(self.abilities.voices)
        voice = self.pipeline.voices[name] if name else None
        run = partial(self._worker.run, emit=request.emit, files=_files(request))
        try:
            with request.stopwatch.stage("listen"):
                task = await run(self.pipeline.listen(request))
            async with (
                self._long_prompts if task.is_long else nullcontext(),
                self.admission.queue.place,
            ):
                return await run(self.pipeline.answer(request, task, voice))
        except RuntimeError as error:
            if self._device.is_lost():
                self.failure = error
            raise

    async def _transcribe(self, request: Request) -> Reply:
        steps = transcribe_with(self.pipeline.transcriber, request)
        return await self._worker.run(steps, request.emit, files=_files(request))

    async def _say(self, request: Request) -> Reply:
        voice = self.pipeline.voices[request.reader(self.abilities.voices)]
        return await self._worker.run(say(request, voice), request.emit)

    def close(self) -> None:
        self._worker.close()
        self._loaded = None


def _files(request: Request) -> list[str]:
    return [media.name for media in request.conversation.turns[-1].media]
