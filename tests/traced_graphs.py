"""`Graphed` with no GPU: put `record_a_trace` in the place of its `_record`.

A traced graph stands in for a CUDA graph. It has the same two traps: Python values are frozen when
it is recorded, and each replay writes over the outputs of the last. Tracing also fails on any read
of a tensor's value, which on a GPU would be a wait.
"""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from omni_demo.hosts import graphs


def record_a_trace(self, inputs):
    with torch.inference_mode(False):
        traced = make_fx(lambda *given: self._function(*given))(*(x.clone() for x in inputs))
    outputs = traced(*inputs)

    def replay():
        for output, fresh in zip(outputs, traced(*inputs), strict=True):
            output.copy_(fresh)

    return graphs._Graph(inputs, outputs, replay)
