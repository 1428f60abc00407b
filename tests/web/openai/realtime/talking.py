"""A session as a client sees it. Every event that comes is checked against OpenAI's own types."""

import base64
import json
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from omni_demo.web.pcm import pcm16
from tests.web.openai.calling import b64

SERVER_EVENT = TypeAdapter(RealtimeServerEvent)
RATE = 24_000


def checked(text):
    SERVER_EVENT.validate_json(text, strict=True)
    return json.loads(text)


def recorded(path, rate=RATE):
    samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), own_rate, rate)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def message(role, *content, **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    parts = [{"type": kind, "text": part} if isinstance(part, str) else part for part in content]
    return {"type": "message", "role": role, "content": parts, **fields}


def picture(content):
    return {"type": "input_image", "image_url": f"data:image/png;base64,{b64(content)}"}


def address_of(server):
    return f"ws{server.url[4:]}v1/realtime"


class Talk:
    def __init__(self, socket):
        self.socket = socket
        self.events = []
        self.session = self.until("session.created")["session"]

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def until(self, kind):
        while True:
            self.events.append(event := checked(self.socket.recv(timeout=120)))
            if event["type"] == kind:
                return event
            assert event["type"] != "error", event

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def update(self, **session):
        """Also a way to know that all that was sent before has been acted on."""
        self.send("session.update", session={"type": "realtime", **session})
        return self.until("session.updated")

    def listen_by(self, turn_detection, **more):
        return self.update(audio={"input": {"turn_detection": turn_detection, **more}})

    def add(self, item, **fields):
        self.send("conversation.item.create", item=item, **fields)
        return self.until("conversation.item.added")

    def say(self, *sounds):
        data = pcm16(np.concatenate(sounds))
        for start in range(0, len(data), 4801):  # which cuts samples in two
            self.send("input_audio_buffer.append", audio=b64(data[start : start + 4801]))

    def respond(self, **response):
        self.send("response.create", response=response)
        return self.until("response.done")

    def ask(self, *content, **response):
        self.add(message("user", *content))
        return self.respond(**response)

    def refusal(self, kind, **fields):
        self.send(kind, event_id="mine", **fields)
        error = self.until("error")["error"]
        assert error["event_id"] == "mine"
        return error

    def sound(self):
        deltas = self.all("response.output_audio.delta")
        return b"".join(base64.b64decode(event["delta"]) for event in deltas)


@contextmanager
def talking(server, **options):
    with connect(f"{address_of(server)}?model=gpt-realtime", **options) as socket:
        yield Talk(socket)


def words_of(done):
    ((content,),) = (item["content"] for item in done["response"]["output"])
    return content.get("transcript", content.get("text"))
