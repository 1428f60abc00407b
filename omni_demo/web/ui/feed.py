"""What a page is shown of its visit, from wherever it had got to, for as long as it stays.

There are two feeds. Gradio sends each output as a difference from the one before, which stays
small only if the chat is in every message of its feed; and sound should not wait for the chat.
"""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import gradio as gr
from pydantic import BaseModel, NonNegativeInt

from omni_demo.errors import EngineError
from omni_demo.web.site import Site
from omni_demo.web.ui.markup import render
from omni_demo.web.ui.speech_pieces import pieces
from omni_demo.web.ui.thumbs import lit_thumbs
from omni_demo.web.ui.visit import Visit

PING_SECONDS = 3  # the page answers, and connects again if it hears nothing for long
REDRAW_SECONDS = 0.1
# Rendering Markdown holds the interpreter lock, which an engine needs for each of its steps.
# So all pages together render no more than this.
REDRAW_CHARACTERS_PER_SECOND = 40_000
REDRAW_EXCHANGES_PER_SECOND = 1000  # Gradio walks through the whole chat each time
# Speech that is sent far ahead would hold up everything behind it on a slow link.
SPEECH_BURST_S, SPEECH_PER_SECOND = 10, 2

News = dict[str, Any]  # static/link.js hands it to whoever listens for its `type`


class Place(BaseModel):
    """Where a page has got to."""

    connection: str
    serial: int = 0  # of the last thing that it was told
    number: int = 0  # of the answer whose speech it got last
    position: NonNegativeInt = 0  # in that speech, in samples
    opus: bool = False


async def chat_feed(site: Site, visit: Visit, place: Place) -> AsyncIterator[object]:
    shown, shown_at = None, 0.0
    while visit.connection == place.connection:
        change = visit.next_change
        chat: Any = [message for past in visit.chat.exchanges for message in past.messages()]
        if site.feedback:  # only then: for each update, Gradio builds the component anew
            chat = gr.update(value=chat, feedback_value=lit_thumbs(visit))
        # Gradio ends the handler of a page that has closed only when it next yields.
        if chat != shown or time.monotonic() - shown_at >= PING_SECONDS:
            shown, shown_at = chat, time.monotonic()
            yield chat.copy()  # Gradio takes an update apart
            await asyncio.sleep(redraw_seconds(site, visit))
        if not await _wait(site, change, PING_SECONDS):
            return


def redraw_seconds(site: Site, visit: Visit) -> float:
    """Many tokens share one redraw: the more, the longer the answer and the more pages wait."""
    exchanges = visit.chat.exchanges
    characters = len(exchanges[-1].answer.text) if exchanges and exchanges[-1].running else 0
    pages = sum(other.chat.busy for other in site.visits.values())
    work_s = (
        characters / REDRAW_CHARACTERS_PER_SECOND + len(exchanges) / REDRAW_EXCHANGES_PER_SECOND
    )
    return max(REDRAW_SECONDS if characters else 0.01, pages * work_s)


async def news_feed(site: Site, visit: Visit, place: Place) -> AsyncIterator[str]:
    """Everything else, as numbered JSON: the state, what is told once, and the speech."""
    counts = itertools.count()
    async for news in _news(site, visit, place):
        yield json.dumps({"connection": place.connection, "count": next(counts), **news})


async def _news(site: Site, visit: Visit, place: Place) -> AsyncIterator[News]:
    state: dict[str, News] = {}
    speech, sent_at = _SpeechFeed(visit, place), time.monotonic()
    while visit.connection == place.connection:
        change = visit.next_change
        if news := next(_unsent(site, visit, place, state), None) or await speech.next_piece():
            yield news
            sent_at = time.monotonic()
        elif time.monotonic() - sent_at >= PING_SECONDS:
            yield {"type": "ping"}
            sent_at = time.monotonic()
        elif not await _wait(
            site, change, speech.wait_s or sent_at + PING_SECONDS - time.monotonic()
        ):
            return
    yield {"type": "taken_over" if visit.connection else "given_up"}


def _unsent(site: Site, visit: Visit, place: Place, state: dict[str, News]) -> Iterator[News]:
    """Each counts as sent once it is taken."""
    for news in visit.told:
        if news["serial"] > place.serial:
            place.serial = news["serial"]
            yield news
    exchanges, status = visit.chat.exchanges, site.engines.status
    title = site.engines.ready().abilities.title if status.state == "ready" else None
    latest = exchanges[-1] if exchanges else None
    now: dict[str, News] = {
        "status": {**asdict(status), "title": title, "voices": site.voices},
        "draft": {"ids": [file.id for file in visit.draft]},
        "busy": {"busy": visit.chat.busy},
        "chat": {
            "exchanges": len(exchanges),
            "latest": latest.number if latest else 0,
            "follows_up": bool(latest and latest.is_preset and not latest.question.new_topic),
            "revision": visit.revision,
        },
    }
    for kind, fields in now.items():
        if state.get(kind) != fields:
            state[kind] = fields
            yield {"type": kind, **(_draft(visit) if kind == "draft" else fields)}


def _draft(visit: Visit) -> News:
    notices = [notice for file in visit.draft for notice in file.notices]
    return {"html": render("draft", attachments=visit.draft), "notices": notices}


class _SpeechFeed:
    def __init__(self, visit: Visit, place: Place) -> None:
        self.wait_s = 0.0  # until the next piece may go, if there is one
        self._visit = visit
        self._place = place
        self._paid_until = 0.0

    async def next_piece(self) -> News | None:
        place, self.wait_s = self._place, 0.0
        for exchange in self._visit.speaking:
            start = place.position if exchange.number == place.number else 0
            if exchange.number < place.number or start >= exchange.spoken_samples:
                continue
            if exchange.number != place.number:
                self._paid_until = 0.0
            now = time.monotonic()
            self.wait_s = max(0.0, self._paid_until - now - SPEECH_BURST_S / SPEECH_PER_SECOND)
            if self.wait_s:
                return None
            piece = await asyncio.to_thread(next, pieces(list(exchange.spoken), start, place.opus))
            seconds = (piece["end"] - start) / piece["rate"]
            self._paid_until = max(self._paid_until, now) + seconds / SPEECH_PER_SECOND
            place.number, place.position = exchange.number, piece["end"]
            return {"type": "speech", "number": exchange.number, "piece": piece}
        return None


async def _wait(site: Site, change: asyncio.Event, seconds: float) -> bool:
    """For the change, or for so long. False if the server is shutting down."""
    try:
        async with site.engines.until_shutdown():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await change.wait()
    except EngineError:
        return False
    return True
