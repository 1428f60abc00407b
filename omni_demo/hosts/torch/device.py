"""Which device the torch host uses, and getting data there without waiting for it."""

import numpy as np
import torch

from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import THREADS_BESIDE_GPU
from omni_demo.profiles.schema import OmniProfile


def device_for(profile: OmniProfile) -> torch.device:
    """Refuses, rather than leave a model that needs a GPU to crawl on the CPU."""
    name = profile.device
    if name == "auto":
        name = "cuda" if profile.least_gigabytes or torch.cuda.is_available() else "cpu"
    if not torch.get_device_module(name).is_available():
        raise EngineError(f"{profile.title} cannot run here: PyTorch finds no {name} device.")
    return torch.device(name)


def set_up_cuda(dtype: torch.dtype) -> None:
    torch.set_num_threads(min(torch.get_num_threads(), THREADS_BESIDE_GPU))
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new length of prompt
    if dtype == torch.float32:  # convolutions would otherwise round products to 10 bits
        torch.backends.cudnn.allow_tf32 = False


def on_device(data: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    # CUDA has taken its copy by the time that this returns. Metal may read the original later.
    return torch.as_tensor(data).to(device, non_blocking=device.type == "cuda")
