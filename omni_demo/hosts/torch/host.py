"""The Host protocol on plain torch. Requests are served one at a time, in order.

The cache keeps the last request's sequence, so the next reads only what follows their common start.
A step waits for the device once, for its token, and not at all in the middle of a prompt.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from omni_demo.hosts.graphs import side_stream
from omni_demo.hosts.protocol import HostRequest, Output, Piece
from omni_demo.hosts.torch.device import on_device, set_up_cuda
from omni_demo.hosts.torch.modeling import Model
from omni_demo.hosts.torch.runner import Runner
from omni_demo.hosts.torch.sampling import sample


class _Running:
    def __init__(self, request: HostRequest, model: Model, context_tokens: int) -> None:
        prompt, given = request.prompt, request.input_rows
        self.request = request
        self.length = len(prompt)  # of the prompt and what has been sampled
        self.most = min(len(prompt) + request.sampling.max_tokens, context_tokens)
        self.computed: int | None = None  # until its turn comes
        self.hidden_given = 0
        self.encoded: dict[Piece, Tensor] = {}  # the piece that the last step ended in

        reply = np.arange(self.most - len(prompt))
        counted = np.tile(np.arange(len(prompt)), (3, 1))
        positions = counted if prompt.positions is None else prompt.positions
        self.positions = np.hstack([positions, positions[:, -1:] + 1 + reply])  # (3, most)
        self.tokens = on_device(np.append(prompt.tokens, 0 * reply), model.device)  # (most,)
        self.seen = torch.zeros(model.head.out_features, dtype=torch.bool, device=model.device)
        self.seen.index_fill_(0, self.tokens[: len(prompt)], True)
        self.fingerprints: list[int] = (
            given.fingerprints if given else prompt.fingerprints()
        ).tolist()

        embeddings = model.decoder.embed_tokens.weight
        self.rows = embeddings.new_empty(given.most, embeddings.shape[1]) if given else None
        self.supplied = 0
        self.has_all_rows = not given

    @property
    def has_input(self) -> bool:
        return self.has_all_rows or self.supplied >= self.length


class TorchHost:
    def __init__(
        self, model: Model, context_tokens: int, step_tokens: int, keeps_hidden: bool = False
    ) -> None:
        """Makes the cache and the graphs, which cannot be handed to a forked process."""
        self.model, self.device = model, model.device
        self.runner = Runner(model, context_tokens, keeps_hidden)
        self.running: dict[str, _Running] = {}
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
            raise ValueError(
                "This host takes no adapter, and gives hidden states only if it keeps them."
            )
        self.running[request.id] = _Running(request, self.model, self._context_tokens)

    def supply(self, request_id: str, rows: Tensor, last: bool = False) -> None:
        running = self.running[request_id]
        assert running.rows is not None
        running.rows[running.supplied : running.supplied + len(rows)] = rows
        running.supplied += len(rows)
        running.has_all_rows = last

    def step(self, prefill: bool = True) -> list[Output]:
        if not self.busy:
            return []
        running = self._first
        start = self._reusable(running) if running.computed is None else running.computed
        end = min(running.length, start + self._step_tokens)
        if running.length - start > 1 and not prefill:
            return []
        last = self.runner.run(
            self._inputs(running, start, end), running.positions[:, start:end], start
        )
        running.computed = end
        self._cached[start:] = running.fingerprints[start:end]

        hidden = None
        if running.request.wants_hidden and self.runner.hidden is not None:
            hidden, running.hidden_given = self.runner.hidden[running.hidden_given : end], end
        if end < running.length:
            return [Output(running.request.id, end - start, hidden)]
        return [Output(running.request.id, end - start, hidden, *self._choose(running, last))]

    def abort(self, request_id: str) -> None:
        self.running.pop(request_id, None)

    def embed(self, tokens: np.ndarray) -> Tensor:
        return self.model.embed(on_device(tokens, self.device))

    def close(self) -> None:
        self.running.clear()
        del self.runner, self.model

    @property
    def _first(self) -> _Running:
        return next(iter(self.running.values()))

    def _reusable(self, running: _Running) -> int:
        """How many positions are in the cache. The last is always computed, for its logits."""
        most = min(len(self._cached), len(running.fingerprints), running.length - 1)
        differs = np.not_equal(self._cached[:most], running.fingerprints[:most])
        return int(differs.argmax()) if differs.any() else most

    def _inputs(self, running: _Running, start: int, end: int) -> Tensor:
        """(tokens, width) Embeddings, with media in their place or supplied rows added."""
        inputs = self.model.embed(running.tokens[start:end])
        if running.rows is not None:
            last = running.supplied - 1  # which stands for all that follow it
            rows = running.rows[min(start, last) : min(end, running.supplied)]
            inputs[: len(rows)] += rows
            if len(rows) < len(inputs):
                inputs[len(rows) :] += rows[-1]
        for piece in running.request.prompt.pieces:
            first, stop = max(start, piece.span.start), min(end, piece.span.stop)
            if first >= stop:
                continue
            encoded = (
                running.encoded.pop(piece) if piece in running.encoded else self._encode(piece)
            )
            inputs[first - start : stop - start] = encoded[
                first - piece.offset : stop - piece.offset
            ]
            if stop < piece.span.stop:
                running.encoded[piece] = encoded
        return inputs

    def _encode(self, piece: Piece) -> Tensor:
        return self.model.encode(
            {
                name: on_device(data, self.device)
                if isinstance(data, Tensor)
                else torch.tensor(data)
                for name, data in piece.inputs.items()
            }
        )

    def _choose(
        self, running: _Running, hidden: Tensor
    ) -> tuple[int, float | None, Literal["stop", "length"] | None]:
        """These kernels are queued while the device is still at the forward pass."""
        request = running.request
        logits = self.model.logits(hidden).float()
        chosen = sample(logits, running.seen, request.sampling, self._generator)
        running.seen.index_fill_(0, chosen, True)
        running.tokens[running.length : running.length + 1] = chosen
        running.length += 1
        logprob = logits.log_softmax(0)[chosen] if request.wants_logprobs else None
        token = int(chosen.cpu())
        if running.rows is None:
            running.fingerprints.append(token)
        finish: Literal["stop", "length"] | None = None
        if token in request.sampling.stop_tokens or running.length == running.most:
            finish = "stop" if token in request.sampling.stop_tokens else "length"
            self.abort(request.id)
        return token, None if logprob is None else float(logprob.cpu()), finish


def _seeded(device: torch.device) -> torch.Generator:
    """With torch's default generator, every fork of one process would draw alike."""
    generator = torch.Generator(device)
    generator.seed()
    return generator
