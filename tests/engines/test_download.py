import errno
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from huggingface_hub import constants, hf_hub_download

from omni_demo.engines.download import _advice, fetch
from omni_demo.errors import EngineError
from omni_demo.profiles import BUILT_IN
from tests.web.servers import eventually

COMMIT = "a" * 40
WEIGHTS = "model.safetensors"
FILES = {"config.json": b"{}", WEIGHTS: bytes(35_000_000), "other.md": b"not asked for"}
PATTERNS = ["*.json", "*.safetensors"]


class Hub(BaseHTTPRequestHandler):
    """The three routes of the hub that a download uses, for the one model `our/model`."""

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        self.server.agents.add(self.headers["User-Agent"])
        name = self.path.split("?")[0].rsplit("/", 1)[-1]

        def size(path):
            return self.server.claimed_sizes.get(path, len(FILES[path]))

        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
        if "our/model" not in self.path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif self.command == "GET" and name in self.server.refusals:
            status = self.server.refusals[name]
        elif "/tree/" in self.path:
            listing = [
                {"type": "file", "path": path, "size": size(path), "oid": etag(path)}
                for path in FILES
            ]
            body = json.dumps(listing).encode()
        elif "/api/" in self.path:
            body = json.dumps({"id": "our/model", "sha": COMMIT}).encode()
        else:
            body, headers["ETag"] = FILES[name], etag(name)
            headers["X-Linked-Size"] = size(name)
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and name == WEIGHTS and self.server.stalls:
            self.wfile.write(body[:15_000_000])
            self.server.stalled.set()
            self.rfile.read()  # until the client hangs up
        elif self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def etag(name):
    return hashlib.sha1(name.encode()).hexdigest()


def quiet(step, share):
    pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.agents, server.refusals = [], set(), {}
        server.claimed_sizes = {}
        server.stalls, server.stalled = False, threading.Event()
        server.cache = tmp_path / "hf/hub"
        server.address = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", server.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_folder_is_used_as_it_is(tmp_path):
    assert fetch(str(tmp_path), PATTERNS, quiet) == tmp_path


def test_a_download_reports_its_bytes_prints_nothing_and_is_done_once(hub, capfd):
    shares = []
    folder = fetch("our/model", PATTERNS, lambda step, share: shares.append(share))
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", WEIGHTS]
    known = [share for share in shares if share is not None]
    assert known == sorted(known) and known[-1] == 1
    assert any(0.2 < share < 0.9 for share in known)
    assert capfd.readouterr() == ("", "")
    assert not [agent for agent in hub.agents if "torch" in agent]  # a part of its telemetry

    hub.requests.clear()
    assert fetch("our/model", PATTERNS, quiet) == folder
    assert hub.requests == []


def test_a_failed_download_says_what_to_do_and_the_next_start_finishes_it(hub):
    hub.refusals[WEIGHTS] = 403
    with pytest.raises(EngineError, match=r"^Could not download our/model: .*start again.*$"):
        fetch("our/model", PATTERNS, quiet)
    hub.refusals.clear()
    hub.requests.clear()
    assert (fetch("our/model", PATTERNS, quiet) / WEIGHTS).stat().st_size == 35_000_000
    assert not any(verb == "GET" and "config.json" in path for verb, path in hub.requests)


def test_a_part_of_the_model_in_the_cache_is_not_taken_for_the_whole(hub):
    hf_hub_download("our/model", "config.json", endpoint=hub.address, token=False)
    (fetch("our/model", PATTERNS, quiet) / WEIGHTS).unlink()
    assert (fetch("our/model", PATTERNS, quiet) / WEIGHTS).exists()


@pytest.mark.parametrize("source", ["no/such-model", "../no/such/folder"])
def test_a_wrong_name_is_named(hub, source):
    with pytest.raises(EngineError, match=f"{source}: it is neither a folder nor a model"):
        fetch(source, PATTERNS, quiet)


@pytest.mark.parametrize(("status", "advice"), [(402, "plan and billing"), (429, "Wait a few")])
def test_the_hubs_own_refusals_are_not_blamed_on_the_network(hub, status, advice):
    hub.refusals["main"] = status
    with pytest.raises(EngineError, match=advice) as refusal:
        fetch("our/model", PATTERNS, quiet)
    assert "network" not in str(refusal.value)


def test_a_model_too_large_for_the_disk_is_refused_before_any_file_is_fetched(hub):
    hub.claimed_sizes[WEIGHTS] = 10**18
    with pytest.raises(EngineError, match=r"^.*needs 1.00EB more, .* free\. .*set HF_HOME.*$"):
        fetch("our/model", PATTERNS, quiet)
    assert not any(verb == "GET" and "/resolve/" in path for verb, path in hub.requests)


def test_files_that_are_already_cached_need_no_room(hub):
    hf_hub_download("our/model", WEIGHTS, endpoint=hub.address, token=False)
    hub.claimed_sizes[WEIGHTS] = 10**18
    assert (fetch("our/model", PATTERNS, quiet) / "config.json").exists()


def test_a_full_disk_says_how_to_use_another():
    assert "is full. Free some space, or set HF_HOME" in _advice(OSError(errno.ENOSPC, "Full"))


@pytest.mark.parametrize(
    ("command", "number"),
    [
        (["ask", "Hi"], signal.SIGINT),
        pytest.param(["ask", "Hi"], signal.SIGHUP, marks=pytest.mark.slow),
        pytest.param(["check"], signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(["serve", "--port=0"], signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_command_removes_its_partial_files_and_no_others(hub, tmp_path, command, number):
    hub.stalls = True
    theirs = hub.cache / f"models--our--model/blobs/{etag(WEIGHTS)}.0123abcd.incomplete"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    profile = yaml.safe_load(BUILT_IN["cpu"].read_bytes())
    profile |= {"listener": "our/model", "writer": "our/model", "text_only": True}
    (tmp_path / "ours.yaml").write_text(yaml.safe_dump(profile))

    script = "from omni_demo.cli import main; main()"
    arguments = [sys.executable, "-c", script, *command, "--model=ours.yaml"]
    with subprocess.Popen(arguments, cwd=tmp_path, process_group=0) as process:
        try:
            eventually(lambda: hub.stalled.is_set() or process.poll() is not None, 120)
            assert len(list(theirs.parent.glob(f"{etag(WEIGHTS)}.*.incomplete"))) == 2
            os.killpg(process.pid, number)
            process.wait(60)
        finally:
            process.kill()
    eventually(lambda: list(hub.cache.rglob("*.incomplete")) == [theirs])
