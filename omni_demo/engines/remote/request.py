"""A conversation as the body of a chat completion."""

import base64
import io
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
import cachetools
import numpy as np
import soundfile
from PIL import Image

from omni_demo.conversation import Conversation, Part, Settings, Turn
from omni_demo.engines.remote.response import Model
from omni_demo.media import SAMPLE_RATE, Clip, Media, Picture, Sound
from omni_demo.profiles.schema import RemoteProfile

CONTROL_TOKEN = re.compile(r"<(?=\|\w+\|>)")
CACHE_BYTES = 300_000_000
# Full colour resolution takes frames of any size. With no B-frames, they are stored in order.
VIDEO_OPTIONS = {"crf": "14", "preset": "veryfast", "bf": "0", "threads": "1"}
PIXEL_FORMAT = "yuv444p"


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


@cachetools.cached(
    cachetools.LRUCache(CACHE_BYTES, getsizeof=len),
    key=lambda media: media.digest,
    lock=threading.Lock(),
)
def data_url(media: Media) -> str:
    """Each turn sends the whole conversation again, so each file is packed once."""
    file = io.BytesIO()
    match media:
        case Picture():
            kind = "image/jpeg"
            Image.fromarray(media.pixels).save(file, "JPEG", quality=95, subsampling=0)
        case Sound():
            kind = "audio/flac"
            soundfile.write(file, media.samples, SAMPLE_RATE, "PCM_16", format="FLAC")
        case Clip():
            kind = "video/mp4"
            _write_clip(file, media)
    return f"data:{kind};base64,{base64.b64encode(file.getbuffer()).decode()}"


def _write_clip(file: io.BytesIO, clip: Clip) -> None:
    """Each sampled frame stays on screen for its whole span, so the clip keeps its timing."""
    rate = 1 / Fraction(clip.seconds_per_frame).limit_denominator(SAMPLE_RATE)
    with av.open(file, "w", "mp4") as container:
        video = container.add_stream("libx264", rate, VIDEO_OPTIONS, pix_fmt=PIXEL_FORMAT)
        video.height, video.width, _ = clip.frames[0].shape
        if clip.soundtrack:
            audio = container.add_stream("flac", SAMPLE_RATE, layout="mono")
            assert isinstance(audio, av.AudioStream)
            sound = av.AudioFrame.from_ndarray(clip.soundtrack.samples[np.newaxis], "flt", "mono")
            sound.sample_rate, sound.pts = SAMPLE_RATE, 0
            container.mux([*audio.encode(sound), *audio.encode(None)])
        for pixels in clip.frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode(None))
