"""What the machine's GPU offers, learnt without importing torch or claiming the device."""

import logging
import os
import shutil
import subprocess
from dataclasses import dataclass

BF16_CAPABILITY = 8.0  # Ampere
THREADS_BESIDE_GPU = 4  # enough to cut up media; more would spin, and use up a container's quota

# CUDA must number the cards as nvidia-smi does, or we would plan for one and load on another.
os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    name: str
    free_bytes: int
    capability: float
    driver: int  # its major version


# The least that ZeroGPU lends. It is attached only during a call, so nvidia-smi cannot be asked.
ZERO_GPU = Gpu("ZeroGPU", 48 * 10**9, capability=9.0, driver=580)


def on_zero_gpu() -> bool:
    """Whether this is a Space whose GPU is lent for each call. `spaces` reads the same variable."""
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def find_gpu() -> Gpu | None:
    """The first visible NVIDIA GPU."""
    if on_zero_gpu():
        return ZERO_GPU
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not shutil.which("nvidia-smi") or device in ("", "-1"):
        return None
    query = "--query-gpu=name,memory.free,compute_cap,driver_version"
    report = subprocess.run(
        ["nvidia-smi", f"--id={device}", query, "--format=csv,noheader,nounits"],
        capture_output=True,
        text=True,
        check=False,
    )
    try:
        name, mebibytes, capability, driver = report.stdout.rsplit(",", 3)
        return Gpu(name, int(mebibytes) * 2**20, float(capability), int(driver.split(".")[0]))
    except ValueError:  # no such device, or one with no figure for its memory, as under MIG
        said = " ".join((report.stdout + report.stderr).split())
        logger.warning("No GPU is used, because nvidia-smi gave no free memory. It said: %s", said)
        return None
