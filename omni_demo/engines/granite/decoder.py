"""Granite's language model on the step loop. Both passes of every answer share its batches."""

import queue
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from omni_demo.hosts.loop import StepLoop
from omni_demo.hosts.protocol import Host, HostRequest, Prompt, Sampling


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float


@dataclass(eq=False)
class Generation:
    """Iterating over it waits for each token but the stop token."""

    prompt: Prompt
    max_tokens: int
    cancelled: threading.Event  # shared by all the generations of one answer
    temperature: float = 0
    top_p: float | None = None
    seed: int | None = None
    # Tokens, and then None or an exception.
    outbox: queue.SimpleQueue[Token | Exception | None] = field(default_factory=queue.SimpleQueue)

    def __iter__(self) -> Iterator[Token]:
        while item := self.outbox.get():
            if isinstance(item, Exception):
                raise item
            yield item

    def fail(self, error: Exception) -> None:
        self.outbox.put(error)


class Decoder:
    def __init__(self, load_host: Callable[[], Host], adapter: Path) -> None:
        self._adapter = adapter
        self._running: dict[str, Generation] = {}

        def load(loaded: ExitStack) -> None:
            self.host = loaded.enter_context(closing(load_host()))

        self.loop = StepLoop("step", self._step, load)

    def submit(self, generation: Generation) -> Generation:
        self.loop.submit(self._start, generation)
        return generation

    def _start(self, generation: Generation) -> None:
        request = HostRequest(
            uuid.uuid4().hex,
            generation.prompt,
            Sampling(
                max_tokens=generation.max_tokens,
                temperature=generation.temperature,
                top_p=generation.top_p or 1,
                seed=generation.seed,
            ),
            wants_logprobs=True,
            adapter=self._adapter if generation.prompt.pieces else None,  # on for sound alone
        )
        self.host.add(request)
        self._running[request.id] = generation

    def _step(self) -> bool:
        for request_id in [key for key, one in self._running.items() if one.cancelled.is_set()]:
            self.host.abort(request_id)
            self._running.pop(request_id).fail(InterruptedError())
        if not self.host.busy:
            return False
        for output in self.host.step():
            outbox = self._running[output.request_id].outbox
            if output.token is not None and output.finish != "stop":
                outbox.put(Token(output.token, output.logprob or 0.0))
            if output.finish:
                outbox.put(None)
                del self._running[output.request_id]
        return True
