"""The app on a free port: in a thread, where a test can look inside, or as a real process."""

import asyncio
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx

from omni_demo.presets import BUILT_IN_GALLERIES, load_galleries
from omni_demo.web.guard import Access
from omni_demo.web.host import EngineHost
from omni_demo.web.server import create_server, listen
from omni_demo.web.site import Site
from tests.web.scripted import PROFILE, ScriptedEngine

ROOT = Path(__file__).resolve().parents[2]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@contextmanager
def unread_post(server, path, body, headers=None, missing_bytes=0):
    """A client that posts, reads nothing, and hangs up on leaving."""
    headers = {"Host": "localhost", "Content-Length": len(body), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as line:
        line.sendall(f"POST /{path} HTTP/1.1\r\n{head}\r\n".encode())
        line.sendall(body[: len(body) - missing_bytes])
        yield line


@contextmanager
def in_thread(*, profile=PROFILE, galleries=(BUILT_IN_GALLERIES,), load=None, **access):
    engine = ScriptedEngine()
    engines = EngineHost(load or (lambda progress: engine))

    async def run():
        loading = asyncio.create_task(engines.run_until_failure())
        await server.serve([listener])
        loading.cancel()

    with listen("127.0.0.1", 0) as listener, tempfile.TemporaryDirectory() as files:
        site = Site(profile, engines, load_galleries(galleries)[0], Path(files))
        server = create_server(site, Access(**access))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=lambda: asyncio.run(run()))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield SimpleNamespace(url=url, engine=engine, site=site)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def as_process(*arguments, env=None):
    with tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=env)
        output = Path(log.name).read_text

        def health():
            assert process.poll() is None, output()
            return httpx.get(f"{url}health", timeout=120).status_code

        try:
            eventually(lambda: "Open http" in output() or process.poll() is not None, 180)
            opened = re.search(r"Open (http\S+)", output())
            assert opened, output()
            url = opened[1]
            yield SimpleNamespace(url=url, process=process, output=output, health=health)
        finally:
            process.terminate()
            try:
                process.wait(120)
            finally:
                process.kill()


def scripted_process(how, *options, env=None):
    return as_process("-m", "tests.web.scripted", how, *options, env=env)


@contextmanager
def serving(model):
    """A real `omni-demo serve`, once it is ready."""
    command = Path(sys.executable).with_name("omni-demo")
    with as_process(command, "serve", "--model", model, "--port", 0) as server:
        eventually(lambda: server.health() == 200 or time.sleep(1), 800)
        yield server
