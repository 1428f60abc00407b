"""One HTTP exchange: a bounded body in, an event stream out, and a client that may go."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from omni_demo.errors import InputError
from omni_demo.web.failures import explain

STALL_SECONDS = 60  # a link can die with no sign, and uvicorn would wait for it for ever
# The system buffers megabytes of a stream, and takes more only once a good part has been read. So a
# send waits this long for a steady reader of 2 kB a second. The engine never waits with it.
UNREAD_SECONDS = 1800

Result = TypeVar("Result")


class TooLargeError(InputError):
    """The body is past its limit."""


class StalledError(InputError):
    """The body stopped coming."""


async def body_of(request: Request, name: str, limit_bytes: int) -> AsyncIterator[bytes]:
    too_large = f"{name} is larger than the limit of {limit_bytes:,} bytes."
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise TooLargeError(too_large)
    chunks, size_bytes = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                chunk = await anext(chunks, b"")
        except TimeoutError as error:
            raise StalledError(f"{name} stopped coming for {STALL_SECONDS} s.") from error
        if not chunk:
            return
        if (size_bytes := size_bytes + len(chunk)) > limit_bytes:
            raise TooLargeError(too_large)
        yield chunk


@contextmanager
def refusing_plainly() -> Iterator[None]:
    try:
        yield
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None
    except StalledError as error:
        raise HTTPException(408, str(error)) from None
    except asyncio.CancelledError:  # by uvicorn, when the process is told to stop
        raise HTTPException(503, "The server is shutting down.") from None
    except Exception as error:  # noqa: BLE001 - told to the visitor, who can go on
        raise HTTPException(400 if isinstance(error, InputError) else 500, explain(error)) from None


def event_stream(events: AsyncIterator[str]) -> EventSourceResponse:
    return EventSourceResponse(
        events,
        sep="\n",
        send_timeout=UNREAD_SECONDS,
        ping=0,
        # At shutdown a stream ends with its own error. Ended for it, it would pass for complete.
        shutdown_grace_period=UNREAD_SECONDS,
    )


async def while_connected(receive: Receive, work: Awaitable[Result]) -> Result:
    """Run `work`, and cancel it if the client leaves. The body must have been received."""
    job, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([job, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        job.cancel()
        await asyncio.wait([job])
    if job.cancelled():
        raise ClientDisconnect
    return job.result()
