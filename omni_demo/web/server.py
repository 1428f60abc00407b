"""The process: what the owner chose, the port, and leaving cleanly.

This module imports no Gradio until it must, and is the one part of `web` that a reload keeps.
"""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from omni_demo.errors import InputError
from omni_demo.feedback import FeedbackStore
from omni_demo.profiles import Profile
from omni_demo.site_file import SiteFile
from omni_demo.terminal import say
from omni_demo.web.folders import ServerFolder
from omni_demo.web.guard import Access
from omni_demo.web.host import NOT_LOADED, POLL_SECONDS, EngineHost

if TYPE_CHECKING:
    from omni_demo.web.demo import Demo

FAREWELL_SECONDS = 3  # between a failure and the exit, for pages and /health to tell of it


@dataclass(kw_only=True)
class Setup:
    """All that a `Demo` is made from."""

    profile: Profile
    engines: EngineHost
    access: Access
    branding: SiteFile = field(default_factory=SiteFile)
    gallery_folders: Sequence[Path] = ()
    feedback: FeedbackStore | None = None
    host: str = "127.0.0.1"
    port: int = 7860
    share: bool | None = None


_latest: Setup | None = None


def build(setup: Setup) -> "Demo":
    global _latest
    _latest = setup
    folder = ServerFolder()  # first: on a full disk, importing Gradio fails with a traceback
    from omni_demo.web.demo import Demo

    return Demo(setup, folder)


def reloading() -> Setup | None:
    """The running server's setup, and so its engine, when `gradio app.py` runs the file again."""
    gradio = sys.modules.get("gradio")
    return _latest if gradio and not gradio.NO_RELOAD else None


def free_port(host: str, port: int) -> int:
    """That port, or any for 0. Gradio cannot take 0, and does not say why a port is refused."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from error


class Lifetime:
    """A script's server lasts until a signal (status 0) or the engine's failure (status 1)."""

    def __init__(self) -> None:
        self._signalled = False
        signal.signal(signal.SIGINT, self._note_signal)
        signal.signal(signal.SIGTERM, self._note_signal)
        # A closed terminal. Windows has no such signal, and `nohup` has asked for it to be ignored.
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._note_signal)

    def wait(self, engines: EngineHost, close: Callable[[], None]) -> None:
        while not self._signalled and engines.status.state != "failed":
            time.sleep(POLL_SECONDS)
        if failed := engines.status.state == "failed":
            if (cause := engines.status.text) != NOT_LOADED:  # whose cause the loader has told
                say(cause)
            time.sleep(FAREWELL_SECONDS)
        close()
        if failed:
            sys.exit(1)
        if engines.is_loading:
            # Loading cannot be interrupted, and Python would wait for its threads at exit.
            _end_children()
            os._exit(0)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


async def until_uvicorn_stops() -> None:
    """In someone else's process. uvicorn tells no app, but its signal handler leads to it."""
    owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    while not getattr(owner, "should_exit", False):  # noqa: ASYNC110 - a flag that is not ours
        await asyncio.sleep(POLL_SECONDS)


def _end_children() -> None:
    """A download, which first removes its partial files; a converter; our own Ray; the tunnel."""
    children = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                end(child)
        _, children = psutil.wait_procs(children, timeout=2)
