"""The process: open the port, load the engine behind it, and leave cleanly."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import uvicorn

from omni_demo.engines.protocol import Engine, Progress
from omni_demo.errors import InputError
from omni_demo.presets import load_galleries
from omni_demo.profiles import Profile
from omni_demo.web.folders import server_folder
from omni_demo.web.guard import Access
from omni_demo.web.host import EngineHost
from omni_demo.web.site import Site

FAREWELL_SECONDS = 3  # between a failure and the exit, for pages and /health to tell of it


def serve(
    profile: Profile,
    *,
    host: str,
    port: int,
    access: Access,
    gallery_folders: Sequence[Path],
    load: Callable[[Progress], Engine],
) -> int:
    """Serve the page until a signal (status 0) or the engine's failure (status 1)."""
    engines = EngineHost(load)
    with listen(host, port) as listener, server_folder() as folder:
        galleries, problems = load_galleries(gallery_folders)
        site = Site(profile, engines, galleries, folder)
        for problem in problems:  # for the owner alone, as they hold this machine's paths
            print(problem, file=sys.stderr)
        server = create_server(site, access)
        name = f"[{host}]" if ":" in host else host
        print(f"Open http://{name}:{listener.getsockname()[1]}/", file=sys.stderr)
        try:
            asyncio.run(_run(server, listener, engines))
        finally:
            engines.close()
    if engines.loading:
        # Loading cannot be interrupted, and Python would wait for its threads at exit.
        _end_children()
        os._exit(0)
    return 1 if engines.status.state == "failed" else 0


def _end_children() -> None:
    """A download, which first removes its partial files; a converter; or our own Ray."""
    children = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                end(child)
        _, children = psutil.wait_procs(children, timeout=2)


def create_server(site: Site, access: Access) -> uvicorn.Server:
    # Gradio takes seconds to import. By now the port is open, so early visitors wait for it.
    from omni_demo.web.app import create_app

    config = uvicorn.Config(
        create_app(site, access),
        log_level="warning",
        access_log=False,  # addresses hold file names
        ws_max_size=2_000_000,
        ws_per_message_deflate=False,
        ws_ping_interval=5,
        timeout_graceful_shutdown=2,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    return _Server(config, site.engines)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, engines: EngineHost) -> None:
        super().__init__(config)
        self._engines = engines

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answers end first, in good order. uvicorn would cancel them amid their clean-up."""
        self._engines.begin_shutdown()
        await super().shutdown(sockets)


def _is_a_fault(record: logging.LogRecord) -> bool:
    """At exit uvicorn cancels the open responses, says so, and would log each as a crash too."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from error
    # asyncio sets this only on sockets that it made. Without it, a small write can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(server: uvicorn.Server, listener: socket.socket, engines: EngineHost) -> None:
    async def leave_on_failure() -> None:
        await engines.run_until_failure()
        print(engines.load_failure or engines.status.text, file=sys.stderr)
        await asyncio.sleep(FAREWELL_SECONDS)
        server.should_exit = True

    # uvicorn raises a signal again after its shutdown, which by default would skip our clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    # A closed terminal. Windows has no such signal, and `nohup` has asked for it to be ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, server.handle_exit)
    watcher = asyncio.create_task(leave_on_failure())
    await server.serve([listener])
    watcher.cancel()
