"""One answer on the page: its text as it grows, its speech at a listener's pace, and its panel."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from omni_demo.chat import Asked, Chat
from omni_demo.conversation import Event, Speech, Text, Working
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.playback import Pacer
from omni_demo.web.ui.exchanges import PageExchange
from omni_demo.web.ui.inside import Unfinished, render_inside

WORTH_A_ROW_S = 0.05  # in See inside


async def write_and_speak(
    chat: Chat[PageExchange], exchange: PageExchange, changed: Callable[[], None]
) -> None:
    """Cancelling keeps what has come so far, with its replay and its See inside."""
    answer, stopwatch = exchange.answer, Stopwatch()
    asked: Asked | None = None
    before_s = defaultdict[str, float](float)  # the stages before the engine's own
    for file in exchange.question.attachments:
        for stage, seconds in file.arrival_s.items():
            before_s[stage] += seconds
        file.arrival_s.clear()  # a retry does not upload it again

    def play(speech: Speech) -> None:
        exchange.spoken.append(speech)
        changed()

    def show(event: Asked | Event) -> None:
        nonlocal stopwatch, asked
        if isinstance(event, Asked):
            loading_s = stopwatch.now() - event.decoding_s
            for stage, seconds in [("decode", event.decoding_s), ("load the models", loading_s)]:
                if seconds > WORTH_A_ROW_S:
                    before_s[stage] += seconds
            stopwatch, asked = Stopwatch(), event
            return
        stopwatch.saw(event)
        if isinstance(event, Speech):
            pacer.add(event)
            return
        if isinstance(event, Text | Working):
            exchange.working = event if isinstance(event, Working) else None
        exchange.drawn = None
        changed()

    try:
        with Pacer(play) as pacer:
            await chat.ask(exchange, show)
    finally:
        if answer.speech:
            answer.save_speech(exchange.speech_path)
        if asked and (answer.done or answer.text):
            outcome = answer.done or Unfinished(asked.conversation, stopwatch.timings())
            exchange.inside = await asyncio.to_thread(
                render_inside, exchange, outcome, before_s, asked.context_tokens
            )
