"""A stand-in for ZeroGPU's scheduler, on loopback: what the real `spaces` package calls."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import psutil
import pytest

from omni_demo.hosts.machine import _cuda_of_torch

needs_cuda_build = pytest.mark.skipif(
    not _cuda_of_torch(), reason="`spaces` emulates CUDA only in a torch that was built for it"
)


@dataclass
class Call:
    token: str | None  # the visitor's X-IP-Token
    seconds: int
    gpu: int
    released: bool = False
    failed: bool = False


class Scheduler(ThreadingHTTPServer):
    """Has a GPU for everyone. `refusal` is the status, headers and body to send instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.has_started = False
        self.calls = []
        self.workers = {}  # by GPU
        self.seconds_left = 120
        self.refusal = None
        self.lock = threading.Lock()

    def variables(self, folder):
        """What a ZeroGPU Space finds in its environment."""
        (folder / "cgroup").write_text("0::/space")
        return {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{self.server_port}",
            "ZEROGPU_PROC_SELF_CGROUP_PATH": str(folder / "cgroup"),
            "ZEROGPU_OFFLOAD_DIR": str(folder / "offloaded"),
            "PYTHONPATH": str(Path(__file__).with_name("without_cuda")),
            "OMP_NUM_THREADS": "1",
        }

    def take_back(self, gpu=0):
        """As when a call outlasts its duration, or another Space needs the GPU."""
        if worker := self.workers.pop(gpu, None):
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    def answer(self, path, query):
        match path:
            case "/startup-report":
                self.has_started = True
            case "/schedule":
                return self.refusal or self.schedule(query)
            case "/allow":
                worker = psutil.Process(int(query["pid"]))
                assert psutil.Process() in worker.parents()  # it may be killed, so it must be ours
                self.workers[self.calls[int(query["allowToken"])].gpu] = worker
            case "/release":
                call = self.calls[int(query["allowToken"])]
                call.released, call.failed = True, query["fail"] == "true"
                if call.failed:
                    self.take_back(call.gpu)
        return 200, {}, {}

    def schedule(self, query):
        if (seconds := int(query["durationSeconds"])) > self.seconds_left:
            return 429, {}, {"left": self.seconds_left, "wait": 3 * 3600 + 11 * 60 + 30}
        lent = {call.gpu for call in self.calls if not call.released}
        gpu = next(gpu for gpu in count() if gpu not in lent)
        self.calls.append(Call(query.get("token"), seconds, gpu))
        place = {"idle": gpu in self.workers, "nvidiaIndex": gpu, "nvidiaUUID": f"GPU-{gpu}"}
        return 200, {}, place | {"allowToken": str(len(self.calls) - 1)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        address = urlsplit(self.path)
        with self.server.lock:
            status, headers, body = self.server.answer(address.path, dict(parse_qsl(address.query)))
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def running_scheduler():
    with Scheduler() as scheduler:
        threading.Thread(target=scheduler.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield scheduler
        finally:
            for gpu in list(scheduler.workers):
                scheduler.take_back(gpu)
            scheduler.shutdown()
