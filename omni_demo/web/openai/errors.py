"""Failures as OpenAI's error objects, and notices where a body has no room for them."""

import json
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import JSONResponse

from omni_demo.errors import BusyError, EngineError, InputError, OmniError, TooLongError
from omni_demo.web.failures import explain
from omni_demo.web.transport import StalledError, TooLargeError

NOTICES_HEADER = "X-Omni-Notices"
NOTICE_CHARACTERS = 500  # of JSON, for each: a proxy takes only a few kilobytes of headers


class Refusal(OmniError):
    """A failure that knows its status, and which part of the request is at fault."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case TooLargeError():
                return cls(413, str(error), "request_too_large")
            case StalledError():
                return cls(408, str(error))
            case TooLongError():
                return cls(400, str(error), "context_length_exceeded", "messages")
            case InputError():
                return cls(400, str(error))
            case BusyError():
                return cls(429, str(error), "queue_full")
            case EngineError():
                return cls(503, str(error))
        return cls(500, explain(error))

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        details = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": details}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status)


async def until_failure(data: AsyncIterator[str]) -> AsyncIterator[str]:
    """Once a stream of events has begun, a failure can only be the last of them."""
    try:
        async for each in data:
            yield each
    except Exception as error:  # noqa: BLE001 - one request fails alone
        yield json.dumps(Refusal.of(error).body())


def notice_headers(notices: list[str]) -> dict[str, str]:
    def shortened(text: str) -> str:
        while len(json.dumps(text)) > NOTICE_CHARACTERS:  # a letter may take six characters
            text = f"{text[: len(text) // 4]}…{text[-len(text) // 2 :]}"
        return text

    listed = json.dumps([shortened(notice) for notice in notices]).replace("\x7f", " ")
    return {NOTICES_HEADER: listed, "Access-Control-Expose-Headers": NOTICES_HEADER}


def past_limit(limit: str) -> Refusal:
    message = f"The conversation is past the limit of {limit}. Leave out its oldest messages."
    return Refusal(413, message, "request_too_large", "messages")


def error_response(
    status: int, message: str, code: str | None = None, param: str | None = None
) -> JSONResponse:
    return Refusal(status, message, code, param).response()
