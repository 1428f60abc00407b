"""The Engine protocol for Qwen2.5-Omni: conversations in, the pipeline's events out."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import numpy as np

from omni_demo.conversation import Conversation, Event, Notice, Settings, Turn
from omni_demo.engines.admission import Admission, Reply, Request
from omni_demo.engines.download import fetch
from omni_demo.engines.omni.context_budget import Room
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import FILES, Checkpoint
from omni_demo.engines.omni.qwen2_5.memory import omni_parts
from omni_demo.engines.omni.qwen2_5.prompt import Prompter
from omni_demo.engines.omni.transcript_fallback import StandIns
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.relay import in_thread
from omni_demo.engines.speech.language import Language
from omni_demo.hosts.memory import check_machine, fitted_plan
from omni_demo.media import SAMPLE_RATE, Clip, Sound
from omni_demo.profiles.schema import OmniProfile


class OmniEngine:
    def __init__(self, profile: OmniProfile, progress: Progress) -> None:
        gpu = check_machine(profile)
        from omni_demo.engines.omni.pipeline import Pipeline  # needs vLLM

        self._profile = profile
        checkpoint = Checkpoint(fetch(profile.model, FILES, progress))
        self.plan = fitted_plan(profile, omni_parts(checkpoint.config, profile), gpu)
        self._prompter = Prompter(checkpoint.processor, profile)
        self.abilities = Abilities(
            title=profile.title,
            skills=profile.skills,
            voices=() if profile.text_only else tuple(checkpoint.speakers),
            context_tokens=profile.context_tokens,
            plan=self.plan,
        )
        self._stand_ins = StandIns(profile.transcriber)
        self.admission = Admission(profile, self.plan.answers_at_once)
        self.pipeline = Pipeline(checkpoint, profile, self.plan, self._prompter, progress)
        progress("Warming up", None)
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
            if error := thread.submit(asyncio.run, self._warm_up()).exception():
                self.close()
                raise error

    @property
    def failure(self) -> BaseException | None:
        return self.pipeline.failure

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """Leave the prompt so far in the prefix caches of both the thinker and the talker."""
        await self.admission.prepare(conversation, settings, partial(self._respond, rehearsal=True))

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self.admission.answer(conversation, settings, self._respond)

    def close(self) -> None:
        self._stand_ins.close()
        self.pipeline.close()

    async def _respond(self, request: Request, rehearsal: bool = False) -> Reply:
        voice, emit = request.voice(self.abilities.voices), request.emit
        settings = replace(request.settings, speak=voice is not None)
        room = Room(self._profile, self._prompter, settings)
        async with self.admission.queue.place:
            with request.stopwatch.stage("lay out"):
                async for news in self._stand_ins.applied(request.conversation, room.holds):
                    if isinstance(news, Conversation):
                        given, notices, max_tokens = await in_thread(room.share(news), emit)
                    else:
                        emit(news)
                prompt = await asyncio.to_thread(self._prompter.build, given, settings.persona)
            for notice in notices:
                emit(notice)
            job = Job(
                prompt=prompt,
                max_tokens=1 if rehearsal else max_tokens,
                temperature=request.temperature,
                voice=voice,
                trace=settings.trace,
                rehearsal=rehearsal,
                stopwatch=request.stopwatch,
            )
            async with aclosing(self._run(job)) as events:
                async for event in events:
                    emit(event)
        if job.finish == "length" and max_tokens < request.max_tokens:
            emit(Notice(f"The context had room for only {max_tokens} tokens of answer."))
        if voice is not None and await asyncio.to_thread(self._is_foreign, job.tokens):
            emit(Notice(f"{voice} was not trained to speak this language, and may garble it."))
        return Reply(given, len(prompt), len(job.tokens), job.finish or "stop")

    def _is_foreign(self, tokens: list[int]) -> bool:
        text, spoken = self._prompter.tokenizer.decode(tokens), self._profile.spoken_languages
        return bool(spoken) and all(Language(code, "", "").is_foreign(text) for code in spoken)

    async def _run(self, job: Job) -> AsyncGenerator[Event, None]:
        outbox: asyncio.Queue[Event | Exception | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        job.deliver = lambda item: loop.call_soon_threadsafe(outbox.put_nowait, item)
        self.pipeline.submit(job)
        try:
            while (item := await outbox.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.pipeline.release(job)

    async def _warm_up(self) -> None:
        """Run both encoders and all three stages once, so that the first user does not."""
        frame = np.zeros((224, 224, 3), np.uint8)
        sound = Sound("", np.zeros(SAMPLE_RATE, np.float32))
        clip = Clip("", (frame, frame), (0, 0.5), 1, width=224, height=224, soundtrack=sound)
        question = Conversation((Turn.question("Say hello.", [clip]),))
        async for _ in self.answer(question, Settings(max_tokens=2)):
            pass
