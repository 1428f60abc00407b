"""The app on a free port: in a thread, where a test can look inside, or as a real process."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psutil

from omni_demo.presets import BUILT_IN_GALLERIES
from omni_demo.web.guard import Access
from omni_demo.web.host import EngineHost
from omni_demo.web.server import Setup, build
from tests.web.scripted import PROFILE, ScriptedEngine

ROOT = Path(__file__).resolve().parents[2]
OPENED = re.compile(r"(?:Open|Uvicorn running on) (http\S+)\s")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def ask_message(server, *data, session="mine"):
    """What joins Gradio's queue with a call of /ask."""
    data = [*data, *["", None, None, True, None][len(data) :]]
    dependencies = httpx.get(f"{server.url}config", timeout=60).json()["dependencies"]
    (index,) = (each["id"] for each in dependencies if each["api_name"] == "ask")
    return {"session_hash": session, "fn_index": index, "data": data}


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
def in_thread(
    *, profile=PROFILE, galleries=(BUILT_IN_GALLERIES,), load=None, add=None, own=None, **access
):
    """`add(demo)` may add controls. `own` holds the owner's `branding` and `feedback`."""
    engine = ScriptedEngine()
    setup = Setup(
        profile=profile,
        engines=EngineHost(load or (lambda progress: engine)),
        access=Access(**access),
        gallery_folders=galleries,
        port=0,
        **own or {},
    )
    demo = build(setup)
    if add:
        with demo:
            add(demo)
    _, url, _ = demo.launch(prevent_thread_lock=True)
    try:
        yield SimpleNamespace(url=url, engine=engine, site=demo.site, demo=demo)
    finally:
        setup.engines.close = lambda: None  # other tests may share the engine
        demo.close()


@contextmanager
def as_process(*arguments, env=None, cwd=ROOT, python=sys.executable):
    with tempfile.NamedTemporaryFile() as log:
        command = [python, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd, env=env)
        output = Path(log.name).read_text

        def health():
            assert process.poll() is None, output()
            return httpx.get(f"{url}health", timeout=120).status_code

        try:
            eventually(lambda: OPENED.search(output()) or process.poll() is not None, 180)
            opened = OPENED.search(output())
            assert opened, output()
            url = opened[1]
            yield SimpleNamespace(url=url, process=process, output=output, health=health)
        finally:
            stop(process)


def stop(process):
    if "gradio" in process.args and process.poll() is None:  # which passes no signal on
        for child in psutil.Process(process.pid).children():
            child.terminate()
    else:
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
