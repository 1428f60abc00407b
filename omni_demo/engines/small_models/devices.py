"""Where Whisper and the writer run. Where there is no GPU, finding that out imports no torch."""

import logging
import math
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from omni_demo.engines.small_models.checkpoints import weight_files
from omni_demo.engines.small_models.worker import wait_if_interrupted
from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import BF16_CAPABILITY, find_gpu
from omni_demo.hosts.memory import GB

WORKING_BYTES = 2 * GB  # beside the weights: the runtime, activations, keys and values

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    kind: str  # as torch names it
    name: str
    dtype: str  # of a model that torch runs there
    free_bytes: int | None = None  # where it is known without torch

    def is_lost(self) -> bool:
        """After some errors, CUDA refuses all work until the process is restarted."""
        if self.kind != "cuda":
            return False
        import torch

        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False


CPU = Device("cpu", "CPU", "float32")


def choose_device(asked: str, checkpoints: Iterable[Path]) -> Device:
    """`auto` falls back to the CPU, and says why. A device that is asked for by name does not."""
    gpu = None if asked == "cpu" else _find_accelerator()
    if gpu is None or asked not in ("auto", gpu.kind):
        if asked in ("auto", "cpu"):
            return CPU
        raise EngineError(f"The profile asks for the device {asked}, and this machine has none.")
    obstacle = _obstacle(gpu, checkpoints)
    if obstacle is None:
        return gpu
    if asked != "auto":
        raise EngineError(f"The {gpu.name} cannot be used: {obstacle}.")
    log.warning("Using the CPU, because the %s cannot be used: %s.", gpu.name, obstacle)
    return CPU


def _find_accelerator() -> Device | None:
    if gpu := find_gpu():
        # Not float16 on an old card: some models' activations overflow it.
        dtype = "bfloat16" if gpu.capability >= BF16_CAPABILITY else "float32"
        return Device("cuda", gpu.name, dtype, gpu.free_bytes)
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return Device("mps", "Apple GPU", "bfloat16")
    return None


def _obstacle(gpu: Device, checkpoints: Iterable[Path]) -> str | None:
    import torch

    dtype = getattr(torch, gpu.dtype)
    try:
        free_bytes = (
            torch.mps.recommended_max_memory() if gpu.free_bytes is None else gpu.free_bytes
        )
        needed_bytes = dtype.itemsize * sum(map(_parameters, checkpoints)) + WORKING_BYTES
        if needed_bytes > free_bytes:
            return (
                f"the models need {needed_bytes / GB:.1f} GB, and {free_bytes / GB:.1f} GB is free"
            )
        # Only real work shows that this build of torch, the driver and the card go together.
        square = torch.ones(8, 8, dtype=dtype, device=gpu.kind)
        (square @ square).sum().item()
    except (RuntimeError, AssertionError, TypeError) as error:  # torch raises all three for this
        return str(error).splitlines()[0].rstrip(".")
    return None


def _parameters(checkpoint: Path) -> int:
    count = 0
    for path in weight_files(checkpoint):
        with safe_open(path, "numpy") as file:
            count += sum(math.prod(part.get_shape()) for part in map(file.get_slice, file.keys()))
    return count


def load_model(auto_class: Any, checkpoint: Path, device: Device) -> Any:
    """A model that stops at its next linear layer when its job is interrupted."""
    import torch

    model = auto_class.from_pretrained(checkpoint, dtype=device.dtype, trust_remote_code=False)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda *_: wait_if_interrupted())
    return model.to(device.kind)


def newest_logits(outputs: Any) -> np.ndarray:
    """(batch, vocabulary)"""
    return outputs.logits[:, -1].float().cpu().numpy()
