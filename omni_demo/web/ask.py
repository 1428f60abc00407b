"""`/ask`, the Gradio endpoint: one question in, one whole answer out. See docs/gradio-client.md."""

import asyncio
from pathlib import Path
from typing import Any

import gradio as gr
from gradio import FileData
from gradio.context import LocalContext
from pydantic import ValidationError, validate_call

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.engines.admission import check_size
from omni_demo.errors import BusyError, EngineError
from omni_demo.media import Media
from omni_demo.web.decoding import Read
from omni_demo.web.failures import explain
from omni_demo.web.gradio_files import GradioFiles
from omni_demo.web.site import Site
from omni_demo.yaml_files import describe

MAX_CALLS = 200  # the engine's own queue is the tighter bound, once it has loaded
MAX_NAME_CHARACTERS = 255
POLL_SECONDS = 0.1


class Ask:
    def __init__(self, site: Site, files: GradioFiles) -> None:
        self._site = site
        self._files = files
        self._calls = 0
        self._checked_answer = validate_call(self._answer)  # Gradio checks no type

    async def ask(
        self,
        question: str = "",
        files: list[FileData] | None = None,
        voice: str | None = None,
        speak: bool = True,
        max_tokens: int | None = None,
    ) -> tuple[str, FileData | None, list[str]]:
        """Answer a question about any files. Returns the text, its speech as a WAV, and notices."""
        work = self._checked_answer(
            question=question, files=files, voice=voice, speak=speak, max_tokens=max_tokens
        )
        answering = asyncio.ensure_future(work)
        self._calls += 1
        try:
            if self._calls > MAX_CALLS:
                raise BusyError("Too many calls are waiting. Try again in a moment.")
            await _while_wanted(answering)
            return answering.result()
        except ValidationError as error:
            raise gr.Error(f"{describe(error)}.", print_exception=False) from None
        except Exception as error:  # noqa: BLE001 - one call fails alone
            raise gr.Error(explain(error), print_exception=False) from None
        finally:
            self._calls -= 1
            answering.cancel()

    async def _answer(
        self,
        question: str | None,
        files: list[FileData] | None,
        voice: str | None,
        speak: bool,
        max_tokens: int | None,
    ) -> Any:
        question = question or ""
        async with self._site.engines.until_shutdown():
            turn = Turn.question(question, await self._read(question, files or []))
            settings = Settings(voice=voice, speak=speak, max_tokens=max_tokens)
            engine = await self._site.engines.engine()
            answer = await Answer.of(engine.answer(Conversation((turn,)), settings))
        notices = turn.notices + answer.notices
        if answer.done and answer.done.finish == "length":
            limit = self._site.profile.max_tokens_for(settings)
            notices.append(answer.done.cut_notice(limit, "Raise max_tokens for a longer one."))
        return answer.text, await self._keep(answer) if answer.speech else None, notices

    async def _read(self, question: str, files: list[FileData]) -> list[Media]:
        """The uploads are deleted, whatever comes of it."""
        folders = [self._files.uploads.take(file.path) for file in files]
        paths = [Path(file.path) for file in files]
        names = [(file.orig_name or Path(file.path).name)[:MAX_NAME_CHARACTERS] for file in files]
        try:
            check_size(question, len(files), self._site.profile.limits)
            return await self._site.decoder.in_turn(Read.all, paths, names) if paths else []
        finally:
            for folder in filter(None, folders):
                folder.delete()

    async def _keep(self, answer: Answer) -> FileData:
        folder = self._site.files.child()
        try:
            answer.save_speech(speech := folder.path / "answer.wav")
            await self._site.disk.make_room(folder.size_bytes())
        except BaseException:
            folder.delete()
            raise
        return FileData(path=self._files.answers.put(speech, folder))


async def _while_wanted(work: asyncio.Future[Any]) -> None:
    """Gradio marks the call of a client that has gone, but lets any except a generator run on."""
    blocks, event_id = LocalContext.blocks.get(), LocalContext.event_id.get()
    assert blocks and event_id
    event = blocks._queue.event_ids_to_events[event_id]
    while not work.done():
        if event.closed or not event.alive:
            raise EngineError("The call was cancelled.")
        await asyncio.wait([work], timeout=POLL_SECONDS)
