"""The CPU default's speed, beside plain transformers in the same run."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import median

import numpy as np
import soxr

from omni_demo.conversation import Answer, Conversation, Done, Settings, Turn
from omni_demo.engines.cascade.engine import CascadeEngine
from omni_demo.engines.protocol import no_progress
from omni_demo.measure import cascade_beside_long, live_turn
from omni_demo.measure.cascade_baseline import Baseline
from omni_demo.measure.rows import Row
from omni_demo.media import SAMPLE_RATE, Picture, Reader, Sound
from omni_demo.presets import ASSETS
from omni_demo.profiles.schema import CascadeProfile

REPLY_TOKENS = 60
TYPING_S = 10
SPOKEN_QUESTION = "Please describe this picture in detail."
FOLLOW_UPS = (
    "Describe the background in detail.",
    "Write a long story about it.",
    "Explain in detail how such a thing works.",
)
TYPED_QUESTIONS = (
    "Explain in detail how a rainbow forms.",
    "Tell me at length about the history of tea.",
    "Describe in detail how to bake a loaf of bread.",
)

Pair = tuple[float, float]  # ours, the baseline's


def rows(profile: CascadeProfile) -> list[Row]:
    # Neither side is asked to be brief, so that replies reach their full length. The baseline
    # runs on the CPU, so ours must too.
    profile = profile.model_copy(update={"instruction": "", "temperature": 0, "device": "cpu"})
    with closing(CascadeEngine(profile, no_progress)) as engine:
        return asyncio.run(_Bench(profile, engine).rows())


class _Bench:
    """Ours and the baseline take turns, so that both meet the same load on the machine."""

    def __init__(self, profile: CascadeProfile, engine: CascadeEngine) -> None:
        self._profile, self._engine = profile, engine
        self._baseline = Baseline(profile)
        self._reader = Reader(profile.media, profile.limits)

    async def rows(self) -> list[Row]:
        questions = self._new_questions()
        await self._first_sound(next(questions), reply_tokens=4)  # warms both up
        cold, prepared, writing, follow_up = [], [], [], []
        for _ in FOLLOW_UPS:
            question = next(questions)
            first_sound, rates, _ = await self._first_sound(question)
            cold.append(first_sound)
            writing.append(rates)
            # The baseline does nothing until the question is sent, so its time is the same.
            prepared.append((await self._prepared(next(questions)), first_sound[1]))

        video = self._reader.read(ASSETS / "rocket.mp4")
        chat = Conversation((Turn.question("What happens in this video?", [video]),))
        text, _ = await self._ask(chat, Settings(max_tokens=REPLY_TOKENS))
        self._baseline.inputs(chat)  # it heard the soundtrack in the first turn, too
        for words in FOLLOW_UPS:
            chat = chat.then(Turn.reply(text)).then(Turn.question(words))
            first_sound, _, text = await self._first_sound(chat)
            follow_up.append(first_sound)

        del self._baseline  # to make room
        self._baseline = Baseline(self._profile, sees=False)
        await self._first_sound(Conversation((Turn.question("Count to ten."),)), reply_tokens=4)
        typed = [
            await self._first_sound(Conversation((Turn.question(words),)))
            for words in TYPED_QUESTIONS
        ]

        return [
            Row.cost("cpu-first-sound", "s", *_medians(cold)),
            Row.cost("cpu-first-sound-prepared", "s", *_medians(prepared)),
            Row.cost("cpu-follow-up", "s", *_medians(follow_up)),
            Row.rate("cpu-writing", "tokens/s", *_medians(writing)),
            Row.cost("cpu-typed-first-sound", "s", *_medians([each[0] for each in typed])),
            Row.rate("cpu-typed-writing", "tokens/s", *_medians([each[1] for each in typed])),
            await cascade_beside_long.row(self._engine, self._reader),
            await live_turn.row(self._engine),
        ]

    async def _first_sound(
        self, chat: Conversation, reply_tokens: int = REPLY_TOKENS
    ) -> tuple[Pair, Pair, str]:
        """Seconds to the first sound, tokens a second, and our reply."""
        text, done = await self._ask(chat, Settings(max_tokens=reply_tokens))
        baseline_s = self._baseline.first_sound_s(chat, done.reply_tokens)

        written = self._baseline.write(chat, done.reply_tokens, min_tokens=done.reply_tokens)
        _, silent = await self._ask(chat, Settings(max_tokens=reply_tokens, speak=False))
        [writing] = [span for span in silent.timings.spans if span.stage == "write"]
        rate = (silent.reply_tokens - 1) / (writing.end_s - writing.start_s)
        return (_first_sound_s(done), baseline_s), (rate, written.tokens_per_second), text

    async def _prepared(self, chat: Conversation) -> float:
        photo, _ = chat.turns[0].media  # the spoken question arrives only when it is sent
        head_start = asyncio.create_task(
            self._engine.prepare(Conversation((Turn.question("", [photo]),)))
        )
        await asyncio.wait([head_start], timeout=TYPING_S)
        _, done = await self._ask(chat, Settings(max_tokens=REPLY_TOKENS))
        await head_start
        return _first_sound_s(done)

    async def _ask(self, chat: Conversation, settings: Settings) -> tuple[str, Done]:
        answer = await Answer.of(self._engine.answer(chat, settings))
        assert answer.done
        return answer.text, answer.done

    def _new_questions(self) -> Iterator[Conversation]:
        """A photo and a spoken question, each different every time, so that no cache knows them."""
        photo = self._reader.read(ASSETS / "lighthouse.jpg")
        assert isinstance(photo, Picture)
        voice = next(iter(self._engine.pipeline.voices.values()))
        for shift in range(1, photo.pixels.shape[1]):
            speech = voice.say(SPOKEN_QUESTION)
            samples = soxr.resample(speech.samples, speech.sample_rate, SAMPLE_RATE)
            media = (
                replace(photo, pixels=np.roll(photo.pixels, shift, axis=1)),
                Sound("question", np.pad(samples, shift)),
            )
            yield Conversation((Turn.question("", media),))


def _first_sound_s(done: Done) -> float:
    assert done.timings.first_sound_s is not None
    return done.timings.first_sound_s


def _medians(pairs: list[Pair]) -> Pair:
    return median(ours for ours, _ in pairs), median(baseline for _, baseline in pairs)
