"""`/ask`: one question in, one whole answer out."""

import asyncio

from cachetools import LRUCache
from gradio import FileData

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.admission import check_size
from omni_demo.errors import InputError
from omni_demo.media import Media
from omni_demo.web.attachments import ORIGINAL
from omni_demo.web.decoding import Read
from omni_demo.web.folders import Folder
from omni_demo.web.site import Site
from omni_demo.web.uploads import MAX_NAME_CHARACTERS

KEEP_SECONDS = 900
MAX_KEPT = 2000
SPEECH = "answer.wav"
NOT_UPLOADED = (
    "was not uploaded, or has expired. This server opens no path and fetches no URL: "
    "pass handle_file() a file on your own machine."
)


class Shelf:
    """Folders that wait to be collected. Each is handed out once, to whoever has its name."""

    def __init__(self) -> None:
        self._folders: LRUCache[str, Folder] = LRUCache(MAX_KEPT)

    def put(self, folder: Folder) -> str:
        name = folder.path.name
        self._folders[name] = folder
        asyncio.get_running_loop().call_later(KEEP_SECONDS, self.take, name)
        return name

    def take(self, name: str) -> Folder | None:
        return self._folders.pop(name, None)


class Endpoint:
    def __init__(self, site: Site) -> None:
        self.uploads = Shelf()
        self.answers = Shelf()
        self._site = site

    async def ask(
        self,
        question: str = "",
        files: list[FileData] | None = None,
        voice: str | None = None,
        speak: bool = True,
        max_tokens: int | None = None,
    ) -> tuple[str, FileData | None, list[str]]:
        """Answer a question about any files. Returns the text, its speech as a WAV, and notices."""
        settings = Settings(voice=voice, speak=speak, max_tokens=max_tokens)
        async with self._site.engines.until_shutdown():
            turn = Turn.question(question, await self._read(question, files or []))
            engine = await self._site.engines.engine()
            answer = await Answer.of(engine.answer(Conversation((turn,)), settings))
        notices = turn.notices + answer.notices
        if answer.done and answer.done.finish == "length":
            limit = self._site.profile.max_tokens_for(settings)
            notices.append(answer.done.cut_notice(limit, "Raise max_tokens for a longer one."))
        return answer.text, await self._keep(answer) if answer.speech else None, notices

    async def _read(self, question: str, files: list[FileData]) -> list[Media]:
        """The uploads are deleted, whatever comes of it."""
        site, folders = self._site, [self.uploads.take(file.path) for file in files]
        names = [(file.orig_name or "A file")[:MAX_NAME_CHARACTERS] for file in files]
        try:
            check_size(question, len(files), site.profile.limits)
            if None in folders:
                raise InputError(f"{names[folders.index(None)]} {NOT_UPLOADED}")
            paths = [folder.path / ORIGINAL for folder in filter(None, folders)]
            return await site.decoder.in_turn(Read.all, paths, names) if paths else []
        finally:
            for folder in filter(None, folders):
                folder.delete()

    async def _keep(self, answer: Answer) -> FileData:
        folder = self._site.files.child()
        answer.save_speech(folder.path / SPEECH)
        await self._site.disk.make_room(folder.size_bytes())
        return FileData(path=f"{self.answers.put(folder)}/{SPEECH}")
