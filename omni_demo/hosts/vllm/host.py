"""The Host protocol on a vLLM engine. Two may share a device, if they share a thread too."""

import hashlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from vllm import EngineArgs, SamplingParams
from vllm.inputs.engine import mm_input, tokens_input
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)
from vllm.sampling_params import RequestOutputKind
from vllm.v1.worker import workspace

from omni_demo.hosts.protocol import HostRequest, Output, generator_for
from omni_demo.hosts.vllm.modeling import packed
from omni_demo.hosts.vllm.scheduler import Work
from omni_demo.hosts.vllm.startup import BLOCK_TOKENS, start_engine, stop_engine


@dataclass
class _Rows:
    """A request's input rows. All are kept, since vLLM may preempt it and compute it anew."""

    buffer: torch.Tensor  # (most rows, width)
    positions: np.ndarray  # (prompt + most tokens, 3)
    supplied: int = 0
    is_complete: bool = False

    def between(self, start: int, end: int) -> torch.Tensor:
        last = self.supplied - 1
        if end - start == 1:
            return self.buffer[min(start, last)][None]
        return self.buffer[torch.arange(start, end, device=self.buffer.device).clamp(max=last)]


@dataclass
class _Running:
    request: HostRequest
    length: int  # of the prompt and what has been sampled
    own_id: str  # vLLM's
    generator: torch.Generator | None
    hidden_given: int = 0


class VllmHost:
    def __init__(
        self, model_class: type[torch.nn.Module], arguments: EngineArgs, modality: str = ""
    ) -> None:
        """`modality` is vLLM's name for the kind of media that every piece passes for."""
        self._engine = start_engine(model_class, arguments)
        # The next engine replaces this global, whose memory our CUDA graphs point into.
        self._workspace = workspace._manager
        self._kernels = self._engine.vllm_config.kernel_config.ir_op_priority  # global, likewise
        self._modality = modality
        worker = self._engine.model_executor.driver_worker
        self.model = worker.get_model()
        self.device: torch.device = worker.model_runner.device
        self.scheduler = self._engine.engine_core.engine_core.scheduler
        self.scheduler.may_run, self.scheduler.on_scheduled = self._may_run, self._before_forward
        self._runner = worker.model_runner
        self._runner.sampler.register_forward_pre_hook(self._before_sampling, with_kwargs=True)
        self.running: dict[str, _Running] = {}
        self._rows: dict[str, _Rows] = {}
        self._prefill = True
        # A cache hit gives all its hidden states at once. One step takes a context of them at most.
        self._context_tokens = self._hidden_room = arguments.max_model_len
        self._scheduled: list[Work] = []

    @property
    def busy(self) -> bool:
        # It takes a step to let go of the tensors of a request that has ended.
        return any(map(self._has_input, self.running)) or self.scheduler.has_finished_requests()

    def add(self, request: HostRequest) -> None:
        rows = self._empty_rows(request, request.input_rows.most) if request.input_rows else None
        lora = LoRARequest("adapter", 1, str(request.adapter)) if request.adapter else None
        own_id = self._engine.add_request(
            request.id, self._engine_input(request), _params(request), lora_request=lora
        )
        generator = generator_for(request.sampling.seed, self.device)
        self.running[request.id] = _Running(request, len(request.prompt), own_id, generator)
        if request.input_rows and rows:
            self._rows[request.id] = rows
            _key_by(request.input_rows.fingerprints, self.scheduler.requests[own_id].block_hashes)

    def supply(self, request_id: str, rows: torch.Tensor, last: bool = False) -> None:
        held = self._rows[request_id]
        held.buffer[held.supplied : held.supplied + len(rows)] = rows
        held.supplied += len(rows)
        held.is_complete = last

    def step(self, prefill: bool = True) -> list[Output]:
        workspace._manager = self._workspace
        self._kernels.set_default()
        self._prefill, self._scheduled, self._hidden_room = prefill, [], self._context_tokens
        sampled = {output.request_id: output.outputs[0] for output in self._engine.step()}
        hidden = self._new_hidden()
        return [
            self._output(work, hidden.get(work.request_id), sampled.get(work.request_id))
            for work in self._scheduled
        ]

    def abort(self, request_id: str) -> None:
        if request_id in self.running:
            self._engine.abort_request([request_id])
            self._forget(request_id)

    def embed(self, tokens: np.ndarray) -> torch.Tensor:
        return self.model.embed_input_ids(self._on_device(tokens))

    def close(self) -> None:
        stop_engine(self._engine)
        self._rows.clear()
        del self._engine, self._runner, self._workspace, self.model

    def _engine_input(self, request: HostRequest) -> Any:
        """The prompt in the form that vLLM's own processor would hand to the engine."""
        prompt = request.prompt
        if not prompt.pieces:
            salt = os.urandom(16).hex() if request.input_rows else None  # see `_key_by`
            return tokens_input(prompt.tokens.tolist(), cache_salt=salt)
        inputs = [piece.inputs for piece in prompt.pieces]
        if prompt.positions is not None:  # vLLM asks the model for them, and shows it the items
            inputs[0] = inputs[0] | {"prompt_positions": packed(prompt.positions)}
        items = [
            MultiModalKwargsItem({name: _field(data) for name, data in item.items()})
            for item in inputs
        ]
        places = [PlaceholderRange(piece.offset, piece.length) for piece in prompt.pieces]
        return mm_input(
            prompt.tokens.tolist(),
            MultiModalKwargsItems({self._modality: items}),
            {self._modality: [piece.key for piece in prompt.pieces]},
            {self._modality: places},
        )

    def _empty_rows(self, request: HostRequest, most: int) -> _Rows:
        positions, by_slot = request.prompt.positions, self.model.row_by_slot
        assert positions is not None
        later = positions[:, -1:] + 1 + np.arange(request.sampling.max_tokens)
        buffer = by_slot.new_empty(most, by_slot.shape[1])
        return _Rows(buffer, packed(np.hstack([positions, later])).T)

    def _has_input(self, request_id: str) -> bool:
        rows = self._rows.get(request_id)
        return not rows or rows.is_complete or rows.supplied >= self.running[request_id].length

    def _may_run(self, request_id: str, to_compute: int) -> bool:
        if not self._has_input(request_id) or not (self._prefill or to_compute == 1):
            return False
        running = self.running[request_id]
        if running.request.wants_hidden and to_compute == running.length:  # it may hit the cache
            if to_compute > self._hidden_room:
                return False
            self._hidden_room -= to_compute
        return True

    def _before_forward(self, scheduled: list[Work]) -> None:
        """Put each token's input row and position where the forward pass looks for them."""
        self._scheduled = scheduled
        rows, places = [], []
        for work in scheduled:
            if held := self._rows.get(work.request_id):
                rows.append(held.between(work.start, work.end))
                positions = held.positions[work.start : work.end]
                places.append(np.column_stack([work.slots(work.start), positions]))
        if rows:
            placed = self._on_device(np.vstack(places))  # (tokens, slot + 3 positions)
            self.model.row_by_slot[placed[:, 0]] = torch.cat(rows)
            self.model.position_by_slot[placed[:, 0]] = placed[:, 1:]

    def _before_sampling(self, _: object, positional: Any, named: dict[str, Any]) -> None:
        """Give the sampler the generators of the seeded requests whose token is due.

        vLLM's own `seed` also draws for each chunk of a prompt, and then winds the generator back.
        On a CPU that raises, and the engine is dead.
        """
        generators = {
            self._runner.input_batch.req_id_to_index[running.own_id]: running.generator
            for work in self._scheduled
            if (running := self.running[work.request_id]).generator and work.end == running.length
        }
        if generators:
            named["sampling_metadata"] = replace(named["sampling_metadata"], generators=generators)

    def _new_hidden(self) -> dict[str, torch.Tensor]:
        """Copy out the step's hidden states, and those of a cache hit, before slots are reused."""
        slots = {}
        for work in self._scheduled:
            running = self.running[work.request_id]
            if running.request.wants_hidden and running.hidden_given < work.end:
                slots[work.request_id] = work.slots(running.hidden_given)
                running.hidden_given = work.end
        if not slots:
            return {}
        hidden = self.model.hidden_by_slot[self._on_device(np.concatenate(list(slots.values())))]
        return dict(zip(slots, hidden.split(list(map(len, slots.values()))), strict=True))

    def _output(self, work: Work, hidden: torch.Tensor | None, sampled: Any) -> Output:
        request_id, computed = work.request_id, work.end - work.start
        if sampled is None:
            return Output(request_id, computed, hidden)
        (token,) = sampled.token_ids
        logprob = sampled.logprobs[0][token].logprob if sampled.logprobs else None
        self.running[request_id].length += 1
        if sampled.finish_reason:
            self._forget(request_id)
        return Output(request_id, computed, hidden, token, logprob, sampled.finish_reason)

    def _forget(self, request_id: str) -> None:
        del self.running[request_id]
        self._rows.pop(request_id, None)

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)


def _params(request: HostRequest) -> SamplingParams:
    sampling = request.sampling
    return SamplingParams(
        max_tokens=sampling.max_tokens,
        temperature=sampling.temperature,
        top_k=sampling.top_k,
        top_p=sampling.top_p,
        repetition_penalty=sampling.repetition_penalty,
        stop_token_ids=list(sampling.stop_tokens),
        logprobs=0 if request.wants_logprobs else None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
    )


def _field(data: torch.Tensor | np.ndarray) -> MultiModalFieldElem:
    field = MultiModalBatchedField(keep_on_cpu=isinstance(data, np.ndarray))
    return MultiModalFieldElem(data=torch.as_tensor(data), field=field)


def _key_by(fingerprints: np.ndarray, block_hashes: list[bytes]) -> None:
    """Let the prefix cache know a request's first blocks by their input rows.

    vLLM hashed the tokens, with a salt, so no block would match another request's. That stays so
    from the prompt's last whole block on, since every later block's hash is chained to that one.
    """
    chain = hashlib.sha256()
    for block in range(min(len(fingerprints) // BLOCK_TOKENS, len(block_hashes) - 1)):
        chain.update(fingerprints[block * BLOCK_TOKENS : (block + 1) * BLOCK_TOKENS].tobytes())
        block_hashes[block] = chain.digest()
