"""The omni engine on a ZeroGPU Space, where a GPU is lent for one call, to a forked worker.

    server   checks, transcribes, fits and lays out ─► job ─┐      ┌─► Text, Speech
    worker                          thinker → talker → code2wav ─► reports

So a visitor's minutes go only on the models, and a refused question costs none.
"""

import asyncio
import io
import logging
import math
import os
import re
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Literal

import spaces  # from here on, this thread's CUDA is emulated
import torch

from omni_demo.conversation import Conversation, Event, Notice, Settings, Span, Working
from omni_demo.engines.admission import Admission
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.engines.omni.job import Job
from omni_demo.engines.protocol import Progress
from omni_demo.engines.relay import Emit, in_thread
from omni_demo.errors import BusyError, EngineError, OmniError, log_without_words
from omni_demo.profiles.schema import OmniProfile

# Estimates for the 7B on half an RTX PRO 6000. Nothing was measured there.
START_S = 12  # a fresh worker moves the weights to the GPU, and captures its CUDA graphs
PROMPT_TOKEN_S = 0.0003
WRITTEN_TOKEN_S = 0.025
SPOKEN_TOKEN_S = 0.15  # 15 codes, through the talker and code2wav
# A call is refused unless all of it fits in the visitor's quota, which may be two minutes a day.
LONGEST_CALL_S = 60
SHORT_REPLY = 32  # tokens: the least that is worth starting for
REPORT_EVERY_S = 0.02  # `spaces` notices a Stop only at a yield

# Our words for a refusal, by a phrase in that of `spaces`, which may hold HTML. The first counts.
REFUSALS = {
    "No GPU was available": "Every GPU of ZeroGPU is busy. Try again in a moment.",
    "runs limit": "You have asked as many questions as ZeroGPU allows you today.",
    "Space app has reached": "This Space has used up its GPU time. Try again later.",
    "quota exceeded": "You have used up your GPU time on Hugging Face for today.",
    "pending credits": "Your other ZeroGPU tasks hold your GPU time. Try again when they end.",
    "illegal duration": "ZeroGPU will not lend a GPU for so long. Lower the answer's length.",
    "Expired": "Your pass to ZeroGPU has expired. Ask again, or reload the page.",
}
QUOTA = re.compile(r"(?P<asked>\d+)s requested vs\. (?P<left>\d+)s left")
WAIT = re.compile(r"Try again in (?:(\d+) days?, )?(\d+):(\d+)")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """The worker's events since its last report, and its copy of the job as that stands."""

    events: list[Event]
    tokens: list[int]
    finish: Literal["stop", "length"] | None
    spans: list[Span]


def seconds_for(job: Job, reply_tokens: int) -> int:
    """How long to ask for the GPU. Only the time that is used comes off the quota."""
    token_s = WRITTEN_TOKEN_S + (SPOKEN_TOKEN_S if job.voice else 0)
    needed_s = START_S + PROMPT_TOKEN_S * len(job.prompt) + token_s * reply_tokens
    return min(math.ceil(needed_s), LONGEST_CALL_S)


class ZeroGpuEngine(OmniEngine):
    """Construct it on the main thread, before Gradio's launch, which puts its weights on disk.

    Ask it within a Gradio handler's context: that request's header says whose quota pays.
    """

    def __init__(self, profile: OmniProfile, progress: Progress) -> None:
        super().__init__(profile, progress)
        # A worker serves one answer, but each visitor is lent a GPU and a worker of their own.
        self.admission = Admission(profile, profile.answers_at_once)
        self._callers = ThreadPoolExecutor(profile.answers_at_once, "ZeroGPU")
        self._call_worker = spaces.GPU(self._work, duration=lambda packed_job, seconds: seconds)

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        """A head start would spend the visitor's quota on a question that may never come."""

    def close(self) -> None:
        self._callers.shutdown(wait=False, cancel_futures=True)
        super().close()

    async def _run(self, job: Job, emit: Emit) -> None:
        emit(Working("Waiting for a GPU", 0))
        await in_thread(self._call_within_quota(job), emit, self._callers)

    def _call_within_quota(self, job: Job) -> Generator[Event | None, None, None]:
        # As bytes: between processes, torch would send each tensor through shared memory.
        packed = io.BytesIO()
        torch.save({field.name: getattr(job, field.name) for field in fields(job)}, packed)
        seconds, least_s = seconds_for(job, job.max_tokens), seconds_for(job, SHORT_REPLY)
        while True:
            try:
                return (yield from self._call(job, packed.getvalue(), seconds))
            except Exception as error:  # Gradio's error for a refusal, and others for a fault
                said = f"{getattr(error, 'title', '')}: {error}"
                if quota := QUOTA.search(said):  # most answers end long before their limit
                    left_s = seconds * int(quota["left"]) // int(quota["asked"])
                    if least_s <= left_s < seconds:
                        seconds = left_s
                        continue
                if "GPU task aborted" not in said:
                    raise _explained(error, said) from error
                ended = f"This answer's {seconds} s of GPU time ran out or were taken back"
                if not job.finish:
                    raise EngineError(f"{ended}, so the answer ends here.") from error
                yield Notice(f"{ended}, so the rest of the answer is not spoken.")
                return None

    def _call(self, job: Job, packed: bytes, seconds: int) -> Generator[Event | None, None, None]:
        """Closing this stops the worker, and gives the GPU back."""
        asked_s, spans = job.stopwatch.now(), job.stopwatch.spans
        earlier = len(spans)
        with closing(self._call_worker(packed, seconds)) as reports:
            for number, report in enumerate(reports):
                if not number:
                    job.stopwatch.add("get a GPU", asked_s)
                job.tokens, job.finish = report.tokens, report.finish
                spans[earlier + 1 :] = report.spans[earlier:]
                yield from report.events or [None]

    def _work(self, packed_job: bytes, seconds: int) -> Generator[Report, None, None]:
        """In the worker. `spaces` keeps it for the next call if nobody else has had its GPU."""
        events: list[Event] = [] if self._scheduler else [Working("Starting the model", 0)]

        async def begin() -> tuple[Job, asyncio.Task[None]]:
            job = Job(**torch.load(io.BytesIO(packed_job), weights_only=False))
            return job, asyncio.create_task(OmniEngine._run(self, job, events.append))

        with asyncio.Runner() as runner:  # leaving it cancels the job
            job, running = runner.run(begin())
            try:
                while not running.done():
                    runner.run(asyncio.wait([running], timeout=REPORT_EVERY_S))
                    yield Report(events, job.tokens, job.finish, job.stopwatch.spans)
                    events.clear()
            except GeneratorExit:
                if not self._scheduler:  # starting cannot be cancelled, and the visitor pays for it
                    os._exit(0)
                raise
        if error := running.exception():
            log_without_words(logger, error)
            raise EngineError from None  # `spaces` would print the message, words and all


def _explained(error: Exception, said: str) -> OmniError:
    for phrase, words in REFUSALS.items():
        if phrase in said:
            return BusyError(words + _when_to_return(said))
    if "ZeroGPU worker error" in said:
        return EngineError("The model failed on the GPU. Try again: the Space's log says why.")
    logger.error("ZeroGPU's scheduler failed.", exc_info=error)
    return EngineError("ZeroGPU could not lend a GPU. Try again in a moment.")


def _when_to_return(said: str) -> str:
    if not (wait := WAIT.search(said)):
        return ""
    days, hours, minutes = (int(number or 0) for number in wait.groups())
    hours, minutes = divmod(60 * (24 * days + hours) + minutes + 1, 60)
    when = f"{hours} h {minutes} min" if hours else f"{minutes} min"
    return f" Try again in {when}. An account gets more, and a PRO account more again."
