"""A hub on this machine, with the routes that a download uses."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from huggingface_hub import constants

ROUTE = re.compile(
    r"(?:/api/models)?/([^/]+/[^/?]+)(?:/(revision|tree|resolve)/([^/?]+)/?([^?]*))?"
)


def etag(content):
    return hashlib.sha1(content).hexdigest()


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.cache = f"http://127.0.0.1:{self.server_port}", cache
        self.models = {}  # each one's revisions, and their commits and files
        self.requests, self.agents = [], set()
        self.sent = set()  # the files that went out whole
        self.refusals, self.claimed_sizes = {}, {}  # by the last part of an address
        self.stalls, self.stalled = None, threading.Event()  # a file to stop in the middle of

    def push(self, model, files, revision="main"):
        commit = etag(repr([(name, etag(content)) for name, content in files.items()]).encode())
        self.models.setdefault(model, {}).update(dict.fromkeys([revision, commit], (commit, files)))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        hub.agents.add(self.headers["User-Agent"])
        model, route, revision, file = ROUTE.match(unquote(self.path)).groups()
        commit, files = hub.models.get(model, {}).get(revision or "main", (None, {}))

        def size(path):
            return hub.claimed_sizes.get(path, len(files[path]))

        status, headers, body = 200, {"X-Repo-Commit": commit}, b""
        if not commit:
            cause = "RevisionNotFound" if model in hub.models else "RepoNotFound"
            status, headers = 404, {"X-Error-Code": cause}
        elif self.command == "GET" and (file or revision) in hub.refusals:
            status = hub.refusals[file or revision]
        elif route == "tree":
            listing = [
                {"type": "file", "path": path, "size": size(path), "oid": etag(content)}
                for path, content in files.items()
            ]
            body = json.dumps(listing).encode()
        elif route != "resolve":
            body = json.dumps({"id": model, "sha": commit}).encode()
        else:
            body = files[file]
            headers |= {"ETag": etag(body), "X-Linked-Size": size(file)}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                status, body = 206, body[int(span[1]) : int(span[2]) + 1]
            elif self.command == "GET":
                hub.sent.add(f"{model}/{file}")
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and file and file == hub.stalls:
            self.wfile.write(body[: len(body) * 3 // 7])
            hub.stalled.set()
            self.rfile.read()  # until the client hangs up
        elif self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@contextmanager
def local_hub(monkeypatch, home):
    """This process and its children ask it, and no other, with an empty cache."""
    with Hub(home / "hub") as hub:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        template = hub.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            yield hub
        finally:
            hub.shutdown()
