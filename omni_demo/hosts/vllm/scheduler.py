"""vLLM's scheduler, with a gate before each request and a report of what it scheduled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request


@dataclass(frozen=True)
class Work:
    """Tokens `start` to `end` of one request are computed in this step."""

    request_id: str
    start: int
    end: int
    blocks: list[int]
    block_size: int

    def slots(self, start: int) -> np.ndarray:
        """Where the KV cache keeps tokens `start` to `end`. Valid until the next step."""
        first = start // self.block_size
        block, offset = np.divmod(np.arange(start, self.end), self.block_size)
        return np.array(self.blocks[first:])[block - first] * self.block_size + offset


class GatedScheduler(Scheduler):
    # Told a request's id and how many tokens it has yet to compute.
    may_run: Callable[[str, int], bool]
    # Called between scheduling and the forward pass.
    on_scheduled: Callable[[list[Work]], None]

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        for request in self.running:
            # The base class advances current_step by one, then skips who is not yet eligible.
            request.next_decode_eligible_step = 0 if self._open(request) else self.current_step + 2
        output = super().schedule(*args, **kwargs)
        for new in output.scheduled_new_reqs:
            # vLLM strips media that the prefix cache covers, and does not send it again when a
            # preempted request finds that cache gone. In one process, sending it costs nothing.
            new.mm_features = self.requests[new.req_id].mm_features
        scheduled = output.num_scheduled_tokens.items()
        self.on_scheduled([self._work(request_id, count) for request_id, count in scheduled])
        return output

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        # New and preempted requests pass through here; next_decode_eligible_step misses them.
        return self._open(request) and super()._handle_blocked_waiting_request(request)

    def _open(self, request: Request) -> bool:
        to_compute = request.num_tokens - request.num_computed_tokens
        return self.may_run(_as_given(request.request_id), to_compute)

    def _work(self, request_id: str, count: int) -> Work:
        end = self.requests[request_id].num_computed_tokens  # already counts this step
        (blocks,) = self.kv_cache_manager.get_block_ids(request_id)
        return Work(_as_given(request_id), end - count, end, blocks, self.block_size)


def _as_given(request_id: str) -> str:
    return request_id.rpartition("-")[0]  # vLLM appends a random suffix
