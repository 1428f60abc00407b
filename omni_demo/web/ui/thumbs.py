"""gr.Chatbot's thumbs, which are offered only where the owner keeps feedback."""

import asyncio

from omni_demo.cases import Rating
from omni_demo.chat import latest_topic
from omni_demo.errors import InputError
from omni_demo.feedback import FeedbackStore, SharedTurn
from omni_demo.web.ui.exchanges import PageExchange
from omni_demo.web.ui.visit import Visit

RATINGS: dict[bool | str, Rating] = {True: "up", False: "down"}  # a thumb taken back is ""
THUMBS = {"up": "Like", "down": "Dislike"}


class Thumbs:
    def __init__(self, store: FeedbackStore) -> None:
        self._store = store
        self._in_order = asyncio.Lock()  # or taking a thumb back could overtake giving it

    async def press(self, visit: Visit, index: int, liked: bool | str) -> None:
        """`index` counts messages, two for each exchange."""
        exchanges, rating = visit.chat.exchanges[: index // 2 + 1], RATINGS.get(liked)
        try:
            if index != 2 * len(exchanges) - 1 or exchanges[-1].running:
                raise InputError("That answer is no longer in the conversation.")
            # Only what the model saw: an earlier topic is no part of this answer.
            turns = [_shared(past) for past in latest_topic(exchanges)]
            key = f"{visit.key} {exchanges[-1].number}"
            async with self._in_order:
                await asyncio.to_thread(self._store.record, key, turns, rating)
                exchanges[-1].rating = rating
        finally:
            visit.redraw()


def lit_thumbs(visit: Visit) -> list[str]:
    """Gradio lights a thumb as it is pressed, and looks here again only when its entry changes.

    So an unlit entry changes with the chat, and no light outlasts a refusal or a Retry.
    """
    return [THUMBS.get(past.rating or "", str(visit.revision)) for past in visit.chat.exchanges]


def _shared(exchange: PageExchange) -> SharedTurn:
    files = [(file.name, file.path) for file in exchange.question.attachments]
    return SharedTurn(exchange.question.text, files, exchange.answer.text)
