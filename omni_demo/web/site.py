"""What all visitors share: the engine, the decoder, the presets, and the list of chats."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omni_demo.errors import BusyError
from omni_demo.media import Reader
from omni_demo.presets import Gallery
from omni_demo.profiles import Profile
from omni_demo.web.chat import Chat
from omni_demo.web.decoding import Decoder
from omni_demo.web.disk import Disk
from omni_demo.web.folders import Folder
from omni_demo.web.host import EngineHost

if TYPE_CHECKING:
    from omni_demo.web.session import Session

KEEP_SECONDS = 3600  # how long a chat outlives its page's socket
MAX_CHATS = 500
LARGEST_FILES_IN_ALL = 10  # the bound on the disk, in files of the largest size


class Site:
    def __init__(
        self, profile: Profile, engines: EngineHost, galleries: Sequence[Gallery], folder: Path
    ) -> None:
        self.profile = profile
        self.engines = engines
        self.reader = Reader(profile.media, profile.limits)
        self.decoder = Decoder(self.reader)
        self.files = Folder(folder / "files", "files")
        self.disk = Disk(self.files, LARGEST_FILES_IN_ALL * profile.limits.file_bytes, self._evict)
        self.chats: dict[str, Chat] = {}
        self.sessions: dict[str, Session] = {}  # of the chats whose page is open

        self.galleries = [
            Gallery(title=gallery.title, presets=offered)
            for gallery in galleries
            if (offered := tuple(p for p in gallery.presets if not p.lacking(profile)))
        ]
        self.presets = {p.name: p for gallery in self.galleries for p in gallery.presets}

    def chat_for(self, key: str) -> Chat:
        """The chat with this key, or a new one. A visitor never chooses a key."""
        if key in self.chats:
            return self.chats[key]
        if len(self.chats) >= MAX_CHATS:
            if not (closed := self._closed_chats()):
                raise BusyError("Too many people are here. Try again in a moment.")
            self._forget(min(closed, key=lambda chat: (bool(chat.exchanges), chat.left_at)))
        chat = Chat(self.files.child())
        self.chats[chat.key] = chat
        return chat

    async def expire_chats(self) -> None:
        while True:
            await asyncio.sleep(KEEP_SECONDS / 60)
            for chat in self._closed_chats():
                if time.monotonic() - chat.left_at > KEEP_SECONDS:
                    self._forget(chat)

    def _closed_chats(self) -> list[Chat]:
        return [chat for key, chat in self.chats.items() if key not in self.sessions]

    def _evict(self) -> int:
        for chat in sorted(self._closed_chats(), key=lambda chat: chat.left_at):
            if size_bytes := chat.folder.size_bytes():
                self._forget(chat)
                return size_bytes
        return 0

    def _forget(self, chat: Chat) -> None:
        del self.chats[chat.key]
        chat.folder.delete()
