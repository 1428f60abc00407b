"""A conversation as the body of a chat completion."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from omni_demo.conversation import Conversation, Part, Settings, Turn
from omni_demo.engines.remote.packing import data_url
from omni_demo.engines.remote.wire import Model
from omni_demo.media import Clip, Picture, Sound
from omni_demo.profiles.schema import RemoteProfile

CONTROL_TOKEN = re.compile(r"<(?=\|\w+\|>)")


def request_body(
    conversation: Conversation, settings: Settings, profile: RemoteProfile, model: Model
) -> bytes:
    """Asks for speech if `settings.voice` is one of the server's. Blocks."""
    messages = [_message(turn, model) for turn in conversation.turns]
    if settings.persona.strip():
        messages.insert(0, {"role": "system", "content": settings.persona})
    body = {
        "model": model.id,
        "messages": messages,
        "max_completion_tokens": profile.max_tokens_for(settings),
        "temperature": profile.temperature_for(settings),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if settings.voice in model.voices:
        body["modalities"] = ["text", "audio"]
        body["audio"] = {"voice": settings.voice, "format": "pcm16"}
    if not model.is_ours:
        for message in messages:
            message["content"] = _as_text(message["content"])
    return json.dumps(body).encode()


def _as_text(content: str | list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    """vLLM tokenizes the filled template whole, so a typed `<|im_end|>` must stop being one."""
    if isinstance(content, str):
        return CONTROL_TOKEN.sub("<\N{ZERO WIDTH SPACE}", content)
    return [part | {"text": _as_text(part["text"])} if "text" in part else part for part in content]


def _message(turn: Turn, model: Model) -> dict[str, Any]:
    if not turn.media:
        return {"role": turn.role, "content": turn.text}
    content = [each for part in turn.parts for each in _content(part, model)]
    return {"role": turn.role, "content": content}


def _content(part: Part, model: Model) -> Iterator[dict[str, Any]]:
    match part:
        case str():
            yield {"type": "text", "text": part}
        case _ if model.is_ours:  # a file has a name, for the server's notices to use
            yield {"type": "file", "file": {"filename": part.name, "file_data": data_url(part)}}
        case Picture():
            yield {"type": "image_url", "image_url": {"url": data_url(part)}}
        case Sound():
            yield {"type": "audio_url", "audio_url": {"url": data_url(part)}}
        case Clip():
            silent = replace(part, soundtrack=None)
            yield {"type": "video_url", "video_url": {"url": data_url(silent)}}
            if part.soundtrack:  # vLLM takes only the frames of a video
                yield from _content(part.soundtrack, model)
