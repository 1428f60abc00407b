"""ONNX Runtime's sessions: the cores that they get, and ending a cancelled job's run midway."""

import math
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import onnxruntime
import psutil
from onnxruntime import InferenceSession, RunOptions

# Those of the job whose step is running. Any thread may set their `terminate`.
run_options: ContextVar[RunOptions | None] = ContextVar("run_options", default=None)


def stop_if_cancelled() -> None:
    """For models that ONNX Runtime does not run."""
    if (options := run_options.get()) and options.terminate:
        raise InterruptedError("The answer was cancelled.")


class InterruptibleSession(InferenceSession):
    """Raises at its next operator once the running job is cancelled, even when Piper runs it."""

    def run(self, output_names: Any, input_feed: Any) -> Any:
        return super().run(output_names, input_feed, run_options.get())

    def run_with_iobinding(self, iobinding: Any) -> None:
        super().run_with_iobinding(iobinding, run_options.get())


MOST_THREADS = 8  # models this small are bound by memory bandwidth before then
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container sees all of its host's cores


def default_threads() -> int:
    process = psutil.Process()
    cores = psutil.cpu_count(logical=False) or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else cores
    quota, period = CPU_QUOTA.read_text().split() if CPU_QUOTA.exists() else ("max", "")
    paid_for = cores if quota == "max" else math.ceil(int(quota) / int(period))
    return min(cores, allowed, paid_for, MOST_THREADS)


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Left to spin after a run, this model's threads would take the cores from the next model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # it keeps a plan for each input length, without bound
    return InterruptibleSession(model, options, providers=["CPUExecutionProvider"])
