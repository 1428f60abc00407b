"""/v1/audio/transcriptions and /v1/audio/translations: a recording in, its words out."""

import html
import json
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from omni_demo.conversation import Answer, Conversation, Event, Segment, Settings, Task, Text, Turn
from omni_demo.engines.protocol import Engine
from omni_demo.media import Clip, FileError, Sound
from omni_demo.web.decoding import Read
from omni_demo.web.openai.endpoint import Arrivals, Call, Endpoint, begun
from omni_demo.web.openai.errors import Refusal, notice_headers, until_failure
from omni_demo.web.openai.schema import Language, Object, ignored, unsupported, validating
from omni_demo.web.site import Site
from omni_demo.web.transport import event_stream, while_connected

MAX_FIELDS = 100
NAME_CHARACTERS = 255
# OpenAI's types require these of a segment. We do not measure them.
UNMEASURED = {
    **dict.fromkeys(("avg_logprob", "no_speech_prob", "compression_ratio", "temperature"), 0.0),
    "seek": 0,
    "tokens": [],
}


class TranscriptionRequest(Object):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    file: UploadFile
    model: str | None = None
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    language: Language = ""
    temperature: float = 0
    timestamp_granularities: list[Literal["segment"]] | None = None
    stream: bool = False


class Transcriptions(Endpoint):
    def __init__(self, site: Site, arrivals: Arrivals, task: Task) -> None:
        super().__init__(site, arrivals)
        self._task = task

    async def read(self, request: Request, engine: Engine) -> Call:
        form = await self._form(request)
        try:
            asked, notices = _parse(form)
            decoding = self.site.decoder.in_turn(_decode, asked.file, self.site.files.path)
            sound = await while_connected(request.receive, decoding)
        finally:
            await form.close()
        return Call(
            Conversation((Turn.question("", [sound]),)),
            Settings(task=self._task, speak=False, language=asked.language or None),
            partial(self._response, asked, Answer(notices=[*notices, *sound.notices]), sound),
        )

    async def _form(self, request: Request) -> FormData:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise Refusal(400, "Send the recording as `file`, in a multipart form.", param="file")
        body: Any = self.arrivals.body(request)
        parser = MultiPartParser(request.headers, body, max_files=1, max_fields=MAX_FIELDS)
        try:
            return await parser.parse()
        except MultiPartException as error:
            raise Refusal(400, f"The form cannot be read. {error.message}") from error

    async def _response(
        self,
        asked: TranscriptionRequest,
        answer: Answer,
        sound: Sound,
        events: AsyncIterator[Event],
    ) -> Response:
        if asked.stream:
            return event_stream(until_failure(_deltas(answer, await begun(events))))
        async for event in events:
            answer.add(event)
        headers = notice_headers(answer.notices)
        body: dict[str, object] = {"text": answer.text, "notices": answer.notices}
        body["usage"] = {"type": "duration", "seconds": sound.seconds}
        match asked.response_format:
            case "text":
                return PlainTextResponse(f"{answer.text}\n", headers=headers)
            case "srt":
                return PlainTextResponse(_srt(answer.segments), headers=headers)
            case "vtt":
                return Response(_vtt(answer.segments), headers=headers, media_type="text/vtt")
            case "verbose_json":
                spoken = _main_language(answer.segments)
                body |= {
                    "task": self._task,
                    "language": "english" if self._task == "translate" else spoken,
                    "duration": sound.seconds,
                    "segments": [_verbose(*numbered) for numbered in enumerate(answer.segments)],
                }
        return JSONResponse(body, headers=headers)


def _parse(form: FormData) -> tuple[TranscriptionRequest, list[str]]:
    """An empty field asks for nothing, and `name[]` is a list."""
    fields = {
        key.removesuffix("[]"): form.getlist(key) if key.endswith("[]") else value
        for key, value in form.items()
        if value != ""
    }
    if not isinstance(fields.get("file"), UploadFile):
        raise Refusal(400, "file: send the recording's content, with a file name.", param="file")
    with validating():
        asked = TranscriptionRequest.model_validate(fields)
    unused = [*asked.unused(), *(["temperature"] if asked.temperature else [])]
    if "include" in unused:
        raise unsupported("include", "is not supported. Leave it out")
    if asked.stream and asked.response_format not in ("json", "text"):
        raise unsupported("stream", "needs a response_format of json or text")
    return asked, ignored(unused)


def _decode(read: Read, upload: UploadFile, parent: Path) -> Sound:
    name = (upload.filename or "file")[-NAME_CHARACTERS:]
    with tempfile.NamedTemporaryFile(dir=parent) as file:
        shutil.copyfileobj(upload.file, file)
        file.flush()
        try:
            media = read(Path(file.name), name)
        except FileError as error:
            raise Refusal(400, str(error), "invalid_media", "file") from error
    sound = media.soundtrack if isinstance(media, Clip) else media
    if not isinstance(sound, Sound):
        raise Refusal(400, f"{media.name}: it has no sound.", "invalid_media", "file")
    return sound


async def _deltas(answer: Answer, events: AsyncIterator[Event]) -> AsyncIterator[str]:
    async for event in events:
        answer.add(event)
        if isinstance(event, Text):
            yield json.dumps({"type": "transcript.text.delta", "delta": event.text})
    done = {"type": "transcript.text.done", "text": answer.text, "notices": answer.notices}
    yield json.dumps(done)


def _main_language(segments: Sequence[Segment]) -> str:
    languages = [segment.language for segment in segments if segment.language]
    return max(dict.fromkeys(languages), key=languages.count, default="unknown")


def _verbose(number: int, segment: Segment) -> dict[str, object]:
    times = {"start": round(segment.start_s, 3), "end": round(segment.end_s, 3)}
    return {"id": number, **times, "text": segment.text, **UNMEASURED}


def _srt(segments: Sequence[Segment]) -> str:
    return "".join(
        f"{number}\n{_span(segment, ',')}\n{_one_line(segment)}\n\n"
        for number, segment in enumerate(segments, start=1)
    )


def _vtt(segments: Sequence[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_span(segment, '.')}\n{html.escape(_one_line(segment), quote=False)}\n\n"
        for segment in segments
    )


def _one_line(segment: Segment) -> str:
    return " ".join(segment.text.split())


def _span(segment: Segment, point: str) -> str:
    def clock(time_s: float) -> str:
        seconds, milliseconds = divmod(round(time_s * 1000), 1000)
        minutes, seconds = divmod(seconds, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{point}{milliseconds:03}"

    return f"{clock(segment.start_s)} --> {clock(segment.end_s)}"
