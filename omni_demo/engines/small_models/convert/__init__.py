"""Published checkpoints, converted once into 8-bit models for the CPU, and cached."""

import hashlib
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from filelock import FileLock
from huggingface_hub import constants

import omni_demo
from omni_demo.engines.download import fetch
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import CHECKPOINT_FILES
from omni_demo.errors import EngineError, is_disk_full

Kind = Literal["whisper", "smolvlm", "decoder"]
FORMATS = {"whisper": 3, "smolvlm": 3, "decoder": 1}  # raise one when its output changes

Model = TypeVar("Model")
log = logging.getLogger(__name__)


def load_converted(
    kind: Kind, source: str, load: Callable[[Path], Model], progress: Progress
) -> Model:
    """`load` is given the converted model's folder. One that it refuses is converted again."""
    folder = _converted(kind, source, progress)
    try:
        return load(folder)
    except Exception:  # noqa: BLE001 - each kind of file fails in its own library's way
        log.warning("%s could not be loaded, so it is converted again.", folder)
    shutil.rmtree(folder)
    _converted(kind, source, progress)
    try:
        return load(folder)
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise EngineError(f"Could not load {folder}, even converted anew: {cause}.") from error


def _converted(kind: Kind, source: str, progress: Progress) -> Path:
    """The folder that holds the converted form of a hub model or a checkpoint folder."""
    checkpoint = fetch(source, CHECKPOINT_FILES, progress)
    cache = Path(constants.HF_ASSETS_CACHE) / "omni-demo"
    folder = cache / f"{kind}-{FORMATS[kind]}-{_fingerprint(checkpoint)}"
    if folder.is_dir():
        return folder
    progress(f"Converting {source} for this CPU (first run only)", None)
    draft = folder.with_suffix(".draft")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():  # another process may have made it while this one waited
                try:
                    _run_converter(kind, checkpoint, draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        advice = (
            f"the disk that holds {cache} is full. Free some space, or set HF_HOME to another disk"
            if is_disk_full(error)
            else str(error).rstrip(".")
        )
        raise EngineError(f"Could not convert {source}: {advice}.") from error
    return folder


def _fingerprint(checkpoint: Path) -> str:
    files = sorted(path for pattern in CHECKPOINT_FILES for path in checkpoint.glob(pattern))
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _run_converter(kind: Kind, checkpoint: Path, destination: Path) -> None:
    """In a process of its own, which takes torch and the full-size weights away when it ends."""
    destination.mkdir(exist_ok=True)
    result = subprocess.run(
        [sys.executable, "-m", f"{__name__}.{kind}", checkpoint.absolute(), destination.absolute()],
        cwd=Path(omni_demo.__file__).parents[1],  # finds the package even if it is not installed
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        stopped = f"the converter stopped with status {result.returncode}; is memory short?"
        lines = result.stderr.strip().splitlines()
        raise ChildProcessError(lines[-1] if lines and result.returncode == 1 else stopped)
