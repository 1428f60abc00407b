"""Run GPU code at real size with no GPU: tensors on `cuda` have shapes and types, but no values.

    with FakeCuda() as cuda:
        model = move(model_on_meta)
        model(torch.zeros(3, device="cuda"))
    assert not cuda.waits

Tensors on the CPU stay real. Mixing the two raises, and so does `.item()` on the device.
What is copied back from it is zeros.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_)
PRODUCTS = (aten.linear, aten.matmul, aten.mm, aten.addmm, aten.bmm, aten.conv1d, aten.convolution)


class FakeCuda(FakeTensorMode):
    def __init__(self):
        super().__init__(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.waits = []  # the operations at which the host would wait for the device
        self._is_nested = False

    def dispatch(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if self._is_nested:  # torch is breaking an operation down
            return super().dispatch(func, types, args, kwargs)
        given = tree_leaves((args, kwargs))
        if not any(map(_is_fake, given)):
            return func(*args, **kwargs)
        dtypes = {one.dtype for one in given if torch.is_tensor(one)}
        if func.overloadpacket in PRODUCTS and len(dtypes) > 1:
            raise RuntimeError(f"{func} got more than one dtype: {dtypes}")
        args, kwargs = tree_map_only(torch.Tensor, self._as_fake, (args, kwargs))
        self._is_nested = True
        try:
            result = super().dispatch(func, types, args, kwargs)
        finally:
            self._is_nested = False
        if _waits(func, args, kwargs, result):
            self.waits.append(str(func))
        if isinstance(result, FakeTensor) and result.is_cpu:  # it was copied back
            return torch.zeros(result.shape, dtype=result.dtype)
        return result

    def _as_fake(self, tensor):
        if _is_fake(tensor):
            return tensor
        return FakeTensor(self, torch.empty_like(tensor, device="meta"), tensor.device)


@contextmanager
def fake_cuda_with_streams():
    """For code that makes CUDA streams, which are mocks here."""
    streams = patch.multiple(torch.cuda, Stream=Mock(), current_stream=Mock(), stream=nullcontext)
    with streams, FakeCuda() as cuda:
        yield cuda


def move(module):
    """Put a module's parameters and buffers on the fake device. They may be on `meta`."""
    for part in module.modules():
        for held in (part._parameters, part._buffers):
            for name, tensor in held.items():
                if tensor is not None:
                    held[name] = torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
    return module


def _is_fake(value):
    if isinstance(value, torch.device):
        return value.type == "cuda"
    return isinstance(value, FakeTensor)


def _waits(func, args, kwargs, result):
    """A blocking copy either way. Indices that are on the host are copied like that."""
    if func.overloadpacket in INDEXING:
        return any(index is not None and not index.is_cuda for index in args[1])
    if func.overloadpacket in (aten.to, aten._to_copy, aten.copy_):
        names = [argument.name for argument in func._schema.arguments]
        named = dict(zip(names, args, strict=False)) | kwargs
        source = named.get("src", args[0])
        return source.is_cuda != result.is_cuda and not named.get("non_blocking")
    return False
