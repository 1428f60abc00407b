"""ONNX Runtime's sessions: how many cores they get, and how they let go of them in mid-run."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import psutil

from omni_demo.engines.small_models.worker import is_interrupted, run_options, wait_if_interrupted

MOST_THREADS = 8  # models this small are bound by memory bandwidth before then
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container sees all of its host's cores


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


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Left to spin after a run, this model's threads would take the cores from the next model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # it keeps a plan for each input length, without bound
    return InterruptibleSession(model, options, providers=["CPUExecutionProvider"])
