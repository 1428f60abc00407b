"""The events that a client sends, and a session's configuration."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)
from pydantic_core import from_json

from omni_demo.web.openai.completion import MODEL, Json
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.schema import NO_TOOLS, Language, Object, ignored
from omni_demo.yaml_files import cause

MAX_VALUES = 200_000  # in one event. Parsed, a tiny value takes many times its bytes
MAX_PARTS = 100
# Where the beta's keys have gone. Were they ignored, a telephone's sound would be read as noise.
MOVED = {
    "modalities": "output_modalities",
    "voice": "audio.output.voice",
    "output_audio_format": "audio.output.format",
    "input_audio_format": "audio.input.format",
    "input_audio_transcription": "audio.input.transcription",
    "turn_detection": "audio.input.turn_detection",
}

Id = Annotated[str, Field(min_length=1, max_length=200)]
Model = TypeVar("Model", bound=Object)


class Options(Object):
    @model_serializer(mode="wrap")
    def _only_what_has_effect(self, dump: SerializerFunctionWrapHandler) -> Json:
        return {key: value for key, value in dump(self).items() if key in type(self).model_fields}


class Pcm(Options):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24000] = 24000


class G711(Options):
    type: Literal["audio/pcmu", "audio/pcma"]
    rate: Literal[8000] = Field(default=8000, exclude=True)


Format = Annotated[Pcm | G711, Field(discriminator="type")]


class TurnDetection(Options):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(TurnDetection):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)


class SemanticVad(TurnDetection):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


class Transcription(Options):
    model: Id = MODEL
    language: Language | None = None


class Input(Options):
    format: Format = Pcm()
    transcription: Transcription | None = None
    turn_detection: Annotated[ServerVad | SemanticVad, Field(discriminator="type")] | None = (
        ServerVad()
    )


def _voice_name(voice: object) -> object:
    return voice.get("id") if isinstance(voice, dict) else voice


class Output(Options):
    format: Format = Pcm()
    voice: Annotated[Id | None, BeforeValidator(_voice_name)] = None


class Audio(Options):
    input: Input = Input()
    output: Output = Output()


class Config(Options):
    """A session's. A response's is the session's, with its own changes."""

    type: Literal["realtime"] = "realtime"
    model: Id = MODEL  # any name gets the one model that is served
    instructions: str = ""
    output_modalities: list[Literal["text", "audio"]] = Field(
        default=["audio"], min_length=1, max_length=2
    )
    max_output_tokens: PositiveInt | Literal["inf"] = "inf"
    temperature: float | None = Field(default=None, ge=0, le=2)
    audio: Audio = Audio()
    tools: list[Any] = Field(default=[], exclude=True)
    tool_choice: Any = "auto"

    @property
    def speaks(self) -> bool:
        return "audio" in self.output_modalities

    def changed(self, changes: Json, place: str) -> "Config":
        if key := next((key for key in changes if key in MOVED), None):
            message = f"{place}{key} is the beta's name. Send {place}{MOVED[key]}."
            raise Refusal(400, message, "unknown_parameter", place + key)
        merged = _merged(self.model_dump() | {"tools": self.tools}, changes)
        config = validated(Config, merged, place)
        if config.tool_choice not in ("auto", "none"):
            message = "This server calls no tools, so tool_choice cannot force a call."
            raise Refusal(400, message, "unsupported_parameter", f"{place}tool_choice")
        return config

    def notices(self, place: str) -> list[str]:
        offers_tools = self.tools and self.tool_choice != "none"
        return ignored(self.unused(place)) + ([NO_TOOLS] if offers_tools else [])


def _merged(old: Json, changes: Json) -> Json:
    """Null restores a default, but turns turn detection off. Another `type` starts afresh."""
    merged = dict(old) if changes.get("type") in (None, old.get("type")) else {}
    for key, value in changes.items():
        if isinstance(value, dict):
            before = merged.get(key)
            merged[key] = _merged(before if isinstance(before, dict) else {}, value)
        elif value is not None or key == "turn_detection":
            merged[key] = value
        elif key != "type":
            merged.pop(key, None)
    return merged


class Content(Object):
    type: Literal["input_text", "input_audio", "input_image", "output_text", "output_audio"]
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None
    image_url: str | None = None


class Message(Object):
    type: Literal["message"] = "message"
    id: Id | None = None
    role: Literal["system", "user", "assistant"]
    content: list[Content] = Field(max_length=MAX_PARTS, fail_fast=True)
    object: Any = None  # these two come back with an item that is sent back whole
    status: Any = None


class Reference(Object):
    type: Literal["item_reference"]
    id: Id


class ResponseRequest(Object):
    """Its other keys are changes to the session's `Config`."""

    conversation: Literal["auto", "none"] | None = None
    input: list[Annotated[Message | Reference, Field(discriminator="type")]] | None = Field(
        default=None, max_length=MAX_PARTS, fail_fast=True
    )
    metadata: dict[Id, Annotated[str, Field(max_length=512)]] | None = Field(
        default=None, max_length=16
    )


class ClientEvent(Object):
    type: str
    event_id: str | None = None


class Update(ClientEvent):
    session: Json


class Append(ClientEvent):
    audio: str


class Commit(ClientEvent):
    pass


class Clear(ClientEvent):
    pass


class CreateItem(ClientEvent):
    item: Message
    previous_item_id: Id | None = None


class RetrieveItem(ClientEvent):
    item_id: Id


class DeleteItem(ClientEvent):
    item_id: Id


class TruncateItem(ClientEvent):
    item_id: Id
    content_index: Literal[0]
    audio_end_ms: NonNegativeInt = Field(lt=2**31)


class CreateResponse(ClientEvent):
    response: ResponseRequest | None = None


class CancelResponse(ClientEvent):
    response_id: Id | None = None


EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": Update,
    "input_audio_buffer.append": Append,
    "input_audio_buffer.commit": Commit,
    "input_audio_buffer.clear": Clear,
    "conversation.item.create": CreateItem,
    "conversation.item.retrieve": RetrieveItem,
    "conversation.item.delete": DeleteItem,
    "conversation.item.truncate": TruncateItem,
    "response.create": CreateResponse,
    "response.cancel": CancelResponse,
}


def read_json(text: str) -> Json:
    if text.count(",") > MAX_VALUES:
        raise Refusal(413, "The event holds too many values.", "request_too_large")
    try:
        fields = from_json(text, allow_inf_nan=False)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise Refusal(400, "An event is one JSON object, in a text message.", "invalid_json")
    return fields


def client_event(fields: Json) -> ClientEvent:
    if not (kind := EVENTS.get(str(fields.get("type")))):
        raise Refusal(400, f"type: must be one of {', '.join(EVENTS)}.", "invalid_event", "type")
    return validated(kind, fields)


def validated(model: type[Model], fields: Json, place: str = "") -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        path, within = "", fields
        for key in problem["loc"]:  # which also names the members of unions
            if isinstance(key, int) or (isinstance(within, dict) and key in within):
                path += f"[{key}]" if isinstance(key, int) else f".{key}"
                within = within[key]  # type: ignore[index]
        path += f".{problem['loc'][-1]}" if problem["type"] == "missing" else ""
        param = place + path.removeprefix(".")
        why = problem["msg"] if problem["type"].endswith("_type") else cause(problem)
        raise Refusal(400, f"{param}: {why[:500]}.", "invalid_value", param) from error
