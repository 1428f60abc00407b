"""The body of a chat request, as OpenAI and vLLM specify it."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
)

from omni_demo.chat import MAX_CHARACTERS, MAX_EXCHANGES
from omni_demo.web.openai.errors import Refusal, past_limit
from omni_demo.yaml_files import cause

AudioFormat = Literal["wav", "pcm16", "mp3", "flac", "opus", "aac"]
Language = Annotated[  # `en-US` and `EN` stand for `en`
    str, Field(max_length=35), AfterValidator(lambda tag: re.split("[-_]", tag.lower())[0])
]

MAX_MESSAGES = 2 * MAX_EXCHANGES
MAX_PARTS = 10 * MAX_MESSAGES  # in all messages together: the event loop goes through them

# Keys that we do not act on, with the values that ask for nothing. Null never asks for anything.
NEUTRAL: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "store": (False,),
    "detail": ("auto",),
    "annotations": ([],),
    "speed": (1,),
    "truncation": ("auto",),
    "include": ([],),
    "instructions": ("",),
    "chunking_strategy": ("auto",),
}
# Without these the answer would not be what the caller's code expects. The rest get a notice.
ESSENTIAL = {"n", "response_format", "logprobs", "web_search_options", "moderation"}
NO_TOOLS = "This model calls no tools, so it answers without those that were offered."
PAST_CALLS = "Earlier calls of tools were left out, and their results were read as text."


def short_for(key: str) -> BeforeValidator:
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

    type: Literal["text", "image_url", "input_audio", "audio_url", "video_url", "video", "file"]
    text: str | None = None
    image_url: Annotated[Address | None, short_for("url")] = None
    audio_url: Annotated[Address | None, short_for("url")] = None
    video_url: Annotated[Address | None, short_for("url")] = None
    input_audio: InputAudio | None = None
    file: File | None = None
    video: list[str] | None = Field(default=None, min_length=1, fail_fast=True)  # frames' URLs
    fps: float | None = Field(default=None, ge=0.01, le=60)

    @property
    def frames(self) -> list[str] | None:
        """Of a video that comes as pictures: Qwen's list, or vLLM's, which is joined by commas."""
        url = self.video_url.url if self.type == "video_url" and self.video_url else ""
        if url.startswith("data:video/jpeg;base64,"):
            return [f"data:,{frame}" for frame in url.split(",")[1:]]
        return self.video if self.type == "video" else None

    def unused(self, place: str = "") -> Iterator[str]:
        yield from super().unused(place)
        if self.fps and not self.frames:
            yield f"{place}fps"


class EarlierAudio(Object):
    id: str
    # Present where an answer is sent back whole.
    transcript: str | None = None
    data: str | None = None
    expires_at: int | None = None


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Message(Object):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[ContentPart], Field(fail_fast=True), BeforeValidator(_as_parts)] = []
    audio: EarlierAudio | None = None
    notices: Any = None  # these two are ours, and come back with an answer that is sent back whole
    heard: Any = None
    # From a conversation that began with another model.
    tool_calls: Any = None
    function_call: Any = None
    tool_call_id: Any = None

    @property
    def calls_tool(self) -> bool:
        return bool(self.tool_calls or self.function_call)

    @property
    def is_tool_result(self) -> bool:
        return self.role in ("tool", "function")


class Voice(Object):
    id: str = Field(max_length=200)


class AudioOptions(Object):
    voice: Annotated[Voice | None, short_for("id")] = None
    format: AudioFormat | None = None


class StreamOptions(Object):
    include_usage: bool | None = None


class ChatRequest(Object):
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    model: str | None = None  # any name gets the one model that is served
    max_completion_tokens: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    tools: list[Any] | None = None
    tool_choice: Any = None
    functions: list[Any] | None = None  # the older names of those two
    function_call: Any = None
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
        asked = (self.audio and self.audio.format) or "wav"
        # Qwen's service streams bare samples as "wav", and its clients would play a header.
        return "pcm16" if self.stream and asked == "wav" else asked

    @property
    def wants_usage(self) -> bool:
        return not self.stream or bool(self.stream_options and self.stream_options.include_usage)


def parse(body: bytes) -> tuple[ChatRequest, list[str]]:
    """The request, and notices of what in it will have no effect. Blocks."""
    if body.count(b",") > MAX_CHARACTERS:  # parsed, a tiny value takes many times its bytes
        raise Refusal(413, "The request holds too many values.", "request_too_large")
    with validating():
        request = ChatRequest.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    parts = (part for message in request.messages for part in message.content)
    if sum(len(part.frames or [part]) for part in parts) > MAX_PARTS:
        raise past_limit(f"{MAX_PARTS:,} parts")

    unused = list(request.unused())
    for path in unused:
        if path.rpartition(".")[2] in ESSENTIAL:
            raise unsupported(path, "is not supported. Leave it out")
    for key in ("tool_choice", "function_call"):
        if _forces_a_call(getattr(request, key)):
            raise unsupported(key, 'cannot force a call, as this model calls no tools. Use "auto"')
    if request.speaks and request.stop:
        raise unsupported("stop", "cannot cut speech. Leave it out, or ask for text alone")
    if request.speaks and request.stream and request.audio_format != "pcm16":
        raise unsupported("audio.format", "must be pcm16 or wav in a stream")

    notices = ignored(unused)
    if request.tools or request.functions:
        notices.append(NO_TOOLS)
    if any(message.calls_tool or message.is_tool_result for message in request.messages):
        notices.append(PAST_CALLS)
    if request.audio and not request.speaks:
        notices.append('The answer is not spoken, because modalities does not hold "audio".')
    return request, notices


@contextmanager
def validating() -> Iterator[None]:
    """Turns the first fault in a body into a refusal that says where it is."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in problem["loc"])
        param = path.removeprefix(".") or None
        if (param, problem["type"]) == ("messages", "too_long"):
            raise past_limit(f"{MAX_MESSAGES:,} messages") from error
        why = problem["msg"] if problem["type"].endswith("_type") else cause(problem)
        raise Refusal(400, f"{param or 'The body'}: {why}.", param=param) from error


def _forces_a_call(choice: object) -> bool:
    match choice:
        case None | "none" | "auto" | {"allowed_tools": {"mode": "auto"}}:
            return False
    return True


def ignored(unused: Iterable[str]) -> list[str]:
    paths = ", ".join(unused)
    return [f"Not supported, and ignored: {paths}."] if paths else []


def unsupported(param: str, why: str) -> Refusal:
    return Refusal(400, f"{param} {why}.", "unsupported_parameter", param)
