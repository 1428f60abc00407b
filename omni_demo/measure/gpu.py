"""`python -m omni_demo.measure.gpu`: how a model runs on this GPU.

The weights are random and of the real size, so nothing is downloaded. `--tiny` runs on a CPU.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
import transformers

from omni_demo.errors import EngineError, OmniError
from omni_demo.hosts.loop import give_memory_back

TIME_LIMIT_S = 460  # with the imports, under 8 minutes

Phase = Callable[[], Iterator[str]]  # it yields its results as it gets them


def phases_of(model: str, folder: Path, tiny: bool) -> Sequence[Phase]:
    """Imported only now, since Qwen3's need fewer libraries."""
    if model == "qwen2.5":
        from omni_demo.measure import gpu_qwen2_5

        return gpu_qwen2_5.Measurement(folder, tiny).phases
    from omni_demo.measure import qwen3_speech

    if not (tiny or torch.cuda.is_available()):
        raise EngineError("PyTorch finds no NVIDIA GPU. --tiny runs the same code on a CPU.")
    return qwen3_speech.Measurement(tiny).phases


def measure(phases: Sequence[Phase], tiny: bool) -> bool:
    """Whether every phase passed. One that fails is reported, and the next goes on."""
    since, passed = time.perf_counter(), True
    device = "The CPU, at tiny size" if tiny else torch.cuda.get_device_name()
    print(
        f"{device}; torch {torch.__version__}; transformers {transformers.__version__}", flush=True
    )
    for phase in phases:
        try:
            for line in phase():
                print(f"[{time.perf_counter() - since:3.0f} s] {line}", flush=True)
        except Exception as error:  # noqa: BLE001 (printed, and the exit status says so)
            traceback.print_exc()
            print(f"FAILED, {phase.__name__}: {error}", flush=True)
            passed = False
        give_memory_back()
    return passed


def _give_up(folder: str) -> None:
    """A thread that waits for the device cannot be interrupted."""
    print(f"FAILED: stopped after {TIME_LIMIT_S} s. The results above stand.", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["qwen2.5", "qwen3"], default="qwen2.5")
    parser.add_argument("--tiny", action="store_true", help="a tiny model, on the CPU")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory(prefix="omni-gpu-") as folder:
        timer = threading.Timer(TIME_LIMIT_S, _give_up, [folder])
        timer.daemon = True
        timer.start()
        try:
            phases = phases_of(options.model, Path(folder), options.tiny)
            sys.exit(0 if measure(phases, options.tiny) else 1)
        except OmniError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
