"""Whether a profile can run on this machine, and on which host. All is known before a download."""

import os
import runpy
import shutil
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import psutil

from omni_demo.hosts.gpu import BF16_CAPABILITY, ZERO_GPU, Gpu, find_gpu
from omni_demo.hosts.memory import GB, cannot_run, too_small
from omni_demo.profiles.schema import HostedProfile, HostName, OmniProfile

LEAST_DRIVER = {12: 525, 13: 580}  # by the major version of CUDA that torch was built for
LEAST_RAM_BYTES = 6 * GB  # an estimate, for CUDA's libraries and the weights on their way through
MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")  # a container sees all of its host's memory

P = TypeVar("P", bound=HostedProfile)


def check_machine(profile: P) -> tuple[P, Gpu | None]:
    """The profile with its host settled, and the GPU to plan for. Or a refusal."""
    gpu = find_gpu() if _device(profile) == "auto" else None
    if reason := obstacle(profile, gpu):
        raise cannot_run(profile, reason)
    return profile.model_copy(update={"host": host_for(profile, gpu)}), gpu


def host_for(profile: HostedProfile, gpu: Gpu | None) -> HostName:
    """The profile's own. Otherwise vLLM, unless only the torch host can run it."""
    only_torch = vllm_obstacle(profile, gpu) and not torch_obstacle(profile)
    return profile.host or ("torch" if only_torch else "vllm")


def obstacle(profile: HostedProfile, gpu: Gpu | None) -> str | None:
    """Why the profile cannot run here."""
    if host_for(profile, gpu) == "torch":
        return torch_obstacle(profile) or _gpu_obstacle(profile, gpu)
    return _gpu_obstacle(profile, gpu) or vllm_obstacle(profile, gpu)


def vllm_obstacle(profile: HostedProfile, gpu: Gpu | None) -> str | None:
    if _device(profile) != "auto":
        return "only the torch host takes a profile's `device`"
    if gpu == ZERO_GPU:
        return "vLLM cannot run on ZeroGPU"
    if not find_spec("vllm"):
        return "vLLM (this package's `gpu` extra) is not installed"
    return _triton_obstacle() if gpu and profile.least_gigabytes else None


def _triton_obstacle() -> str | None:
    """On a GPU, vLLM's Triton builds a Python module in C. These are the places where it looks."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "vLLM needs a C compiler (install gcc, or point CC at one)"
    if not (_python_headers() / "Python.h").is_file():
        package = f"python3.{sys.version_info.minor}-dev"
        return f"vLLM needs Python.h (install Python's headers: {package} on Debian or Ubuntu)"
    return None


def torch_obstacle(profile: HostedProfile) -> str | None:
    if not isinstance(profile, OmniProfile):
        return "the torch host runs only Qwen2.5-Omni"
    if profile.quantization or _is_packed(profile.model):
        return "the torch host takes only unquantized weights"
    return None


def _gpu_obstacle(profile: HostedProfile, gpu: Gpu | None) -> str | None:
    """On either host. A profile that names its device is taken at its word."""
    if not (needed := profile.least_gigabytes) or _device(profile) != "auto":
        return None
    if not gpu:
        return "there is no NVIDIA GPU"
    if gpu.capability < BF16_CAPABILITY:
        return f"the {gpu.name} is too old for bf16"
    if not (cuda := _cuda_of_torch()):
        return "this PyTorch was built without CUDA (install the build from PyPI)"
    if gpu.driver < (driver := LEAST_DRIVER.get(cuda, 0)):
        return f"the NVIDIA driver is {gpu.driver}, and PyTorch needs {driver} or later (update it)"
    if gpu.free_bytes < needed * GB:
        return too_small(gpu, needed)
    if (ram := _free_ram_bytes()) < LEAST_RAM_BYTES:
        return (
            f"it needs {LEAST_RAM_BYTES / GB:.0f} GB of RAM, and {ram / GB:.1f} GB is free "
            "(close other programs, or raise the container's limit)"
        )
    return None


def _device(profile: HostedProfile) -> str:
    return profile.device if isinstance(profile, OmniProfile) else "auto"


def _is_packed(model: str) -> bool:
    """A folder says so in its configuration. Of a model on the hub we have only the name."""
    config = Path(model, "config.json")
    if config.is_file():
        return b'"quant_method"' in config.read_bytes()
    return any(method in model.lower() for method in ("-awq", "-gptq"))


def _free_ram_bytes() -> int:
    limit = MEMORY_LIMIT.read_text().strip() if MEMORY_LIMIT.is_file() else "max"
    available = psutil.virtual_memory().available
    if limit == "max":
        return available
    # Not `memory.current`, which counts the page cache too.
    used = dict(map(str.split, MEMORY_LIMIT.with_name("memory.stat").read_text().splitlines()))
    return min(available, int(limit) - int(used["anon"]))


def _python_headers() -> Path:
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's
    return Path(sysconfig.get_path("include", scheme))


@cache
def _cuda_of_torch() -> int | None:
    """Read from torch's own file, as importing it takes seconds."""
    spec = find_spec("torch")
    assert spec and spec.origin
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    return int(version.split(".")[0]) if version else None
