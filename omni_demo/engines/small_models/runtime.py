"""ONNX Runtime's sessions: the cores and memory that they get, and how they stop in mid-run."""

import ctypes
import math
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime
import psutil

from omni_demo.engines.small_models.worker import is_interrupted, run_options, wait_if_interrupted

MOST_THREADS = 8  # models this small are bound by memory bandwidth before then
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container sees all of its host's cores
M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES = -3, 2**20  # for glibc's mallopt


def default_threads() -> int:
    process = psutil.Process()
    cores = psutil.cpu_count(logical=False) or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else cores
    quota, period = CPU_QUOTA.read_text().split() if CPU_QUOTA.exists() else ("max", "")
    paid_for = cores if quota == "max" else math.ceil(int(quota) / int(period))
    return min(cores, allowed, paid_for, MOST_THREADS)


class InterruptibleSession(onnxruntime.InferenceSession):
    """Stops at its next operator when its job is interrupted, even when Piper runs it."""

    def run(self, output_names: Any, input_feed: Any) -> Any:
        return _until_done(super().run, output_names, input_feed)

    def run_with_iobinding(self, iobinding: Any) -> None:
        _until_done(super().run_with_iobinding, iobinding)


def _until_done(run: Callable[..., Any], *inputs: Any) -> Any:
    """A run cannot be resumed, so one that was interrupted begins again at the job's next turn."""
    while True:
        wait_if_interrupted()
        try:
            return run(*inputs, run_options.get())
        except Exception:  # no class of ONNX Runtime's tells an interruption from a failure
            if not is_interrupted():
                raise


def give_back_freed_memory() -> None:
    """glibc would keep the large blocks that an answer frees, in the heap of its thread."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES)


@cache
def _share_working_memory() -> None:
    """One model runs at a time, and an arena of its own would keep the most that it ever used."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


def open_session(model: Path, threads: int, arena: bool = True) -> onnxruntime.InferenceSession:
    """With no `arena`, a run is a little slower, but gives its working memory back."""
    _share_working_memory()
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = arena
    options.add_session_config_entry("session.use_env_allocators", str(int(arena)))
    options.intra_op_num_threads = threads
    # Left to spin after a run, this model's threads would take the cores from the next model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # it keeps a plan for each input length, without bound
    return InterruptibleSession(model, options, providers=["CPUExecutionProvider"])
