"""The phases of `measure.gpu` for Qwen2.5-Omni: the whole 7B, on the torch host.

Beside torch, torchvision and transformers they need only pillow, psutil, pydantic and cachetools.
"""

import asyncio
import itertools
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.engines.omni.qwen2_5.code2wav import CODES_PER_SECOND
from omni_demo.engines.protocol import no_progress
from omni_demo.errors import EngineError
from omni_demo.hosts.machine import check_machine
from omni_demo.hosts.memory import GB
from omni_demo.measure import code2wav, omni
from omni_demo.measure.memory import peak_resident_bytes
from omni_demo.measure.omni_reference import OmniReference
from omni_demo.measure.random_omni.checkpoint import SEVEN_B, TINY, TINY_PROFILE, write_checkpoint
from omni_demo.measure.rows import Row, within
from omni_demo.media import SAMPLE_RATE, Clip, Sound
from omni_demo.profiles import OmniProfile, load_profile
from omni_demo.profiles.schema import Code2WavOptions

DISK_BYTES = 23 * GB
PARITY_TOKENS = 8
LOGPROB_BOUND, SOUND_BOUND = 1e-3, 0.05


@dataclass(frozen=True)
class Effort:
    runs: int
    reply_tokens: int  # of the answer that is followed to its end
    compared_tokens: int  # of those that transformers gives too, at some 25 ms a code
    streams: int  # at once, in code2wav


REAL_EFFORT, TINY_EFFORT = Effort(7, 200, 40, 8), Effort(1, 30, 4, 2)


class Measurement:
    def __init__(self, folder: Path, tiny: bool) -> None:
        self._folder, self._is_tiny = folder, tiny
        self._device = "cpu" if tiny else "cuda"
        self._effort = TINY_EFFORT if tiny else REAL_EFFORT
        changes = {"host": "torch", "model": str(folder / "tiny"), "device": self._device}
        self._tiny = OmniProfile.model_validate(TINY_PROFILE | changes)
        profile = self._tiny if tiny else load_profile("qwen2.5-omni-7b")
        assert isinstance(profile, OmniProfile)
        timed = {
            "host": "torch",
            "model": str(folder / "timed"),
            "talker": omni.bounded(profile.talker),
            "code2wav": Code2WavOptions(solver="euler", steps=1) if tiny else profile.code2wav,
            "spoken_languages": (),  # its text is noise
        }
        self._profile, _ = check_machine(profile.model_copy(update=timed))
        if not tiny and (free := shutil.disk_usage(folder).free) < DISK_BYTES:
            raise EngineError(
                f"The random weights need {DISK_BYTES / GB:.0f} GB, and {folder.parent} has "
                f"{free / GB:.1f} GB free. Set TMPDIR to a folder on another disk."
            )
        self._first_sound_s = self._codes_per_s = np.nan
        self.phases = self.parity, self.weights, self.engine, self.transformers, self.code2wav

    def parity(self) -> Iterator[str]:
        """The tiny checkpoint in float32, with its graphs, against transformers on the CPU."""
        write_checkpoint(self._folder / "tiny")
        question, allow_tf32 = _video_with_sound(), torch.backends.cudnn.allow_tf32
        settings = Settings(voice=omni.VOICE, max_tokens=PARITY_TOKENS, trace=True)
        with omni.started(self._tiny, no_progress) as engine:
            answer = asyncio.run(Answer.of(engine.answer(question, settings)))
        torch.backends.cudnn.allow_tf32 = allow_tf32  # a float32 host turns it off
        reference = OmniReference(open_checkpoint(self._tiny), self._tiny)
        thought = reference.think(question, PARITY_TOKENS)
        said, traces = (
            reference.talk(thought, omni.VOICE),
            {one.stage: one for one in answer.traces},
        )
        for stage, wanted in (("thinker", thought.reply), ("talker", said)):
            if list(traces[stage].tokens) != wanted.tokens:
                raise EngineError(f"The {stage} chose {traces[stage].tokens}, not {wanted.tokens}.")
            gap = np.abs(np.subtract(traces[stage].logprobs, wanted.logprobs)).max()
            what = f"parity, {stage}: the same {len(wanted.tokens)} choices, log-probabilities"
            yield within(what, gap, LOGPROB_BOUND)
        sound = reference.sound(said.tokens, omni.VOICE).numpy()
        missed = np.concatenate([speech.samples for speech in answer.speech]) - sound
        error = np.linalg.norm(missed) / np.linalg.norm(sound)
        yield within("parity, code2wav: the waveform", float(error), SOUND_BOUND)
        late = replace(thought, reply_rows=thought.reply_rows.roll(1, dims=0))
        control = reference.talk_forced(late, omni.VOICE, said.tokens)
        if (gap := np.abs(np.subtract(control.logprobs, said.logprobs)).max()) <= LOGPROB_BOUND:
            raise EngineError("Rows that come a step late pass too, so this parity proves nothing.")
        yield f"parity, control: rows that come a step late are off by {gap:.1g}"

    def weights(self) -> Iterator[str]:
        folder = self._folder / "timed"
        write_checkpoint(folder, TINY if self._is_tiny else SEVEN_B, self._device)
        yield f"random weights: {sum(file.stat().st_size for file in folder.iterdir()) / GB:.3g} GB"

    def engine(self) -> Iterator[str]:
        if not self._is_tiny:
            torch.cuda.reset_peak_memory_stats()
        since, effort, asked = time.perf_counter(), self._effort, omni.questions()
        with omni.started(self._profile, no_progress) as engine, asyncio.Runner() as runner:
            yield f"loading and warming up: {time.perf_counter() - since:.1f} s"
            typed_s = runner.run(omni.median_first_sound_s(engine, _typed(), effort.runs))
            yield f"first sound, typed question: {1000 * typed_s:.0f} ms"
            self._first_sound_s = runner.run(omni.median_first_sound_s(engine, asked, effort.runs))
            yield f"first sound, new picture: {1000 * self._first_sound_s:.0f} ms"

            settings = Settings(max_tokens=effort.reply_tokens)
            yield from _pace(runner.run(Answer.of(engine.answer(next(asked), settings))))
            alone = omni.codes_per_s(engine, next(asked), effort.compared_tokens)
            self._codes_per_s = runner.run(alone)

            video = omni.video(self._profile.media, seed=0)
            for what in ("two-minute video", "the same again"):
                seconds = runner.run(omni.first_sound_s(engine, video, omni.SHORT_REPLY))
                yield f"first sound, {what}: {1000 * seconds:.0f} ms"
            yield self._peak_memory(engine)

    def transformers(self) -> Iterator[str]:
        tokens = self._effort.compared_tokens
        theirs = omni.time_baseline(self._profile, no_progress, tokens, runs=1)
        ours_ms, theirs_ms = 1000 * self._first_sound_s, 1000 * theirs.first_sound_s
        yield Row.cost(f"first sound, reply of {tokens} tokens", "ms", ours_ms, theirs_ms).line
        ours = self._codes_per_s
        yield Row.rate("thinker and talker alone", "codes per s", ours, theirs.codes_per_s).line

    def code2wav(self) -> Iterator[str]:
        size = code2wav.SMALL_SIZE if self._is_tiny else code2wav.REAL_SIZE
        options = self._profile.code2wav
        for dtype in ("float32", "bfloat16"):
            bench = code2wav.Bench(size, self._device, options.solver, options.steps, dtype)
            for row in bench.speed(min(3, self._effort.runs), self._effort.streams):
                yield f"{dtype} {row.line}"

    def _peak_memory(self, engine: OmniEngine) -> str:
        planned = f"the plan has {engine.plan.total_bytes / GB:.1f} GB"
        if self._is_tiny:
            return f"peak memory: {peak_resident_bytes() / GB:.1f} GB of RAM; {planned}"
        free, total = torch.cuda.mem_get_info()
        outside = total - free - torch.cuda.memory_reserved()
        return (
            f"peak memory: {(torch.cuda.max_memory_reserved() + outside) / GB:.1f} GB; {planned}. "
            f"Tensors took {torch.cuda.max_memory_allocated() / GB:.1f} GB, and CUDA itself and "
            f"any other program {outside / GB:.1f} GB"
        )


def _pace(answer: Answer) -> Iterator[str]:
    """While the text is written there is a code for each token. Then the talker runs alone."""
    assert answer.done
    timings, tokens = answer.done.timings, answer.done.reply_tokens
    spans = {span.stage: span for span in timings.spans}
    write, talk = spans["write"], spans["talk"]
    later_codes = answer.speech_seconds * CODES_PER_SECOND - tokens
    yield f"a code, beside the text: {1000 * (write.end_s - write.start_s) / tokens:.1f} ms"
    yield f"a code, after the text: {1000 * (talk.end_s - write.end_s) / later_codes:.1f} ms"
    yield (
        f"gaps: {timings.gaps.count}, of {timings.gaps.seconds:.2f} s in all, in "
        f"{answer.speech_seconds:.0f} s of speech, after a wait of {timings.playback_wait_s:.2f} s"
    )


def _typed() -> Iterator[Conversation]:
    for number in itertools.count():
        yield Conversation((Turn.question(f"{number}. Tell a long story."),))


def _video_with_sound() -> Conversation:
    random = np.random.default_rng(0)
    frames = tuple(random.integers(0, 256, (8, 84, 112, 3), np.uint8))
    sound = Sound("", random.uniform(-0.3, 0.3, 4 * SAMPLE_RATE).astype(np.float32))
    clip = Clip("", frames, tuple(np.arange(8) / 2), 4, 112, 84, sound)
    return Conversation((Turn.question("What happens?", [clip]),))
