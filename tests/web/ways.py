"""Each way of starting, as a real process that runs the real `app.py` or command.

Two things are stood in for, through a `sitecustomize`: the engine is the scripted one, and the
tunnel of `--share` is a relay on this machine. Gradio's share service is never contacted.
"""

import gc
import json
import os
import re
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from starlette.routing import Mount

from tests.web.relay import relayed
from tests.web.scripted import ScriptedEngine
from tests.web.servers import ROOT, as_process, eventually

AUTH = ("ada", "sesame")
COMMAND = Path(sys.executable).with_name("omni-demo")
WAYS = {
    "serve": [COMMAND, "serve"],
    "share": [COMMAND, "serve", "--share"],
    "script": ["app.py", "--auth", ":".join(AUTH)],
    "reload": ["-m", "gradio", "app.py"],
    "launch": ["-c", "from app import demo; demo.launch()"],
    "mount": ["-m", "uvicorn", "main:app", "--port=0", "--no-access-log"],
}


def stand_in():
    from gradio import networking

    from omni_demo.cli import serve

    networking.setup_tunnel = _ask_for_relay
    serve.load = _load


def _ask_for_relay(local_host, local_port, **_):
    print(f"Relay to http://{local_host}:{local_port}/")
    return "https://tunnel.example"


def _load(*_, **__):
    """Also lists what this process can serve."""
    from gradio.routes import App

    from omni_demo.web.app import create_app

    gradios = [each for each in gc.get_objects() if type(each) is App]
    routes = {
        "gradio": _listed(route for app in gradios for route in app.routes),
        "ours": _listed(create_app(gradios[0].blocks).app.routes),
    }
    print(f"Loaded, with the routes {json.dumps(routes)}\n", end="", file=sys.stderr)
    return ScriptedEngine()


def _listed(routes):
    def of(route):
        if isinstance(route, Mount):
            return [("GET", f"{route.path}/{{path}}")]
        return [(method, route.path) for method in getattr(route, "methods", ["SOCKET"])]

    return sorted({pair for route in routes for pair in of(route)})


@contextmanager
def started(way, folder):
    """In a copy of the project, which a test may edit."""
    project, temporary = folder / "project", folder / "tmp"
    for name in ("omni_demo", "presets", "assets"):
        shutil.copytree(ROOT / name, project / name)
    shutil.copy(ROOT / "app.py", project)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
    (project / "main.py").write_text(next(each for each in blocks if "omni_demo.mount" in each))
    (folder / "sitecustomize.py").write_text("from tests.web import ways; ways.stand_in()")
    temporary.mkdir()
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [project, folder, ROOT])),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(temporary),
        "OMNI_MODEL": "cpu",
        "GRADIO_SERVER_PORT": "0",
    }
    if way not in ("share", "script"):
        env["OMNI_AUTH"] = ":".join(AUTH)
    with as_process(*WAYS[way], env=env, cwd=project) as server, ExitStack() as tunnel:
        routes = eventually(lambda: re.search("the routes (.*)\n", server.output()), 120)[1]
        server.way, server.routes, server.auth = way, json.loads(routes), AUTH
        server.project, server.temporary = project, temporary
        if way == "mount":
            server.owners_url, server.url = server.url, f"{server.url}/omni/"
        if way == "share":
            assert "public URL: https://tunnel.example" in server.output()
            near = SimpleNamespace(url=re.search(r"Relay to (\S+)", server.output())[1])
            server.url = tunnel.enter_context(relayed(near)).url
            server.auth = re.search(r"as (\S+), with the password (\S+)", server.output()).groups()
        yield server
