"""The cascade behind the Engine protocol: admit a request, and hand it to the worker's thread."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import Places, check_request, choose_voice
from omni_demo.engines.cascade.pipeline import Pipeline
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import Emit, relay
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import EngineError
from omni_demo.profiles.schema import CascadeProfile


class CascadeEngine:
    failure: BaseException | None = None  # a GPU is all that a failed answer can spoil for others

    def __init__(self, profile: CascadeProfile, progress: Progress) -> None:
        self._loaded: Pipeline | None = Pipeline(profile, progress)
        self._device = self.pipeline.device
        self._limits = profile.limits
        self._places = Places(profile.answers_at_once, profile.limits.waiting_answers)
        self._head_starts = asyncio.Lock()  # one at a time, which bounds their memory
        self._worker = Worker()
        self.abilities = Abilities(
            # A user's profile may name the CPU in its title already.
            title=f"{profile.title.replace(', on the CPU', '')}, on the {self._device.name}",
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
        settings = settings or Settings()
        if not any(turn.media for turn in conversation.turns):
            return
        async with self._head_starts:
            steps = self.pipeline.prepare(conversation, settings)
            await self._worker.run(steps, lambda event: None, background=True)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return relay(partial(self._answer, conversation, settings))

    async def _answer(self, conversation: Conversation, settings: Settings, emit: Emit) -> None:
        stopwatch = Stopwatch()
        check_request(conversation, settings, self._limits)
        name = choose_voice(settings.voice, self.abilities.voices)
        voice = self.pipeline.voices[name] if name and settings.speak else None
        steps = self.pipeline.answer(conversation, settings, voice, stopwatch)
        try:
            async with self._places.take():
                await self._worker.run(steps, emit)
        except RuntimeError as error:
            if self._device.is_lost():
                self.failure = error
            raise

    def close(self) -> None:
        self._worker.close()
        self._loaded = None
