"""What a visitor can do to their conversation. One answer runs at a time."""

import asyncio
import logging
import shutil
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from omni_demo.conversation import Settings
from omni_demo.engines.admission import check_size
from omni_demo.errors import InputError
from omni_demo.web.answering import answer
from omni_demo.web.attachments import ORIGINAL, Attachment, read_attachment
from omni_demo.web.chat import Chat, Exchange, Question, check_room, conversation_of
from omni_demo.web.decoding import Read
from omni_demo.web.failures import broken_preset, explain
from omni_demo.web.screen import Screen
from omni_demo.web.site import Site

log = logging.getLogger(__name__)


class Dialogue:
    def __init__(self, site: Site, chat: Chat, screen: Screen) -> None:
        self.settings = Settings()
        self.may_go_on = False  # the last spoken question was not given up, and may have more to it
        self._site = site
        self._chat = chat
        self._screen = screen
        self._job: asyncio.Task[None] | None = None
        self._head_start: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._job is not None and not self._job.done()

    async def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` in the background, in place of whatever was running."""
        await self.stop()
        self._job = asyncio.create_task(self._while_busy(work))
        await asyncio.sleep(0)  # a task cancelled before its first step would lose the question

    def cancel(self) -> bool:
        """Say whether anything was running. A second cancel would cut its clean-up short."""
        return self._job is not None and not self._job.cancelling() and self._job.cancel()

    async def stop(self) -> None:
        self.cancel()
        if job := self._job:
            await asyncio.wait([job])
            if self._job is job:
                self._job = None

    async def close(self) -> None:
        self._drop_head_start()
        await self.stop()

    async def ask(self, text: str) -> None:
        question = Question(text, tuple(self._chat.draft))
        self._chat.draft = []
        await self._exchange(question, self.settings)

    async def redo(self, number: int, text: str | None) -> None:
        place = self._chat.find(number)
        question = self._chat.exchanges[place].question
        if text is not None:
            question = replace(question, text=text)
        await self._exchange(question, self.settings, replacing=place)

    async def ask_aloud(self, files: tuple[Attachment, ...]) -> None:
        last = self._chat.exchanges[-1] if self._chat.exchanges else None
        if self.may_go_on and last and last.question.live and not last.reply:
            # They only paused for breath: both halves are one question.
            files = (*self._chat.exchanges.pop().question.attachments, *files)
        self.may_go_on = True
        await self._exchange(Question("", files, live=True), self.settings)

    async def run_preset(self, name: str) -> None:
        preset = self._site.presets.get(name)
        if preset is None:
            raise InputError(f"There is no preset named {name!r} that these models can run.")
        settings = preset.settings.applied_to(self.settings)
        for turn in (preset, *preset.follow_ups):
            try:
                files = await self._site.decoder.at_once(self._copies, turn.files)
            except (InputError, FileNotFoundError, PermissionError) as error:
                raise InputError(broken_preset(name, error)) from error
            question = Question(turn.prompt, files, new_topic=turn is preset)
            if not await self._exchange(question, settings):
                break

    async def undo(self) -> None:
        await self.stop()
        if self._chat.exchanges:
            self._hand_back(self._chat.exchanges.pop().question)

    async def replace_all(self, exchanges: Iterable[Exchange]) -> None:
        self._drop_head_start()
        await self.stop()
        self._chat.exchanges = list(exchanges)
        self._screen.chat()

    def mark_interrupted(self, numbers: Sequence[int]) -> None:
        """An answer that was written to its end can still be cut off while it is spoken."""
        for exchange in self._chat.exchanges:
            if exchange.number in numbers and not (exchange.running or exchange.interrupted):
                exchange.interrupted = True
                self._screen.reply(exchange)

    def attach(self, attachment: Attachment) -> None:
        check_room(self._chat.exchanges, [*self._chat.draft, attachment])
        self._chat.draft.append(attachment)
        self._screen.chat()
        self._drop_head_start()
        self._head_start = asyncio.create_task(self._prepare())

    def detach(self, attachment_id: str) -> None:
        self._chat.draft = [file for file in self._chat.draft if file.id != attachment_id]
        self._drop_head_start()
        self._screen.chat()

    async def _exchange(
        self, question: Question, settings: Settings, replacing: int | None = None
    ) -> bool:
        """Ask, and say whether that went well. If no word comes of it, nothing is changed."""
        before = self._chat.exchanges
        history = before[:replacing]
        try:
            check_size(question.text, len(question.attachments), self._site.profile.limits)
            exchange = Exchange(question, self._chat.folder.child(), settings, running=True)
            check_room([*history, exchange])
        except (InputError, OSError):
            self._hand_back(question)
            raise
        self._chat.exchanges = [*history, exchange]
        self._screen.chat()
        try:
            await answer(exchange, history, self._site, self._screen)
        finally:
            if not self._chat.draft:  # so the head start was this question's
                self._drop_head_start()
            failed = bool(exchange.error) or self._site.engines.status.state == "failed"
            if not exchange.reply and (failed or (exchange.interrupted and replacing is not None)):
                self._chat.exchanges = before
                if failed or all(question != past.question for past in before):
                    self._hand_back(question)
                self._screen.chat()
                if exchange.error:
                    self._screen.error(exchange.error)
        return not exchange.error

    def _hand_back(self, question: Question) -> None:
        """Put a question back in the box."""
        others = [file for file in self._chat.draft if file not in question.attachments]
        self._chat.draft = [*question.attachments, *others]
        self._screen.chat()
        self._screen.tell("hand_back", question.text)

    async def _while_busy(self, work: Coroutine[Any, Any, object]) -> None:
        self._screen.send("busy", busy=True)
        try:
            await work
        except Exception as error:  # noqa: BLE001 - told to the visitor, who can go on
            self._screen.error(explain(error))
        finally:
            self._screen.send("busy", busy=False)

    async def _prepare(self) -> None:
        history, draft = list(self._chat.exchanges), Question("", tuple(self._chat.draft))
        try:
            engine = await self._site.engines.engine()
            so_far = await self._site.decoder.at_once(conversation_of, history, draft)
            await engine.prepare(so_far, self.settings)
        except InputError as error:
            self._screen.error(str(error))  # sending would be refused too
        except Exception as error:  # noqa: BLE001 - the answer will do this work itself
            log.info("No head start: %s", explain(error))

    def _drop_head_start(self) -> None:
        if self._head_start:
            self._head_start.cancel()
            self._head_start = None

    def _copies(self, read: Read, paths: Sequence[Path]) -> tuple[Attachment, ...]:
        attachments = []
        for path in paths:
            folder = self._chat.folder.child()
            shutil.copyfile(path, folder.path / ORIGINAL)
            attachments.append(read_attachment(read, folder, path.name))
        return tuple(attachments)
