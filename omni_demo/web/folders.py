"""Where uploads and answers are kept on disk."""

import os
import secrets
import shutil
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from omni_demo.errors import EngineError

LOCK = "server.lock"  # held while its server lives. The system frees it however that ends
IN_USE = "server.locked"  # written once the lock is held, so that a server that is starting is safe
LEAST_FREE_BYTES = 1_000_000


class ServerFolder:
    """A temporary folder for one server's life. Those that killed servers left are removed."""

    def __init__(self) -> None:
        # tempfile would pass over a full TMPDIR unasked, for another disk or the working directory.
        parent = Path(os.environ.get("TMPDIR") or "/tmp")
        cleanup = ExitStack()
        self.delete = weakref.finalize(self, cleanup.close)
        try:
            parent = parent.absolute() if parent.is_dir() else Path(tempfile.gettempdir())
            _remove_abandoned(parent)
            self.path = Path(tempfile.mkdtemp(prefix="omni-", dir=parent))
            cleanup.callback(shutil.rmtree, self.path, ignore_errors=True)
            cleanup.enter_context(FileLock(self.path / LOCK, thread_local=False))
            (self.path / IN_USE).write_bytes(bytes(LEAST_FREE_BYTES))  # which shows there is room
        except OSError as error:
            self.delete()
            raise EngineError(
                f"Cannot write temporary files in {parent}: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder."
            ) from error


def _remove_abandoned(parent: Path) -> None:
    for mark in list(parent.glob(f"omni-*/{IN_USE}")):
        with suppress(Timeout, PermissionError):  # a live server's, or another user's
            with FileLock(mark.with_name(LOCK), blocking=False):
                pass
            shutil.rmtree(mark.parent, ignore_errors=True)


class Folder:
    """A folder with a random name, which is deleted once nothing refers to it."""

    def __init__(self, path: Path, url: str) -> None:
        self.path = path
        self.url = url
        path.mkdir()
        self.delete = weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)

    def child(self) -> "Folder":
        name = secrets.token_hex(16)
        return Folder(self.path / name, f"{self.url}/{name}")

    def size_bytes(self) -> int:
        total_bytes = 0
        for folder, _, names in os.walk(self.path):
            for name in names:
                with suppress(FileNotFoundError):  # deleted meanwhile
                    file = Path(folder, name).stat()
                    total_bytes += file.st_size // (file.st_nlink or 1)
        return total_bytes
