"""A chat's versions, for static/past-chats.js to copy into the visitor's browser.

Within a version, exchanges are only added. An edit, Retry, Undo, New chat or Open starts the next,
and the one before is held, with its files, until the browser has had time to copy it.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from omni_demo.web.ui.exchanges import PageExchange
from omni_demo.web.ui.saved import saved_exchange

MOST_HELD = 16


@dataclass
class Version:
    number: int
    exchanges: list[PageExchange]
    another_chat: bool = False  # than the version before


class Versions:
    def __init__(self) -> None:
        self._held = deque([Version(0, [])], maxlen=1)

    def note(self, exchanges: Sequence[PageExchange], another_chat: bool = False) -> None:
        latest = self._held[-1]
        if not another_chat and list(exchanges[: len(latest.exchanges)]) == latest.exchanges:
            latest.exchanges = list(exchanges)
            return
        if not another_chat and not latest.exchanges[-1].answer.text:
            latest.exchanges.pop()  # it came to nothing, and is asked again or is back in the box
        self._held.append(Version(latest.number + 1, list(exchanges), another_chat))

    def release(self, before: int) -> None:
        while self._held[0].number < before and len(self._held) > 1:
            self._held.popleft()

    async def describe(self, since: int, known: int) -> dict[str, Any]:
        """Versions from `since` on. Of that one, the browser has the first `known` exchanges."""
        self._held = deque(self._held, maxlen=MOST_HELD)  # now that somebody copies them
        wanted = [
            (version, version.exchanges[known if version.number == since else 0 :])
            for version in self._held
            if version.number >= since
        ]
        files = [file for _, unknown in wanted for past in unknown for file in _files_of(past)]
        members = await asyncio.to_thread(lambda: {path: member_of(path) for path, _ in files})
        versions = [
            {
                "number": version.number,
                "anotherChat": version.another_chat,
                "running": any(past.running for past in unknown),
                "exchanges": [saved_exchange(past, members) for past in unknown],
            }
            for version, unknown in wanted
        ]
        return {"versions": versions, "urls": {members[path]: url for path, url in files}}


def _files_of(exchange: PageExchange) -> Iterator[tuple[Path, str]]:
    """Where each is on the disk, and its address."""
    for file in exchange.question.attachments:
        yield file.path, f"{file.folder.url}/{file.path.name}"
    if exchange.speech_path.exists():
        yield exchange.speech_path, f"{exchange.folder.url}/{exchange.speech_path.name}"


@lru_cache(maxsize=10_000)
def member_of(path: Path) -> str:
    """Named for its content, a file comes down once, however many chats hold it. Blocks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
