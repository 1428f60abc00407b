"""The one place that knows about CUDA graphs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
RowShapes = tuple[torch.Size, ...]


@dataclass(frozen=True)
class _Graph:
    inputs: Sequence[Tensor]
    outputs: Outputs
    replay: Callable[[], None]


class Graphed:
    """A function of batched tensors, replayed from a graph where one was captured for the shapes.

    Rows must not affect each other, since a batch runs in the smallest graph that holds it, beside
    whatever rows were there before. The graphs share memory: outputs last until the next call.
    """

    def __init__(self, function: Callable[..., Outputs]) -> None:
        self._function = function
        self._graphs: dict[RowShapes, dict[int, _Graph]] = {}  # then by number of rows
        self._buffers: dict[tuple[int, torch.Size], Tensor] = {}  # by argument and shape
        self._pool: torch.cuda._POOL_HANDLE | None = None

    def capture(self, *examples: Tensor) -> None:
        """Record a graph for these shapes, on the current stream. The GPU must be ours alone."""
        graphs, rows = self._graphs.setdefault(_row_shapes(examples), {}), len(examples[0])
        if rows not in graphs:
            inputs = [self._buffers.setdefault((i, x.shape), x) for i, x in enumerate(examples)]
            graphs[rows] = self._record(inputs)

    def __call__(self, *inputs: Tensor) -> Outputs:
        graphs, rows = self._graphs.get(_row_shapes(inputs), {}), len(inputs[0])
        fitting = [size for size in graphs if size >= rows]
        if not fitting:
            return self._function(*inputs)
        graph = graphs[min(fitting)]
        for buffer, given in zip(graph.inputs, inputs, strict=True):
            buffer[:rows].copy_(given)
        graph.replay()
        return tuple(output[:rows] for output in graph.outputs)

    def _record(self, inputs: Sequence[Tensor]) -> _Graph:
        self._function(*inputs)  # cuBLAS and cuDNN set themselves up on first use, outside a graph
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=torch.cuda.current_stream()):
            outputs = self._function(*inputs)
        self._pool = graph.pool()
        return _Graph(inputs, outputs, graph.replay)


def batch_sizes(most: int) -> list[int]:
    """Those to capture. Largest first, so that the smaller graphs fit in memory already there."""
    return [most, *(2**power for power in reversed(range((most - 1).bit_length())))]


@contextmanager
def side_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """For capturing, which the default stream cannot do, and for other set-up. None on a CPU.

    It waits on the way in and out: the caller's stream may still be writing inputs, or free them.
    """
    if stream is None:
        yield
        return
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


def _row_shapes(tensors: Sequence[Tensor]) -> RowShapes:
    return tuple(tensor.shape[1:] for tensor in tensors)
