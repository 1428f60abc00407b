"""The Engine protocol for Granite Speech: the pipeline writes while Piper reads its text aloud."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import Places, check_kind, check_request, choose_voice
from omni_demo.engines.granite.checkpoint import Checkpoint
from omni_demo.engines.granite.decoder import Decoder, Request
from omni_demo.engines.granite.memory import granite_parts
from omni_demo.engines.granite.passages import PassageCache
from omni_demo.engines.granite.pipeline import Pipeline
from omni_demo.engines.granite.prompt import Prompter
from omni_demo.engines.granite.transcriber import Ears
from omni_demo.engines.granite.wording import TRANSCRIBE
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import Emit, relay
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.language import identifier
from omni_demo.engines.speech.narrator import narrated
from omni_demo.engines.speech.voices import load_voices
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import EngineError, InputError
from omni_demo.hosts.memory import check_machine, fitted_plan
from omni_demo.media import SAMPLE_RATE, Clip
from omni_demo.profiles.schema import GraniteProfile

T = TypeVar("T")


class GraniteEngine:
    def __init__(self, profile: GraniteProfile, progress: Progress) -> None:
        gpu = check_machine(profile)
        from omni_demo.engines.granite.vllm_model import GraniteHost  # needs vLLM

        self._profile = profile
        checkpoint = Checkpoint(profile.model, progress)
        parts = granite_parts(checkpoint.config, checkpoint.adapter_rank, profile)
        self.plan = fitted_plan(profile, parts, gpu)
        self.voices = {} if profile.text_only else load_voices(profile.voices, progress)
        self.abilities = Abilities(
            title=profile.title,
            skills=profile.skills,
            voices=tuple(self.voices),
            context_tokens=profile.context_tokens,
            plan=self.plan,
        )
        self.prompter = Prompter(checkpoint.processor)
        self._passages = PassageCache()
        self._places = Places(self.plan.answers_at_once, profile.limits.waiting_answers)
        progress(f"Loading {profile.model}", None)
        self.decoder = Decoder(lambda: GraniteHost(checkpoint, profile, self.plan))
        # Twice the places, since a cancelled answer's thread may outlast it by a moment.
        self._threads = ThreadPoolExecutor(2 * self.plan.answers_at_once, "granite")
        self._speaker = Worker()
        progress("Warming up", None)
        try:
            self._warm_up()
        except BaseException:
            self.close()
            raise

    @property
    def failure(self) -> BaseException | None:
        return self.decoder.failure

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Transcribe what is attached so far."""
        # A head start is not worth making anyone wait.
        if conversation.turns and self._places.taken < self.plan.answers_at_once:
            async with self._places.take():
                steps = partial(Pipeline.listen, conversation=conversation)
                await self._run(steps, settings or Settings(), lambda event: None)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return relay(partial(self._answer, conversation, settings))

    def close(self) -> None:
        self.decoder.close()
        self._speaker.close()
        self._threads.shutdown(wait=False)

    async def _answer(self, conversation: Conversation, settings: Settings, deliver: Emit) -> None:
        stopwatch = Stopwatch()
        check_request(conversation, settings, self._profile.limits)
        for media in conversation.turns[-1].media:
            check_kind(media, self._profile)
            if isinstance(media, Clip) and not settings.hear_videos:
                raise InputError(
                    f"{media.name}: the model cannot see, and listening to videos is turned off."
                )
        name = choose_voice(settings.voice, self.abilities.voices)
        voice = self.voices[name] if name and settings.speak else None
        async with self._places.take(), narrated(deliver, voice, stopwatch, self._speaker) as emit:
            steps = partial(Pipeline.answer, conversation=conversation, stopwatch=stopwatch)
            done = await self._run(steps, settings, emit)
        deliver(replace(done, timings=stopwatch.timings()))

    async def _run(
        self,
        steps_of: Callable[[Pipeline], Generator[Event | None, None, T]],
        settings: Settings,
        emit: Emit,
    ) -> T:
        """Run a pipeline on a thread. However this ends, vLLM lets go of its requests."""
        loop, cancelled = asyncio.get_running_loop(), threading.Event()
        ears = Ears(self.decoder, self.prompter, self._passages, cancelled)
        steps = steps_of(Pipeline(self._profile, settings, ears))

        def run() -> T:
            while not cancelled.is_set():
                try:
                    if event := next(steps):
                        loop.call_soon_threadsafe(emit, event)
                except StopIteration as end:
                    return end.value
            raise InterruptedError

        self.decoder.check_running()
        try:
            return await loop.run_in_executor(self._threads, run)
        finally:
            cancelled.set()

    def _warm_up(self) -> None:
        """Run both passes once, so that the first user does not. This loads the adapter."""
        identifier()
        listening = self.prompter.listening(np.zeros(SAMPLE_RATE, np.float32), TRANSCRIBE)
        for prompt in (listening, self.prompter.writing([("user", "Say hello.")])):
            list(self.decoder.submit(Request(prompt, 2, threading.Event())))
        if not self.decoder.host.is_adapted:
            raise EngineError(
                f"{self._profile.model}: its adapter's weights match none of the model's layers."
            )
