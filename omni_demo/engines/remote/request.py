"""A conversation as the body of a chat completion, its media as small files. All of it blocks."""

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

from omni_demo.conversation import Conversation, Part, Turn
from omni_demo.engines.admission import Request
from omni_demo.engines.remote.response import Model
from omni_demo.media import SAMPLE_RATE, Clip, Document, Media, Picture, Sound
from omni_demo.media.documents import may_be_text
from omni_demo.media.pauses import split_at_pauses

CONTROL_TOKEN = re.compile(r"<(?=\|\w+\|>)")
# vLLM refuses a recording past 600 s, and Qwen's feature extractor silently trims one past 300 s.
LONGEST_SOUND_SECONDS = 300
VLLM_FRAME_SECONDS = 0.5  # it resamples a clip whose frames are closer
CACHE_BYTES = 300_000_000
# Full colour resolution takes frames of any size. With no B-frames, they are stored in order.
VIDEO_OPTIONS = {"crf": "14", "preset": "veryfast", "bf": "0", "threads": "1"}
PIXEL_FORMAT = "yuv444p"

Json = dict[str, Any]


def request_body(
    conversation: Conversation, request: Request, model: Model, voice: str | None, speaks: bool
) -> bytes:
    """`speaks` lets the server speak, and `voice` is the one that was chosen, if any."""
    turns = [message(turn, model) for turn in conversation.turns]
    if request.settings.persona.strip():
        turns.insert(0, {"role": "system", "content": _text(request.settings.persona, model)})
    stream_options = {"include_usage": True}
    body: Json = {
        "model": model.id,
        "messages": turns,
        "max_completion_tokens": request.max_tokens,
        "temperature": request.temperature,
        "stream": True,
        "stream_options": stream_options,
    }
    chosen = {"top_p": request.top_p, "seed": request.seed}
    body |= {key: value for key, value in chosen.items() if value is not None}
    if not model.is_ours:
        body["max_tokens"] = request.max_tokens  # the only name that vLLM-Omni reads
        stream_options["continuous_usage_stats"] = True  # the first chunk counts the prompt
    if not speaks:
        body["modalities"] = ["text"]  # vLLM-Omni speaks unless it is told not to
    elif voice and model.is_ours:
        body["modalities"] = ["text", "audio"]
        body["audio"] = {"voice": voice, "format": "pcm16"}
    return json.dumps(body).encode()


def message(turn: Turn, model: Model) -> Json:
    if not turn.media:
        return {"role": turn.role, "content": _text(turn.text, model)}
    content = [each for part in turn.parts for each in _content(part, model)]
    return {"role": turn.role, "content": content}


def _text(text: str, model: Model) -> str:
    """vLLM tokenizes the filled template whole, so a typed `<|im_end|>` must stop being one."""
    return text if model.is_ours else CONTROL_TOKEN.sub("<\N{ZERO WIDTH SPACE}", text)


def _content(part: Part, model: Model) -> Iterator[Json]:
    match part:
        case str():
            yield {"type": "text", "text": _text(part, model)}
        case _ if model.is_ours:  # a file has a name, for the server's notices to use
            is_extract = isinstance(part, Document) and not may_be_text(part.name)
            name = f"{part.name}.txt" if is_extract else part.name
            yield {"type": "file", "file": {"filename": name, "file_data": data_url(part)}}
        case Document():
            yield from _content(part.quoted, model)
        case Picture():
            yield {"type": "image_url", "image_url": {"url": data_url(part)}}
        case Sound():
            for samples in split_at_pauses(part.samples, LONGEST_SOUND_SECONDS):
                url = data_url(replace(part, samples=samples))
                yield {"type": "audio_url", "audio_url": {"url": url}}
        case Clip():
            yield {"type": "video_url", "video_url": {"url": data_url(_frames_for_vllm(part))}}
            if part.soundtrack:  # vLLM takes only the frames of a video
                yield from _content(part.soundtrack, model)
            yield {"type": "text", "text": _times_in_words(part)}


def _frames_for_vllm(clip: Clip) -> Clip:
    """vLLM keeps every frame only of an even number of them, at two a second or fewer."""
    frames = clip.frames + clip.frames[-1:] * (len(clip.frames) % 2)
    seconds = len(frames) * max(clip.seconds_per_frame, VLLM_FRAME_SECONDS)
    return replace(clip, frames=frames, seconds=seconds, soundtrack=None)


def _times_in_words(clip: Clip) -> str:
    """vLLM tells the model that frames are half a second apart, and refuses to be corrected."""
    times = ", ".join(f"{time:.1f}" for time in clip.times)
    return f"(That video lasts {clip.seconds:.1f} seconds. Its frames are from seconds {times}.)\n"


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
        case Document():
            kind = "text/plain"
            file.write(media.text.encode("utf-8-sig", "replace"))
    return f"data:{kind};base64,{base64.b64encode(file.getbuffer()).decode()}"


def _write_clip(file: io.BytesIO, clip: Clip) -> None:
    """Each sampled frame stays on screen for its whole span, so the clip keeps its timing."""
    rate = 1 / Fraction(clip.seconds_per_frame).limit_denominator(SAMPLE_RATE)
    with av.open(file, "w", "mp4") as container:
        video = container.add_stream("libx264", rate, VIDEO_OPTIONS, pix_fmt=PIXEL_FORMAT)
        video.codec_context.height, video.codec_context.width, _ = clip.frames[0].shape
        if clip.soundtrack:
            audio = container.add_stream("flac", SAMPLE_RATE, layout="mono")
            assert isinstance(audio, av.AudioStream)
            sound = av.AudioFrame.from_ndarray(clip.soundtrack.samples[np.newaxis], "flt", "mono")
            sound.sample_rate, sound.pts = SAMPLE_RATE, 0
            container.mux([*audio.encode(sound), *audio.encode(None)])
        for pixels in clip.frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode(None))
