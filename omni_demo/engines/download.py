"""Model files, from a folder or from the Hugging Face hub.

The hub's client cannot be stopped in mid-file, and only it would remove its partial files. So a
download runs in a process of its own, which removes them and leaves as soon as ours has gone.
"""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from huggingface_hub import HfApi, constants, get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from tqdm import tqdm

from omni_demo.errors import EngineError, is_disk_full

if TYPE_CHECKING:  # the download's process has no use for the media libraries
    from omni_demo.engines.protocol import Progress

SMALL_FILES_BYTES = 10_000_000
MAKE_ROOM = "Free some space, or set HF_HOME to a folder on another disk, and start again."
ADVICE_BY_STATUS = {
    402: "the hub asks for payment (402). Check the plan and billing of your account, or of the "
    "model's owner, or name a folder that holds the model.",
    429: "the hub has had too many requests from here (429). Wait a few minutes and start again: "
    "finished files are kept. Setting HF_TOKEN raises the limit.",
}


def fetch(
    source: str, patterns: list[str], progress: "Progress", revision: str | None = None
) -> Path:
    """The folder that holds `source`'s files matching `patterns`, downloaded if need be."""
    if Path(source).is_dir():
        return Path(source)
    with suppress(CachedRepoTreeNotFoundError, LocalEntryNotFoundError, HFValidationError):
        if not constants.HF_HUB_OFFLINE:
            # With no listing of the files, the hub's client takes half a snapshot for a whole one.
            get_cached_repo_tree(source, revision=revision)
        cached = partial(snapshot_download, revision=revision, local_files_only=True)
        return Path(cached(source, allow_patterns=patterns))

    step = f"Downloading {source}"
    progress(step, None)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, source, revision or "main", *patterns],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,  # closes when this block or this process ends, in whatever way
        stdout=subprocess.PIPE,
        start_new_session=True,  # so that it outlives a signal to our group, and can clean up
    ) as download:
        for line in download.stdout or ():
            match json.loads(line):
                case {"share": share}:
                    progress(step, share)
                case {"folder": folder}:
                    return Path(folder)
                case {"failure": advice}:
                    raise EngineError(f"Could not download {source}: {advice}")
    raise EngineError(f"Could not download {source}: the download was stopped. Start again.")


def current_commit(source: str, revision: str | None) -> str:
    """What a branch or a tag stands for now. With no network, what it stood for last."""
    with _asking_about(source):
        offline = constants.HF_HUB_OFFLINE
        return (
            HfApi().resolve_revision(source, revision=revision, local_files_only=offline).resolved
        )


def listing(source: str, fetched: Path) -> list[str]:
    """Every file of the commit that `fetch` gave as `fetched`, downloaded or not."""
    try:
        return [file.path for file in get_cached_repo_tree(source, revision=fetched.name)]
    except CachedRepoTreeNotFoundError:  # offline, in a cache that another program filled
        return [path.relative_to(fetched).as_posix() for path in fetched.rglob("*")]


def tensor_shapes(source: str, file: str, revision: str) -> dict[str, list[int]]:
    """From the start of a safetensors file, without the rest."""
    with _asking_about(source):
        header = HfApi().parse_safetensors_file_metadata(source, file, revision=revision)
    return {name: tensor.shape for name, tensor in header.tensors.items()}


@contextmanager
def _asking_about(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client and its HTTP library share no base
        raise EngineError(f"Could not download {source}: {_advice(error)}") from error


def _download(source: str, revision: str, *patterns: str) -> None:
    """The whole of the download's process."""

    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        _leave()

    signal.signal(signal.SIGTERM, _leave)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    download = partial(
        snapshot_download, source, revision=revision, allow_patterns=list(patterns), tqdm_class=_Bar
    )
    try:
        _check_room(download(dry_run=True))
        _tell(folder=download())
    except Exception as error:  # noqa: BLE001 (the client, its HTTP library and Xet share no base)
        _tell(failure=_advice(error))


def _check_room(files: Any) -> None:
    """Only what is not yet in the cache counts."""
    cache = Path(constants.HF_HUB_CACHE).absolute()
    needed = sum(file.file_size or 0 for file in files if file.will_download)
    free = shutil.disk_usage(next(filter(Path.exists, [cache, *cache.parents]))).free
    if needed > free:
        raise EngineError(
            f"it needs {tqdm.format_sizeof(needed, 'B')} more, and the disk that holds {cache} has "
            f"{tqdm.format_sizeof(free, 'B')} free. {MAKE_ROOM}"
        )


def _leave(*_signal: object) -> None:
    # The client holds a partial file open, and its name is unique to this download.
    for file in psutil.Process().open_files():
        if file.path.endswith(".incomplete"):
            Path(file.path).unlink(missing_ok=True)
    os._exit(1)


def _tell(**news: object) -> None:
    with suppress(BrokenPipeError):  # the parent has gone, and `_leave` is on its way
        os.write(sys.stdout.fileno(), f"{json.dumps(news)}\n".encode())


class _Bar(tqdm):
    """Stands for the client's three bars. It draws none, and passes on that of bytes written."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, file=io.StringIO(), disable=False)

    def update(self, n: float | None = 1) -> None:
        super().update(n)
        # The total grows as files start, and the small ones may be done before the large start.
        if self.desc.startswith("Reconstructing") and self.total and self.n > SMALL_FILES_BYTES:
            _tell(share=min(1, self.n / self.total))


def _advice(error: BaseException) -> str:
    if isinstance(error, EngineError):
        return str(error)
    if is_disk_full(error):
        return f"the disk that holds {constants.HF_HUB_CACHE} is full. {MAKE_ROOM}"
    if isinstance(error, PermissionError):
        return f"{constants.HF_HUB_CACHE} is not writable. Set HF_HOME to a folder that is."
    if isinstance(error, HfHubHTTPError) and error.response.status_code in ADVICE_BY_STATUS:
        return ADVICE_BY_STATUS[error.response.status_code]
    if isinstance(error, RevisionNotFoundError):
        return "it has no such revision. Name one of its branches, tags or commits."
    if isinstance(error, RepositoryNotFoundError | HFValidationError):
        return (
            "it is neither a folder nor a model open to you on the hub. "
            "Check the name, or set HF_TOKEN if the model is private or gated."
        )
    if error.__cause__:
        return _advice(error.__cause__)
    cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
    return f"{cause}. Check the network and start again: finished files are kept."


if __name__ == "__main__":
    _download(*sys.argv[1:])
