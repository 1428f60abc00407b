"""The cascade behind the Engine protocol: admit a request, and hand it to the worker's thread."""

import asyncio
from collections.abc import AsyncGenerator

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.cascade.pipeline import Pipeline
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.small_models.worker import Worker
from omni_demo.errors import EngineError
from omni_demo.profiles.schema import CascadeProfile


class CascadeEngine:
    failure: BaseException | None = None  # a GPU is all that a failed answer can spoil for others

    def __init__(self, profile: CascadeProfile, progress: Progress) -> None:
        self._loaded: Pipeline | None = Pipeline(profile, progress)
        self._device = self.pipeline.device
        self._profile = profile
        self.admission = Admission(profile, profile.answers_at_once)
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
        if not any(turn.media for turn in conversation.turns):
            return
        async with self._head_starts:
            steps = self.pipeline.prepare(Request(self._profile, conversation, settings))
            await self._worker.run(steps, lambda event: None, background=True)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(conversation, settings, self._respond)

    async def _respond(self, request: Request) -> Reply:
        name = request.voice(self.abilities.voices)
        steps = self.pipeline.answer(request, self.pipeline.voices[name] if name else None)
        try:
            async with self.admission.queue.place:
                return await self._worker.run(steps, request.emit)
        except RuntimeError as error:
            if self._device.is_lost():
                self.failure = error
            raise

    def close(self) -> None:
        self._worker.close()
        self._loaded = None
