"""The Host protocol on plain torch. Requests are served one at a time, in order.

The cache keeps the last request's sequence, so the next reads only what follows their common start.
A step waits for the device once, for its token, and not at all in the middle of a prompt.
"""

import numpy as np
import torch
from torch import Tensor

from omni_demo.hosts.graphs import side_stream
from omni_demo.hosts.protocol import HostRequest, Output
from omni_demo.hosts.torch.device import on_device, set_up_cuda
from omni_demo.hosts.torch.modeling import Model
from omni_demo.hosts.torch.runner import Runner
from omni_demo.hosts.torch.sampling import sample
from omni_demo.hosts.torch.sequence import Sequence


class TorchHost:
    def __init__(
        self, model: Model, context_tokens: int, step_tokens: int, keeps_hidden: bool = False
    ) -> None:
        """Makes the cache and the graphs, which cannot be handed to a forked process."""
        self.model, self.device = model, model.device
        self.runner = Runner(model, context_tokens, keeps_hidden)
        self.running: dict[str, Sequence] = {}
        self._context_tokens, self._step_tokens = context_tokens, step_tokens
        self._cached: list[int] = []  # the fingerprints of what the cache starts with
        self._generator = _seeded(self.device)
        if self.device.type == "cuda":
            set_up_cuda(model.dtype)
            with side_stream(torch.cuda.Stream(self.device)):
                self.runner.capture_graphs()

    @property
    def busy(self) -> bool:
        return bool(self.running) and self._first.has_input

    def add(self, request: HostRequest) -> None:
        tokens = request.prompt.tokens
        if not 0 < len(tokens) < self._context_tokens:
            raise ValueError(f"A prompt of {len(tokens)} tokens does not suit the context.")
        # On a GPU a bad index would take down the process, and not only this request.
        if tokens.min() < 0 or tokens.max() >= self.model.head.out_features:
            raise ValueError("The prompt has a token that is not in the vocabulary.")
        if request.adapter or (request.wants_hidden and self.runner.hidden is None):
            raise ValueError("This host has no adapters, or keeps no hidden states.")
        self.running[request.id] = Sequence(request, self.model, self._context_tokens)

    def supply(self, request_id: str, rows: Tensor, last: bool = False) -> None:
        self.running[request_id].supply(rows, last)

    def step(self, prefill: bool = True) -> list[Output]:
        if not self.busy:
            return []
        sequence = self._first
        request, start = sequence.request, sequence.computed or self._reusable(sequence)
        if sequence.length - start > 1 and not prefill:
            return []
        end = min(sequence.length, start + self._step_tokens)
        last = self.runner.run(sequence.inputs(start, end), sequence.positions[:, start:end], start)
        self._cached[start:] = sequence.fingerprints[start:end]
        kept = self.runner.hidden if request.wants_hidden else None
        hidden = None if kept is None else kept[sequence.computed : end]  # the reused ones too
        sequence.computed = end
        if end < sequence.length:
            return [Output(request.id, end - start, hidden)]

        # These kernels are queued while the device is still at the forward pass.
        logits = self.model.logits(last).float()
        generator = sequence.generator or self._generator
        chosen = sample(logits, sequence.seen, request.sampling, generator)
        token, finish = sequence.append(chosen)
        logprob = float(logits.log_softmax(0)[token]) if request.wants_logprobs else None
        if finish:
            self.abort(request.id)
        return [Output(request.id, end - start, hidden, token, logprob, finish)]

    def abort(self, request_id: str) -> None:
        self.running.pop(request_id, None)

    def embed(self, tokens: np.ndarray) -> Tensor:
        return self.model.embed(on_device(tokens, self.device))

    def close(self) -> None:
        self.running.clear()
        del self.runner, self.model

    @property
    def _first(self) -> Sequence:
        return next(iter(self.running.values()))

    def _reusable(self, sequence: Sequence) -> int:
        """How many positions are in the cache. The last is always computed, for its logits."""
        most = min(len(self._cached), len(sequence.fingerprints), sequence.length - 1)
        differs = np.not_equal(self._cached[:most], sequence.fingerprints[:most])
        return int(differs.argmax()) if differs.any() else most


def _seeded(device: torch.device) -> torch.Generator:
    """With torch's default generator, every fork of one process would draw alike."""
    generator = torch.Generator(device)
    generator.seed()
    return generator
