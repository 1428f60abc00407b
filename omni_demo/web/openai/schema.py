"""The body of a request, as OpenAI and vLLM specify it."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from omni_demo.chat import MAX_CHARACTERS, MAX_EXCHANGES
from omni_demo.web.openai.errors import Refusal, past_limit
from omni_demo.yaml_files import cause

AudioFormat = Literal["wav", "pcm16", "mp3", "flac", "opus", "aac"]

MAX_MESSAGES = 2 * MAX_EXCHANGES
MAX_PARTS = 10 * MAX_MESSAGES  # in all messages together: the event loop goes through them

# Keys that we do not act on, with the values that ask for nothing. Null never asks for anything.
NEUTRAL: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "tool_calls": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "top_p": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "store": (False,),
    "detail": ("auto",),
    "annotations": ([],),
    "speed": (1,),
    "truncation": ("auto",),
    "include": ([],),
}
# Without these the answer would not be what the caller's code expects. The rest get a notice.
ESSENTIAL = {
    *("n", "response_format", "logprobs", "web_search_options", "moderation"),
    *("tools", "tool_choice", "tool_calls", "functions", "function_call"),
}
CHOICES = {"tools": "tool_choice", "functions": "function_call"}  # "none" there asks for no call
NO_TOOLS = "This model calls no tools, so it answers without those that were offered."


def _short_for(key: str) -> BeforeValidator:
    """A bare string stands for an object with this one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Object(BaseModel):
    model_config = ConfigDict(extra="allow")

    def unused(self, place: str = "") -> Iterator[str]:
        """The path of each key, at any depth, that asks for something we do not do."""
        for key, value in self:
            if key not in type(self).model_fields:
                if value is not None and value not in NEUTRAL.get(key, ()):
                    yield place + key
            elif isinstance(value, Object):
                yield from value.unused(f"{place}{key}.")
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, Object):
                        yield from item.unused(f"{place}{key}[{index}].")


class Address(Object):
    url: str


class InputAudio(Object):
    data: str
    format: str | None = None  # the content says what it is


class File(Object):
    file_data: str
    filename: str | None = Field(None, max_length=255)


class ContentPart(Object):
    """The key that `type` names holds the content."""

    type: Literal["text", "image_url", "input_audio", "audio_url", "video_url", "file"]
    text: str | None = None
    image_url: Annotated[Address | None, _short_for("url")] = None
    audio_url: Annotated[Address | None, _short_for("url")] = None
    video_url: Annotated[Address | None, _short_for("url")] = None
    input_audio: InputAudio | None = None
    file: File | None = None


class EarlierAudio(Object):
    id: str
    # Present where an answer is sent back whole.
    transcript: str | None = None
    data: str | None = None
    expires_at: int | None = None


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Message(Object):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[ContentPart], Field(fail_fast=True), BeforeValidator(_as_parts)] = []
    audio: EarlierAudio | None = None
    notices: Any = None  # these two are ours, and come back with an answer that is sent back whole
    heard: Any = None


class Voice(Object):
    id: str = Field(max_length=200)


class AudioOptions(Object):
    voice: Annotated[Voice | None, _short_for("id")] = None
    format: AudioFormat | None = None


class StreamOptions(Object):
    include_usage: bool | None = None


class ChatRequest(Object):
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    model: str | None = None  # any name gets the one model that is served
    max_completion_tokens: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=1000)]],
        Field(max_length=4),
        BeforeValidator(lambda stop: [stop] if stop and isinstance(stop, str) else stop or []),
    ] = []
    modalities: list[Literal["text", "audio"]] | None = Field(None, max_length=2)
    audio: AudioOptions | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @property
    def speaks(self) -> bool:
        return "audio" in (self.modalities or ())

    @property
    def audio_format(self) -> AudioFormat:
        return (self.audio and self.audio.format) or ("pcm16" if self.stream else "wav")

    @property
    def wants_usage(self) -> bool:
        return not self.stream or bool(self.stream_options and self.stream_options.include_usage)


def parse(body: bytes) -> tuple[ChatRequest, list[str]]:
    """The request, and notices of what in it will have no effect. Blocks."""
    if body.count(b",") > MAX_CHARACTERS:  # parsed, a tiny value takes many times its bytes
        raise Refusal(413, "The request holds too many values.", "request_too_large")
    try:
        request = ChatRequest.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        problem = error.errors()[0]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in problem["loc"])
        param = path.removeprefix(".") or None
        if (param, problem["type"]) == ("messages", "too_long"):
            raise past_limit(f"{MAX_MESSAGES:,} messages") from error
        why = problem["msg"] if problem["type"].endswith("_type") else cause(problem)
        raise Refusal(400, f"{param or 'The body'}: {why}.", param=param) from error
    if sum(len(message.content) for message in request.messages) > MAX_PARTS:
        raise past_limit(f"{MAX_PARTS:,} parts")

    unused = list(request.unused())
    for path in unused:
        declined = path in CHOICES and getattr(request, CHOICES[path], None) == "none"
        if path.rpartition(".")[2] in ESSENTIAL and not declined:
            raise _unsupported(path, "is not supported. Leave it out")
    if request.speaks and request.stop:
        raise _unsupported("stop", "cannot cut speech. Leave it out, or ask for text alone")
    if request.speaks and request.stream and request.audio_format != "pcm16":
        raise _unsupported("audio.format", "must be pcm16 in a stream")

    notices = ignored(unused)
    if request.audio and not request.speaks:
        notices.append('The answer is not spoken, because modalities does not hold "audio".')
    return request, notices


def ignored(unused: Iterable[str]) -> list[str]:
    paths = ", ".join(unused)
    return [f"Not supported, and ignored: {paths}."] if paths else []


def _unsupported(param: str, why: str) -> Refusal:
    return Refusal(400, f"{param} {why}.", "unsupported_parameter", param)
