"""The Engine protocol for Qwen2.5-Omni: conversations in, the pipeline's events out."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from omni_demo.conversation import Conversation, Done, Event, Notice, Settings, Turn
from omni_demo.engines.admission import Places, as_heard, check_request, choose_voice
from omni_demo.engines.download import fetch
from omni_demo.engines.omni.context_budget import Room
from omni_demo.engines.omni.job import Job
from omni_demo.engines.omni.qwen2_5.checkpoint import FILES, Checkpoint
from omni_demo.engines.omni.qwen2_5.memory import omni_parts
from omni_demo.engines.omni.qwen2_5.prompt import Prompter
from omni_demo.engines.omni.transcript_fallback import StandIns
from omni_demo.engines.protocol import Abilities, Progress
from omni_demo.engines.speech.language import Language
from omni_demo.engines.stopwatch import Stopwatch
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
        self._places = Places(self.plan.answers_at_once, profile.limits.waiting_answers)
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
        # A head start is not worth making anyone wait.
        if conversation.turns and self._places.taken < self.plan.answers_at_once:
            async for _ in self._answer(conversation, settings or Settings(), rehearsal=True):
                pass

    async def answer(
        self, conversation: Conversation, settings: Settings
    ) -> AsyncGenerator[Event, None]:
        check_request(conversation, settings, self._profile.limits)
        async with aclosing(self._answer(conversation, settings)) as events:
            async for event in events:
                yield event

    def close(self) -> None:
        self._stand_ins.close()
        self.pipeline.close()

    async def _answer(
        self, conversation: Conversation, settings: Settings, rehearsal: bool = False
    ) -> AsyncGenerator[Event, None]:
        stopwatch = Stopwatch()
        voice = choose_voice(settings.voice, self.abilities.voices)
        settings = replace(settings, speak=settings.speak and voice is not None)
        room = Room(self._profile, self._prompter, settings)
        conversation = as_heard(conversation, settings)
        async with self._places.take():
            with stopwatch.stage("lay out"):
                async for news in self._stand_ins.applied(conversation, room.holds):
                    if isinstance(news, Conversation):
                        given, notices, max_tokens = await asyncio.to_thread(room.share, news)
                    else:
                        yield news
                prompt = await asyncio.to_thread(self._prompter.build, given, settings.persona)
            for notice in notices:
                yield notice
            job = Job(
                prompt=prompt,
                max_tokens=1 if rehearsal else max_tokens,
                temperature=self._profile.temperature_for(settings),
                voice=voice if settings.speak else None,
                trace=settings.trace,
                rehearsal=rehearsal,
                stopwatch=stopwatch,
            )
            async with aclosing(self._run(job)) as events:
                async for event in events:
                    yield stopwatch.saw(event)
        if job.finish == "length" and max_tokens < room.max_tokens:
            yield Notice(f"The context had room for only {max_tokens} tokens of answer.")
        if settings.speak and await asyncio.to_thread(self._is_foreign, job.tokens):
            yield Notice(f"{voice} was not trained to speak this language, and may garble it.")
        yield Done(
            timings=stopwatch.timings(),
            given=given,
            prompt_tokens=len(prompt),
            reply_tokens=len(job.tokens),
            finish=job.finish or "stop",
        )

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
