"""Requests as a user of the API writes them."""

import base64
import io
import json

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from omni_demo.media import write_wav
from tests.media.make import beep, card
from tests.web.servers import unread_post

SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
STREAMED = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


def client_of(server, key="none"):
    """It checks every response against OpenAI's own types."""
    return openai.OpenAI(
        base_url=f"{server.url}v1", api_key=key, max_retries=0, _strict_response_validation=True
    )


def user(*content):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    return {"role": "user", "content": parts}


def ask(client, *messages, **options):
    messages = messages or [{"role": "user", "content": "Hello?"}]
    return client.chat.completions.create(
        model="gpt-4o-audio-preview", messages=messages, **options
    )


def gathered(client, *messages, **options):
    """A streamed answer, put together by the client's own helper."""
    messages = messages or [user("Hello?")]
    with client.chat.completions.stream(model="any", messages=messages, **options) as stream:
        return stream.get_final_completion()


def b64(content):
    return base64.b64encode(content).decode()


def url_part(kind, content):
    return {"type": kind, kind: {"url": f"data:application/octet-stream;base64,{b64(content)}"}}


def png():
    file = io.BytesIO()
    card().save(file, "PNG")
    return file.getvalue()


def recording(content=None):
    if content is None:
        file = io.BytesIO()
        write_wav(file, [beep()[:, 0]], 48_000)
        content = file.getvalue()
    return {"type": "input_audio", "input_audio": {"data": b64(content), "format": "wav"}}


def scrape(server):
    text = httpx.get(f"{server.url}metrics", timeout=60).text
    return {
        ":".join([sample.name.removeprefix("omni_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def unread_request(server, missing_bytes=0, **options):
    body = json.dumps({"messages": [user("Go on.")], **options}).encode()
    return unread_post(server, "v1/chat/completions", body, missing_bytes=missing_bytes)
