"""The page's events and uploads without a browser, for tests of the server alone."""

import asyncio
import base64
import io
import json
import queue
import secrets
import socket
import threading
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import soundfile
from gradio_client.utils import apply_diff
from websockets.sync.client import connect

from tests.web.servers import eventually, unread_post

HANDLERS = {"clear": "new_chat", "preset": "run_preset", "configure": "nothing_else"}
FIELDS = ("voice", "speak", "hear_videos", "persona", "temperature", "max_tokens")


def live_socket(server, **options):
    return connect(f"{server.url.replace('http', 'ws')}live", close_timeout=0.1, **options)


def give_up_on(server, *visits):
    """As if these pages had been away for their 30 s."""

    async def abandon():
        for visit in visits:
            visit.abandon()

    asyncio.run_coroutine_threadsafe(abandon(), server.demo._loop).result(60)


@contextmanager
def connected(server, key="", headers=None, *, for_good=True, **place):
    """Leaving drops the connection. `for_good` spares a test the wait for the page's return."""
    with httpx.Client(base_url=server.url, headers=headers, timeout=60) as client:
        line = Line(server, client, key, place)
        try:
            yield line
        finally:
            line.drop()
            if for_good and hasattr(server, "site") and line.key in server.site.visits:
                give_up_on(server, line.visit)


class Line:
    def __init__(self, server, client, key, place):
        self.server = server
        self.settings = {}
        self.speech = []  # the news that carried it
        self.state = {}  # the latest news of each type
        self._client = client
        self._arrivals = queue.SimpleQueue()
        greeting = client.post("visit", headers={"X-Chat": key}).raise_for_status().json()
        self.key, self._connection = greeting["key"], greeting["connection"]
        client.headers["X-Chat"] = self.key
        if not hasattr(server, "handlers"):
            events = client.get("config").json()["dependencies"]
            server.handlers = {event["api_name"]: event for event in events}
        for feed in ("news_feed", "chat_feed"):
            self.send(feed, place={"connection": self._connection, **place})
        query = {"session_hash": self._connection}
        request = client.build_request("GET", "gradio_api/queue/data", params=query)
        self._stream = client.send(request, stream=True)
        threading.Thread(target=self._receive, daemon=True).start()
        eventually(lambda: "chat" in self.state)

    def _receive(self):
        values = {}
        with suppress(httpx.HTTPError, httpx.StreamError, RuntimeError):  # it has been dropped
            for line in filter(None, self._stream.iter_lines()):
                message = json.loads(line.removeprefix("data: "))
                if message["msg"] != "process_generating":
                    continue
                event, (value,) = message["event_id"], message["output"]["data"]
                value = values[event] = (
                    apply_diff(values[event], value) if event in values else value
                )
                if isinstance(value, list):
                    html = "".join(part["text"] for each in value for part in each["content"])
                    self._take({"type": "messages", "html": html})
                elif isinstance(value, str):
                    self._take(json.loads(value))

    def _take(self, news):
        if news["type"] == "speech":
            self.speech.append(news)
        if news["type"] == "ping":
            self.say_here()
        self.state[news["type"]] = news
        self._arrivals.put(news)

    def say_here(self, **played):
        self._client.post("visit/here", params=played)

    def drop(self):
        with suppress(OSError):
            link = self._stream.extensions["network_stream"].get_extra_info("socket")
            link.shutdown(socket.SHUT_RDWR)

    @property
    def visit(self):
        return self.server.site.visits[self.key]

    @property
    def exchanges(self):
        return self.visit.chat.exchanges

    def send(self, event, command=None, **data):
        handler = self.server.handlers[f"page_{HANDLERS.get(event, event)}"]
        values = [data.pop("text")] if event == "ask" else []
        values += [self.settings.get(name) for name in FIELDS if handler["inputs"]]
        message = {"fn_index": handler["id"], "session_hash": self._connection, "data": values}
        self._client.post(
            "gradio_api/queue/join",
            json={**message, "event_data": {"unheard": [], **data}},
            headers={"X-Command": command or secrets.token_hex(4)},
        ).raise_for_status()

    def wait_for(self, kind, **fields):
        while True:
            news = self._arrivals.get(timeout=30)
            if news.items() >= {"type": kind, **fields}.items():
                return news

    def wait_to_see(self, words):
        eventually(lambda: words in self.state.get("messages", {}).get("html", ""))

    def do(self, event, **data):
        """Send, and wait until the conversation has changed and nothing is running."""
        before = self.state["chat"]
        self.send(event, **data)
        eventually(lambda: self.state["chat"] != before and not self.state["busy"]["busy"], 60)

    def ask(self, text):
        self.do("ask", text=text)

    def samples(self):
        """All the speech that has come, as 16-bit numbers."""
        parts = [np.zeros(0, np.int16)]
        for piece in (news["piece"] for news in self.speech):
            file, _ = soundfile.read(io.BytesIO(base64.b64decode(piece["data"])), dtype="int16")
            parts.append(file[piece["lead"] :][: piece["end"] - piece["start"]])
        return np.concatenate(parts)

    def upload(self, content, name="file", route="attachments"):
        return self._client.post(route, params={"name": name}, content=content)

    def unread_upload(self, content, route="attachments", missing_bytes=0):
        headers = {"X-Chat": self.key}
        return unread_post(self.server, f"{route}?name=file", content, headers, missing_bytes)

    def get(self, path):
        return self._client.get(path)
