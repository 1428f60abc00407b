"""One answer: from the engine's events to the page."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from omni_demo.conversation import Answer, Done, Event, Settings, Speech, Text, Working
from omni_demo.engines.admission import choose_voice
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.errors import InputError
from omni_demo.playback import Pacer
from omni_demo.web.chat import Exchange, conversation_of
from omni_demo.web.failures import explain
from omni_demo.web.inside import Unfinished, render_inside
from omni_demo.web.screen import Screen
from omni_demo.web.site import Site

RAISE_LIMIT = "You can raise that in Settings."


async def answer(
    exchange: Exchange, history: Sequence[Exchange], site: Site, screen: Screen
) -> None:
    """Fill `exchange` in. Cancelling keeps what has come so far; a failure is put in its error."""
    so_far = Answer(heard=exchange.heard, notices=exchange.notices)
    try:
        files = exchange.question.attachments  # a preset's, or live talk's, are new to the disk
        await site.disk.make_room(sum(file.folder.size_bytes() for file in files))
        asked = await site.decoder.at_once(conversation_of, history, exchange.question)
        engine = await site.engines.engine()
        settings = _with_known_voice(exchange, engine.abilities.voices)
        max_tokens = site.profile.max_tokens_for(settings)
        stopwatch = Stopwatch()
        try:
            with Pacer(partial(screen.speech, exchange)) as pacer:
                async with aclosing(engine.answer(asked, settings)) as events:
                    async for event in events:
                        so_far.add(stopwatch.saw(event))
                        exchange.reply = so_far.text
                        _show(event, exchange, screen, pacer, max_tokens)
        finally:
            if so_far.speech:
                so_far.save_speech(exchange.speech_path)
            if so_far.done or so_far.text:
                outcome = so_far.done or Unfinished(asked, stopwatch.timings())
                exchange.inside = await asyncio.to_thread(
                    render_inside, exchange, outcome, engine.abilities.context_tokens
                )
    except Exception as error:  # noqa: BLE001 - one answer fails alone
        exchange.error = explain(error)
    finally:
        exchange.running = False
        exchange.interrupted = so_far.done is None
        site.disk.count(exchange.folder.size_bytes())
        screen.reply(exchange)


def _with_known_voice(exchange: Exchange, voices: tuple[str, ...]) -> Settings:
    """A preset may have been made on another engine."""
    settings = exchange.settings
    try:
        choose_voice(settings.voice, voices)
    except InputError:
        if settings.speak:
            exchange.notices.append(f"There is no voice {settings.voice!r}, so {voices[0]} speaks.")
        return replace(settings, voice=None)
    return settings


def _show(event: Event, exchange: Exchange, screen: Screen, pacer: Pacer, max_tokens: int) -> None:
    match event:
        case Speech():
            pacer.add(event)
            return
        case Text():
            exchange.working = None
        case Working():
            exchange.working = event
        case Done(finish="length"):
            exchange.notices.append(event.cut_notice(max_tokens, RAISE_LIMIT))
    screen.reply_soon(exchange)
