"""The thread that loads and steps vLLM. It must be one thread, as a CUDA stream belongs to one."""

import gc
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

import torch

from omni_demo.errors import EngineError


def start_thread(load: Callable[[ExitStack], None], serve: Callable[[], None]) -> threading.Thread:
    """Returns once `load` has, or raises what it raised. It stacks up what to close at the end."""
    ready: Future[None] = Future()

    def run() -> None:
        try:
            with ExitStack() as so_far:
                so_far.callback(_give_memory_back)
                load(so_far)
                loaded = so_far.pop_all()
        except Exception as error:  # noqa: BLE001 (raised to the caller)
            ready.set_exception(error)
            return
        ready.set_result(None)
        with loaded, torch.inference_mode():
            serve()

    thread = threading.Thread(target=run, name="vllm", daemon=True)
    thread.start()
    ready.result()
    return thread


def stopped(failure: BaseException | None) -> EngineError:
    """What to tell those who ask once the thread has ended."""
    cause = f" ({type(failure).__name__})" if failure else ""
    error = EngineError(f"The model has stopped{cause}, and must be started again.")
    error.__cause__ = failure
    return error


def _give_memory_back() -> None:
    gc.collect()
    torch.cuda.empty_cache()
