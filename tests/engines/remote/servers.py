"""A remote engine in front of a test's server."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from omni_demo.conversation import Conversation, Settings, Text, Turn
from omni_demo.engines.loading import load_engine
from omni_demo.media import Budget
from omni_demo.profiles import load_profile
from omni_demo.profiles.schema import RemoteProfile
from tests.web.scripted import PROFILE

HELLO = Conversation((Turn.question("Hello?"),))
CONTEXT_TOKENS = 1000
VOICES = load_profile("cpu").voices
LINDA = {"model": VOICES.model, "files": {"Linda": VOICES.files["Linda"]}}


def profile_for(url, **keys):
    common = PROFILE.model_dump(include={"format", "skills", "max_tokens", "temperature"})
    common["media"] = PROFILE.media.model_dump(include=set(Budget.model_fields))
    return RemoteProfile(**{**common, "engine": "remote", "title": "Far", "url": url, **keys})


def front(url, **keys):
    return closing(load_engine(profile_for(url, **keys)))


async def events_of(engine, conversation=HELLO, **settings):
    return [event async for event in engine.answer(conversation, Settings(**settings))]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def text_of(events):
    return "".join(event.text for event in only(Text, events))


def stream(*chunks):
    events = (chunk if isinstance(chunk, str) else json.dumps(chunk) for chunk in chunks)
    return 200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events)


def delta(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def usage(prompt_tokens, completion_tokens=0):
    return {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}}


def refusal(status, message):
    return status, "application/json", json.dumps({"error": {"message": message}})


@contextmanager
def other_server(tls=None):
    """Not ours: `respond(request)` gives each answer's status, content type and body.

    `routes` has the bodies of the routes that it can GET.
    """
    state = SimpleNamespace(requests=[], missing_bytes=0)
    state.routes = {"/v1/models": {"data": [{"id": "org/model", "max_model_len": CONTEXT_TOKENS}]}}
    state.respond = lambda request: stream(delta(content="Hi."), delta("stop"), "[DONE]")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = state.routes.get(self.path)
            self.answer(200 if body else 404, "application/json", json.dumps(body))

        def do_POST(self):
            state.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.answer(*state.respond(state.requests[-1]), state.missing_bytes)

        def answer(self, status, kind, body, missing_bytes=0):
            self.send_response_only(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(body.encode()) + missing_bytes)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        state.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield state
        finally:
            server.shutdown()
