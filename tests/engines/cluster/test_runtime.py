"""Starting, joining and leaving Ray, as a real server does it."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest
import ray

from omni_demo.engines.cluster.deployment import placed
from omni_demo.engines.cluster.engine import ClusterEngine
from omni_demo.engines.cluster.runtime import SETTINGS
from omni_demo.engines.remote.request import data_url
from omni_demo.errors import EngineError, InputError
from omni_demo.profiles import load_profile
from tests.engines.cluster.reporter import PROFILE, Chat, photo
from tests.web.servers import ROOT, as_process, eventually


def serving(*arguments):
    return as_process("-m", "tests.engines.cluster.reporter", *arguments)


@contextmanager
def someone_elses_ray():
    """Its address, and a function that gives the state of its Serve."""
    command = [sys.executable, "-m", "tests.engines.cluster.owner"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as owner:

        def state():
            print(file=owner.stdin, flush=True)
            return json.loads(owner.stdout.readline())

        yield owner.stdout.readline().strip(), state


def slowly(condition):
    eventually(lambda: condition() or time.sleep(0.5), 400)


@pytest.fixture
def tuned_for_throughput(monkeypatch):
    monkeypatch.setenv("RAY_SERVE_THROUGHPUT_OPTIMIZED", "1")
    monkeypatch.setenv("RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S", "0")
    for name in SETTINGS.keys() - {"RAY_SERVE_THROUGHPUT_OPTIMIZED"}:
        monkeypatch.delenv(name, raising=False)  # as this process's own engine has set them


def applications():
    from ray import serve

    return set(serve.status().applications)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["loads", "never_loads"])
def test_ctrl_c_leaves_no_process_of_our_ray(loader, tuned_for_throughput):
    with serving(loader) as server:
        slowly(lambda: server.health() == 200 or "Loading for ever" in server.output())
        started = psutil.Process(server.process.pid).children(recursive=True)
        assert "raylet" in [process.name() for process in started]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(120) == 0
        eventually(lambda: all(map(is_gone, started)))
        assert "Traceback" not in server.output()


@pytest.mark.slow
def test_a_joined_cluster_keeps_its_serve_and_may_be_tuned_for_throughput(tuned_for_throughput):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 8000))
        except OSError:
            pytest.skip("Serve's default port is taken")
    with someone_elses_ray() as (address, state):
        with serving("loads", address) as server:
            slowly(lambda: server.health() == 200)
            assert (len(state()["applications"]), state()["proxies"]) == (2, 1)
            part = {"type": "image_url", "image_url": {"url": data_url(photo(0))}}
            body = {"model": "any", "messages": [{"role": "user", "content": [part]}]}
            answer = httpx.post(f"{server.url}v1/chat/completions", json=body, timeout=120).json()
            assert len(json.loads(answer["choices"][0]["message"]["content"])["names"]) == 1
            server.process.terminate()
            assert server.process.wait(120) == 0
            assert "SIGTERM" not in server.output()
        assert state() == {"applications": [], "proxies": 1}


@pytest.mark.slow
async def test_a_load_failure_is_one_line_and_takes_away_only_its_own_replicas(cluster):
    theirs = applications()
    with serving("fails_to_load", ray.get_runtime_context().gcs_address) as server:
        assert server.process.wait(400) == 1
        assert server.output().splitlines()[-1] == "The download failed. Check the network."
        assert "Traceback" not in server.output()
    assert applications() == theirs
    assert await Chat(cluster).ask("Are you still there?")


def test_without_the_extra_one_line_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(EngineError, match="install this package's `cluster` extra"):
        ClusterEngine(PROFILE, print, 2, None)


@pytest.mark.parametrize("address", ["127.0.0.1", "ray://127.0.0.1:1", "127.0.0.1:99999"])
def test_an_address_of_the_wrong_form_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        ClusterEngine(PROFILE, print, 2, address)


def test_an_address_where_nothing_listens_fails_at_once():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(EngineError, match=r"No Ray answers at 127\.0\.0\.1"):
            ClusterEngine(PROFILE, print, 2, f"127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize(
    ("name", "free", "device", "gpus_each"),
    [("cpu", 2, "auto", 1), ("cpu", 1, "cpu", 0), ("qwen2.5-omni-7b", 2, "auto", 1)],
)
def test_no_two_replicas_share_a_gpu(monkeypatch, name, free, device, gpus_each):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"GPU": 2})
    monkeypatch.setattr(ray, "available_resources", lambda: {"GPU": free})
    profile, given = placed(load_profile(name), 2)
    assert (profile.device, given) == (device, gpus_each)
    with pytest.raises(EngineError, match=f"3 replicas need a GPU each, and Ray has {free} free"):
        placed(load_profile("qwen2.5-omni-7b"), 3)
