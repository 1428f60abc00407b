"""As much of the Hugging Face hub as huggingface_hub needs to deploy a Space, on loopback."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "a-token-for-the-mock"


class Hub(ThreadingHTTPServer):
    """Holds one Space. `refusals` maps the end of a path to the status and words it gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = None
        self.settings = {"visibility": "public"}
        self.secrets = {}
        self.variables = {}
        self.models = {}  # those that anybody can see, and whether each is gated
        self.secrets_at_commit = None
        self.large_files = {}
        self.refusals = {}
        self.requests = []

    def answer(self, path, body, method):
        match path.strip("/").split("/"):
            case ["api", "repos", "create"]:
                asked = json.loads(body)
                created = {"url": f"{self.url}/spaces/{asked['organization']}/{asked['name']}"}
                if self.files is not None:
                    return 409, created
                self.files, self.settings = {".gitattributes": b"", "README.md": b""}, asked
                return 200, created
            case ["api", "validate-yaml"]:
                return 200, {}
            case ["api", "models", user, name] if f"{user}/{name}" in self.models:
                return 200, {"id": f"{user}/{name}", "gated": self.models[f"{user}/{name}"]}
            case ["api", "spaces", _, _, "variables"]:
                if method == "DELETE":
                    del self.variables[json.loads(body)["key"]]
                return 200, {key: {"value": value} for key, value in self.variables.items()}
            case ["api", "spaces", _, space] if self.files is not None:
                return 200, {"id": space, "private": self.settings["visibility"] == "private"}
            case ["api", "spaces", _, _, "settings" | "hardware" | "sleeptime" | "runtime"]:
                names = {"flavor": "hardware", "seconds": "sleepTimeSeconds"}
                self.settings |= {names.get(k, k): v for k, v in json.loads(body or "{}").items()}
                return 200, self.runtime()
            case ["api", "spaces", _, _, "secrets"]:
                if body:
                    self.secrets[json.loads(body)["key"]] = json.loads(body)["value"]
                return 200, {key: {} for key in self.secrets}
            case ["spaces", _, _, "resolve", _, place]:
                return 200, self.files[place]
            case ["api", "spaces", _, _, "tree", "main"]:
                return 200, [{"type": "file", "path": p, "size": 0, "oid": ""} for p in self.files]
            case ["api", "spaces", _, _, "preupload", "main"]:
                return 200, {"files": list(map(upload_mode, json.loads(body)["files"]))}
            case ["spaces", _, _, "info", "lfs", "objects", "batch"]:
                return 200, {"objects": list(map(self.upload_action, json.loads(body)["objects"]))}
            case ["large", oid]:
                self.large_files[oid] = body
                return 200, {}
            case ["api", "spaces", _, space, "commit", "main"]:
                self.secrets_at_commit = dict(self.secrets)
                for line in body.splitlines():
                    self.apply(**json.loads(line))
                return 200, {"commitUrl": f"{self.url}/spaces/a/{space}/commit/1", "commitOid": "1"}
        return 404, {}

    def check_out(self, folder):
        for place, content in self.files.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).write_bytes(content)
        return folder.resolve()

    def runtime(self):
        hardware = self.settings.get("hardware", "cpu-basic")
        sleep_s = 48 * 3600 if hardware == "cpu-basic" else self.settings.get("sleepTimeSeconds")
        return {"stage": "BUILDING", "hardware": {"requested": hardware}, "gcTimeout": sleep_s}

    def upload_action(self, file):
        return file | {"actions": {"upload": {"href": f"{self.url}/large/{file['oid']}"}}}

    def apply(self, key, value):
        if key == "file":
            self.files[value["path"]] = base64.b64decode(value["content"])
        elif key == "lfsFile":
            self.files[value["path"]] = self.large_files[value["oid"]]
        elif key == "deletedFile":
            del self.files[value["path"]]


def upload_mode(file):
    mode = "lfs" if b"\0" in base64.b64decode(file["sample"]) else "regular"
    return {"path": file["path"], "uploadMode": mode, "shouldIgnore": False}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        hub, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        if refusal := hub.refusals.get(path.rpartition("/")[2]):
            status, answer = refusal[0], {"error": refusal[1]}
        elif (
            path.startswith("/api")
            and "/models/" not in path
            and self.headers["Authorization"] != f"Bearer {TOKEN}"
        ):
            status, answer = 401, {"error": "Invalid credentials in Authorization header"}
        else:
            status, answer = hub.answer(path, body, self.command)
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_DELETE = do_HEAD = do_GET = do_POST = do_PUT = respond

    def log_message(self, *arguments):
        pass


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
        yield hub
        hub.shutdown()
