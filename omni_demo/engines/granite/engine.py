"""The Engine protocol for Granite Speech: the pipeline writes while Piper reads its text aloud."""

import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from omni_demo.conversation import Conversation, Event, Settings
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.granite.checkpoint import Checkpoint
from omni_demo.engines.granite.decoder import Decoder, Generation
from omni_demo.engines.granite.memory import granite_parts
from omni_demo.engines.granite.pipeline import Pipeline
from omni_demo.engines.granite.prompt import Prompter
from omni_demo.engines.granite.transcriber import GraniteTranscriber, PassageCache
from omni_demo.engines.granite.wording import TRANSCRIBE
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import Emit, in_thread
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.language import identifier
from omni_demo.engines.speech.narrator import narrated
from omni_demo.engines.speech.saying import say
from omni_demo.engines.speech.voices import load_voices
from omni_demo.errors import EngineError
from omni_demo.hosts.loop import could_not_start
from omni_demo.hosts.machine import check_machine
from omni_demo.hosts.memory import fitted_plan
from omni_demo.media import SAMPLE_RATE
from omni_demo.profiles.schema import GraniteProfile

T = TypeVar("T")


class GraniteEngine:
    def __init__(self, profile: GraniteProfile, progress: Progress) -> None:
        profile, gpu = check_machine(profile)
        from omni_demo.engines.granite import vllm_model  # the one import that needs vLLM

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
        self.admission = Admission(profile, self.plan.answers_at_once)
        progress(f"Loading {profile.model}", None)
        self.decoder = Decoder(
            lambda: vllm_model.load_decoder(checkpoint, profile, self.plan), checkpoint.folder
        )
        # Twice the places, since a cancelled answer's thread may outlast it by a moment.
        self._threads = ThreadPoolExecutor(2 * self.plan.answers_at_once, "granite")
        self._speaker = Worker()
        progress("Warming up", None)
        try:
            self._warm_up()
            if not vllm_model.is_adapted(self.decoder.host):
                raise EngineError(
                    f"{profile.model}: its adapter's weights match none of the model's layers."
                )
        except BaseException:
            self.close()
            if self.failure:
                raise could_not_start(self.failure) from self.failure
            raise

    @property
    def failure(self) -> BaseException | None:
        return self.decoder.loop.failure

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Transcribe what is attached so far."""
        await self.admission.prepare(conversation, settings, self._listen)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(
            conversation, settings, self._respond, transcribe=self._transcribe, say=self._say
        )

    def close(self) -> None:
        self.decoder.loop.close()
        self._speaker.close()
        self._threads.shutdown(wait=False)

    async def _listen(self, request: Request) -> None:
        async with self.admission.queue.place:
            await self._run(Pipeline.listen, request, request.emit)

    async def _respond(self, request: Request) -> Reply:
        name = request.voice(self.abilities.voices)
        voice = self.voices[name] if name else None
        narration = narrated(request.emit, voice, request.stopwatch, self._speaker)
        async with self.admission.queue.place, narration as emit:
            return await self._run(Pipeline.answer, request, emit)

    async def _transcribe(self, request: Request) -> Reply:
        async with self.admission.queue.place:
            return await self._run(Pipeline.transcribe, request, request.emit)

    async def _say(self, request: Request) -> Reply:
        voice = self.voices[request.reader(self.abilities.voices)]
        return await self._speaker.run(say(request, voice), request.emit)

    async def _run(
        self,
        steps_of: Callable[[Pipeline], Generator[Event | None, None, T]],
        request: Request,
        emit: Emit,
    ) -> T:
        """Run a pipeline on a thread. However this ends, the host lets go of its requests."""
        cancelled = threading.Event()
        transcriber = GraniteTranscriber(self.decoder, self.prompter, self._passages, cancelled)
        self.decoder.loop.check_running()
        try:
            steps = steps_of(Pipeline(self._profile, request, transcriber))
            return await in_thread(steps, emit, self._threads)
        finally:
            cancelled.set()

    def _warm_up(self) -> None:
        """Run both passes once, so that the first user does not. This loads the adapter."""
        identifier()
        listening = self.prompter.listening(np.zeros(SAMPLE_RATE, np.float32), TRANSCRIBE)
        for prompt in (listening, self.prompter.writing([("user", "Say hello.")])):
            list(self.decoder.submit(Generation(prompt, 2, threading.Event())))
