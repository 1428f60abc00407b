"""What all visitors share: the engine, the decoder, the presets, and the list of chats."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from omni_demo.errors import BusyError, InputError
from omni_demo.media import Reader
from omni_demo.presets import Gallery
from omni_demo.terminal import say
from omni_demo.web.decoding import Decoder
from omni_demo.web.disk import Disk
from omni_demo.web.folders import Folder
from omni_demo.web.server import Setup
from omni_demo.web.ui.visit import Visit

KEEP_SECONDS = 3600  # how long a chat outlives its page
MAX_CHATS = 500
LARGEST_FILES_IN_ALL = 10  # the bound on the disk, in files of the largest size


class Site:
    def __init__(self, setup: Setup, galleries: Sequence[Gallery], folder: Path) -> None:
        self.profile = profile = setup.profile
        self.engines = setup.engines
        self.branding = setup.branding
        self.feedback = setup.feedback
        self.reader = Reader(profile.media, profile.limits)
        self.decoder = Decoder(self.reader)
        self.files = Folder(folder / "files", "files")
        self.disk = Disk(self.files, LARGEST_FILES_IN_ALL * profile.limits.file_bytes, self._evict)
        self.visits: dict[str, Visit] = {}

        self.galleries = [
            Gallery(title=gallery.title, presets=offered)
            for gallery in galleries
            if (offered := tuple(p for p in gallery.presets if not p.lacking(profile)))
        ]
        self.presets = {p.name: p for gallery in self.galleries for p in gallery.presets}

    @property
    def voices(self) -> list[str]:
        """The engine's, with the owner's choice first."""
        return sorted(self.engines.status.voices, key=lambda voice: not self._is_owners(voice))

    def visit_of(self, headers: Mapping[str, str]) -> Visit:
        """The key comes in a header: an address can be handed on, and a frame may get no cookie."""
        if visit := self.visits.get(headers.get("x-chat", "")):
            return visit
        raise InputError("The server no longer has this chat. Try again.")

    def visit_for(self, key: str) -> Visit:
        """The visit with this key, or a new one. A visitor never chooses a key."""
        if key in self.visits:
            return self.visits[key]
        if len(self.visits) >= MAX_CHATS:
            if not (closed := self._closed_visits()):
                raise BusyError("Too many people are here. Trying again…")
            self._forget(min(closed, key=lambda visit: (bool(visit.chat.exchanges), visit.seen_at)))
        visit = Visit(self)
        self.visits[visit.key] = visit
        return visit

    async def keep_house(self) -> None:
        """For as long as the server runs."""
        await asyncio.gather(self._pass_on_status(), self._expire_chats())

    async def _pass_on_status(self) -> None:
        async for status in self.engines.statuses():
            if self.branding.voice and status.voices and not self._is_owners(self.voices[0]):
                say(
                    f"The site file's voice {self.branding.voice!r} is not one of "
                    f"{', '.join(status.voices)}. So the default is {status.voices[0]}."
                )
            for visit in self.visits.values():
                if status.state == "failed":
                    visit.chat.cancel()
                visit.changed()

    async def _expire_chats(self) -> None:
        while True:
            await asyncio.sleep(KEEP_SECONDS / 60)
            for visit in self._closed_visits():
                if time.monotonic() - visit.seen_at > KEEP_SECONDS:
                    self._forget(visit)

    def _is_owners(self, voice: str) -> bool:
        return voice.casefold() == (self.branding.voice or "").casefold()

    def _closed_visits(self) -> list[Visit]:
        return [visit for visit in self.visits.values() if visit.connection is None]

    def _evict(self) -> int:
        for visit in sorted(self._closed_visits(), key=lambda visit: visit.seen_at):
            if size_bytes := visit.folder.size_bytes():
                self._forget(visit)
                return size_bytes
        return 0

    def _forget(self, visit: Visit) -> None:
        del self.visits[visit.key]
        visit.folder.delete()
