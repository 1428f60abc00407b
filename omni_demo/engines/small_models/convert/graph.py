"""Write an ONNX graph as if it were a forward pass: each call adds a node and names its result."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from safetensors import safe_open

from omni_demo.engines.small_models.checkpoints import weight_files

RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own fused operators
LONGEST_BLOCK = 128
ROTATED_TOGETHER = 64  # neighbouring channels
# Not 127: without VNNI, x86 adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_LEVELS = 64
STEP, ZERO = np.array(1 / 127, np.float32), np.array(128, np.uint8)  # -1..1 as a byte
TINY = np.array(1e-12, np.float32)


def weight_reader(checkpoint: Path, tied: Mapping[str, str] = {}) -> Callable[[str], np.ndarray]:
    """Reads one tensor at a time, so that the full-size model is never in memory.

    `tied` names, for a tensor that a checkpoint may leave out, the one that it then equals.
    """
    homes = {}
    for path in weight_files(checkpoint):
        with safe_open(path, "pt") as file:
            homes.update(dict.fromkeys(file.keys(), path))

    def read(name: str) -> np.ndarray:
        name = name if name in homes else tied.get(name, name)
        with safe_open(homes[name], "pt") as file:
            return file.get_tensor(name).to(torch.float32, copy=True).numpy()

    return read


class Graph:
    def __init__(self, weight: Callable[[str], np.ndarray], finer: bool = False) -> None:
        """`finer` linear layers lose less, but take up to three times as long over many rows."""
        self.weight = weight
        self._multiply = self._by_blocks if finer else self._rotated
        self._as_bytes: dict[str, tuple[str, str]] = {}
        self._model = onnx.ModelProto(ir_version=10, graph=onnx.GraphProto(name="graph"))
        self._graph = self._model.graph  # filled in place: a copy would double the memory

    def input(self, name: str, dtype: type, shape: list[int | str]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, dtype: type = np.float32) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.output.append(helper.make_tensor_value_info(name, element, None))
        return name

    def op(
        self, kind: str, *inputs: str | np.ndarray, outputs: tuple[str, ...] = (), **attributes: Any
    ) -> str:
        """Returns the name of the first output. An array among the inputs becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = outputs or (f"{kind}_{len(self._graph.node)}",)
        self._graph.node.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs[0]

    def fused(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        return self.op(kind, *inputs, domain=RUNTIME_DOMAIN, **attributes)

    def constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def affine(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weight(f"{layer}.weight"), self.weight(f"{layer}.bias")

    def layer_norm(self, rows: str, layer: str, epsilon: float) -> str:
        return self.op("LayerNormalization", rows, *self.affine(layer), epsilon=epsilon)

    def linear(self, rows: str, *layers: str, bias: bool = False) -> str:
        """The named linear layers side by side, in 8 bits.

        With one scale for a whole row, a model's few huge activations would flatten all the
        others. Each of the two ways to multiply has its own remedy.
        """
        product = self._multiply(rows, [self.weight(f"{layer}.weight") for layer in layers])
        if not bias:
            return product
        biases = np.concatenate([self.weight(f"{layer}.bias") for layer in layers])
        return self.op("Add", product, biases)

    def _by_blocks(self, rows: str, parts: list[np.ndarray]) -> str:
        """Weights and activations both get a scale for each short block of a row."""
        weight = np.concatenate(parts)
        width_out, width_in = weight.shape
        block = math.gcd(width_in, LONGEST_BLOCK)
        blocks = weight.reshape(width_out, -1, block)
        scales = (np.abs(blocks).max(axis=-1) + TINY) / 127  # (out, blocks)
        levels = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        sizes = {"K": width_in, "N": width_out, "bits": 8, "block_size": block}
        return self.fused("MatMulNBits", rows, levels, scales, **sizes, accuracy_level=4)  # in int8

    def _rotated(self, rows: str, parts: list[np.ndarray]) -> str:
        """Both sides are rotated alike, which spreads huge values out and keeps the product.

        That leaves a plain multiplication of bytes, for which every processor has a quick kernel.
        """
        rotation = _hadamard(math.gcd(parts[0].shape[1], ROTATED_TOGETHER))
        slices = (part[at : at + 256] for part in parts for at in range(0, len(part), 256))
        levels, scales = zip(*(_quantized(each, rotation) for each in slices), strict=True)
        if rows not in self._as_bytes:
            self._as_bytes[rows] = self._quantize(rows, rotation)
        row_bytes, peaks = self._as_bytes[rows]
        product = self.fused(
            "MatMulIntegerToFloat",
            *(row_bytes, np.concatenate(levels, axis=1), STEP, np.concatenate(scales), ZERO),
        )
        return self.op("Mul", product, peaks)

    def _quantize(self, rows: str, rotation: np.ndarray) -> tuple[str, str]:
        """The rotated rows as bytes, and each one's largest magnitude."""
        blocks = self.op("Reshape", rows, np.array([-1, len(rotation)]))
        rotated = self.op("Reshape", self.op("MatMul", blocks, rotation), self.op("Shape", rows))
        peaks = self.op("ReduceMax", self.op("Abs", rotated), np.array([-1]))
        peaks = self.op("Add", peaks, TINY)
        return self.op("QuantizeLinear", self.op("Div", rotated, peaks), STEP, ZERO), peaks

    def save(self, path: Path) -> None:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        self._model.opset_import.extend(opsets)
        # The weights go beside the graph, which could not hold more than 2 GB.
        weights = path.with_suffix(".weights")
        weights.unlink(missing_ok=True)  # onnx would append to it
        onnx.save(self._model, path, save_as_external_data=True, location=weights.name)


def _hadamard(size: int) -> np.ndarray:
    """An orthonormal matrix whose entries all have the same magnitude."""
    places = np.arange(size)
    signs = (-1.0) ** np.bitwise_count(places[:, None] & places)
    return (signs / math.sqrt(size)).astype(np.float32)


def _quantized(weight: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(out, in) weights as rotated (in, out) levels, and a scale for each output."""
    rotated = (weight.reshape(-1, len(rotation)) @ rotation).reshape(weight.shape)
    scales = (np.abs(rotated).max(axis=1) + TINY) / WEIGHT_LEVELS
    rotated /= scales[:, None]
    return np.rint(rotated, out=rotated).astype(np.int8).T.copy(), scales
