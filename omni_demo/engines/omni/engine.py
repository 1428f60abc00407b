"""The Engine protocol for the Omni models: conversations in, the pipeline's events out."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from omni_demo.conversation import Conversation, Event, Notice, Settings, Text, Turn
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.omni.context_budget import ContextBudget
from omni_demo.engines.omni.families import CODE, open_checkpoint
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.loading import Loaded
from omni_demo.engines.omni.scheduling import Scheduler
from omni_demo.engines.omni.transcript_fallback import hearable
from omni_demo.engines.protocol import Abilities, Progress, no_progress
from omni_demo.engines.relay import Emit, in_thread
from omni_demo.engines.speech.language import Language
from omni_demo.engines.speech.segments import within
from omni_demo.engines.speech.transcription import WhisperOnDemand
from omni_demo.errors import EngineError, InputError, TooLongError
from omni_demo.hosts.loop import could_not_start
from omni_demo.hosts.machine import check_machine, vllm_obstacle
from omni_demo.hosts.memory import cannot_run, fitted_plan
from omni_demo.hosts.protocol import Prompt
from omni_demo.hosts.torch.device import device_for
from omni_demo.media import SAMPLE_RATE, Clip, Sound
from omni_demo.profiles.schema import OmniProfile

READ_ALOUD = "Repeat this text word for word, and say nothing else:\n\n"
PASSAGE_CHARACTERS = 500  # of a given text, said in one go: about as long as a usual answer

log = logging.getLogger(__name__)


class OmniEngine:
    """Constructing it loads, and makes no thread, cache, stream or graph: `start` does, or else the
    first answer. So the torch host can be loaded in one process and used in a fork of it.
    """

    def __init__(self, profile: OmniProfile, progress: Progress) -> None:
        profile, gpu = check_machine(profile)
        self._profile = profile
        device = device_for(profile) if profile.host == "torch" else None
        checkpoint = open_checkpoint(profile, progress)
        code = CODE[family := checkpoint.sources.family]
        if profile.host not in code.hosts:
            why = vllm_obstacle(profile, gpu) or "the torch host was asked for"
            raise cannot_run(profile, f"{family.name} runs only on vLLM, and {why}")
        for line in checkpoint.sources.account():
            log.warning("%s", line)
        self.plan = fitted_plan(profile, code.memory(checkpoint.config, profile), gpu)
        checkpoint.download()
        self._prompter = code.prompter(checkpoint.processor, profile)
        self.abilities = Abilities(
            title=profile.title,
            skills=profile.skills,
            voices=tuple(checkpoint.speakers),
            context_tokens=profile.context_tokens,
            plan=self.plan,
        )
        self._whisper = WhisperOnDemand(profile.transcriber)
        self.admission = Admission(profile, self.plan.answers_at_once)
        self._loaded: Loaded | None = Loaded(checkpoint, profile, self.plan, device, progress)
        self._scheduler: Scheduler | None = None
        self._starting = threading.Lock()

    def start(self, progress: Progress = no_progress) -> None:
        """Blocks until the first user's answer will be as quick as any."""
        self._started(progress)
        progress("Warming up", None)
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
            if error := thread.submit(asyncio.run, self._warm_up()).exception():
                self.close()
                if isinstance(error, InputError):  # the profile leaves no room for a question
                    raise error
                raise could_not_start(self.failure or error)

    @property
    def failure(self) -> BaseException | None:
        return self._scheduler.failure if self._scheduler else None

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Leave the prompt so far in the prefix caches of both the thinker and the talker."""
        prefill = partial(self._respond, prefill_only=True)
        await self.admission.prepare(conversation, settings, prefill)

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(
            conversation,
            settings,
            self._respond,
            transcribe=self._whisper.transcribe,
            say=self._say,
        )

    def close(self) -> None:
        with self._starting:
            self._loaded = None
        if self._scheduler:
            self._scheduler.close()
        self._whisper.worker.close()

    async def _respond(self, request: Request, prefill_only: bool = False) -> Reply:
        voice, emit = request.voice(self.abilities.voices), request.emit
        settings = replace(request.settings, speak=voice is not None)
        budget = ContextBudget(self._profile, self._prompter, settings)
        conversation = await hearable(request, budget.holds, self._whisper)  # slow: before a place
        async with self.admission.queue.place:
            with request.stopwatch.stage("lay out"):
                given, notices, max_tokens = await in_thread(budget.share(conversation), emit)
                prompt = await asyncio.to_thread(self._prompter.build, given, settings.persona)
            for notice in notices:
                emit(notice)
            job = Job(
                prompt=prompt,
                max_tokens=1 if prefill_only else max_tokens,
                temperature=request.temperature,
                top_p=request.top_p,
                seed=request.seed,
                voice=voice,
                trace=settings.trace,
                prefill_only=prefill_only,
                stopwatch=request.stopwatch,
            )
            await self._run(job, emit)
        if job.finish == "length" and max_tokens < request.max_tokens:
            emit(Notice(f"The context had room for only {max_tokens} tokens of answer."))
        if voice is not None:
            await self._tell_if_foreign(self._prompter.tokenizer.decode(job.tokens), voice, emit)
        sizes = self._prompter.items.sizes(given.turns[-1].media)
        return Reply(given, len(prompt), len(job.tokens), job.finish or "stop", sizes)

    async def _say(self, request: Request) -> Reply:
        """The talker needs the thinker's rows, so the text becomes the reply to READ_ALOUD."""
        voice, emit = request.reader(self.abilities.voices), request.emit
        text = request.conversation.turns[-1].text
        emit(Text(text))
        await self._tell_if_foreign(text, voice, emit)
        prompt_tokens = reply_tokens = 0
        async with self.admission.queue.place:
            for passage in filter(None, within(text, PASSAGE_CHARACTERS)):
                prompt, script = await asyncio.to_thread(self._lay_out_script, passage)
                job = Job(
                    prompt=prompt,
                    script=script,
                    max_tokens=len(script),
                    temperature=0,
                    seed=request.seed,
                    voice=voice,
                    trace=request.settings.trace,
                    stopwatch=request.stopwatch,
                )
                await self._run(job, emit)
                prompt_tokens += len(prompt)
                reply_tokens += len(script)
        return Reply(request.conversation, prompt_tokens, reply_tokens, "stop")

    def _lay_out_script(self, text: str) -> tuple[Prompt, tuple[int, ...]]:
        script = tuple(self._prompter.tokenizer.encode(text, add_special_tokens=False).ids)
        asked = Conversation((Turn.question(READ_ALOUD + text),))
        budget = ContextBudget(self._profile, self._prompter, Settings())
        if budget.reply_room(asked) < len(script):
            raise TooLongError("The model's context is too small to say this. Send shorter texts.")
        return self._prompter.build(asked, persona=""), script

    async def _run(self, job: Job, emit: Emit) -> None:
        """The one part of an answer that needs the device."""
        scheduler = self._scheduler or await asyncio.to_thread(self._started, no_progress)
        await scheduler.run(job, emit)

    async def _tell_if_foreign(self, text: str, voice: str, emit: Emit) -> None:
        spoken = [Language(code, "", "") for code in self._profile.spoken_languages]
        is_foreign = await asyncio.to_thread(lambda: all(one.is_foreign(text) for one in spoken))
        if spoken and is_foreign:
            emit(Notice(f"{voice} was not trained to speak this language, and may garble it."))

    def _started(self, progress: Progress) -> Scheduler:
        with self._starting:
            if not self._scheduler:
                if not self._loaded:
                    raise EngineError("The model has been closed.")
                scheduler = Scheduler(partial(self._loaded.start, self._prompter, progress))
                self.pipeline, self._scheduler, self._loaded = scheduler.pipeline, scheduler, None
            return self._scheduler

    async def _warm_up(self) -> None:
        """Run both encoders and all three stages once, so that the first user does not."""
        frame = np.zeros((224, 224, 3), np.uint8)
        sound = Sound("", np.zeros(SAMPLE_RATE, np.float32))
        clip = Clip("", (frame, frame), (0, 0.5), 1, width=224, height=224, soundtrack=sound)
        question = Conversation((Turn.question("Say hello.", [clip]),))
        async for _ in self.answer(question, Settings(max_tokens=2)):
            pass
