"""One tab's chat, and all that its visitor can do to it.

Nothing here waits for the page. Each method changes the visit, and feed.py shows the change to
whichever connection follows it, so an answer goes on while there is none.
"""

import asyncio
import itertools
import logging
import secrets
import shutil
import time
from collections import deque
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omni_demo.chat import Chat, Question
from omni_demo.conversation import Settings
from omni_demo.errors import InputError
from omni_demo.presets import Preset
from omni_demo.web.decoding import Read
from omni_demo.web.failures import broken_preset, explain
from omni_demo.web.ui.answering import write_and_speak
from omni_demo.web.ui.attachments import ORIGINAL, Attachment, read_attachment
from omni_demo.web.ui.exchanges import PageExchange, check_room
from omni_demo.web.ui.upload_queue import UploadQueue
from omni_demo.web.ui.versions import Versions

if TYPE_CHECKING:
    from omni_demo.web.site import Site

# A page has 30 s to come back. It says that it is there every 3 s, and reconnects every second.
GRACE_SECONDS = 35
CUT_OFF = "The answer was stopped, because the page was away for over 30 s. Retry asks again."
RAISE_LENGTH = "You can raise that in Settings."

log = logging.getLogger(__name__)


class Visit:
    def __init__(self, site: "Site") -> None:
        self.key = secrets.token_urlsafe(32)  # whoever knows it is this chat's owner
        self.folder = site.files.child()
        offered = Settings(persona=site.branding.persona)
        self.chat: Chat[PageExchange] = Chat(
            site.engines.engine, site.profile, site.reader, offered, RAISE_LENGTH
        )
        self.draft: list[Attachment] = []
        self.uploads = UploadQueue()
        self.versions = Versions()
        self.revision = 0  # rises when an exchange comes, ends or goes
        self.speaking: list[PageExchange] = []  # those whose speech the page has yet to play
        self.told: deque[dict[str, Any]] = deque(maxlen=16)  # what the page is to get just once
        self.next_change = asyncio.Event()
        self.connection: str | None = None  # the one that follows; None if the page has gone
        self.seen_at = time.monotonic()
        self._site = site
        self._serials = itertools.count(1)
        self._commands: deque[str] = deque(maxlen=16)
        self._grace: asyncio.TimerHandle | None = None
        self._head_start: asyncio.Task[None] | None = None

    # Asking

    async def ask(self, text: str) -> None:
        """Send `text` with the files in the box."""
        if text.strip() or self.draft:
            await self._start(self._ask_draft(text))
        elif not self.chat.busy:
            raise InputError("The message is empty: type a question, or attach a file.")

    async def retry(self) -> None:
        await self.chat.stop()
        await self._start(self._answer(self.chat.retry()))

    async def edit(self, number: int, text: str) -> None:
        await self.chat.stop()
        try:
            edited = self.chat.edit(self.exchange(number), text)
        except InputError:
            self.tell("hand_back", text=text)
            raise
        await self._start(self._answer(edited))

    async def run_preset(self, name: str) -> None:
        preset = self._site.presets.get(name)
        if preset is None:
            raise InputError(f"There is no preset named {name!r} that these models can run.")
        await self._start(self._ask_preset(preset))

    async def ask_aloud(self, files: tuple[Attachment, ...]) -> None:
        """`files` are a spoken question, after those from the box that go with it."""
        self.draft = [file for file in self.draft if file not in files]
        await self._start(self._answer(self._follow_up("", files)))

    async def ask_early(self, files: tuple[Attachment, ...]) -> None:
        await self.chat.ask_early(Question("", files, overrides=self._overrides()))

    async def stop(self, unheard: Sequence[int] = ()) -> None:
        """`unheard` are the answers whose speech the page has cut off, even if all was written."""
        await self.interrupt()
        for exchange in self.chat.exchanges:
            if exchange.number in unheard:
                exchange.interrupted = True
                self.redraw(exchange)

    async def interrupt(self) -> None:
        """End the answer and its speech, because something else is coming."""
        if self.speaking:
            self.tell("silence", number=self.speaking[-1].number)
        self._forget_speech(self.speaking)
        await self.chat.stop()

    # Changing the conversation and the box

    async def undo(self) -> None:
        await self.stop()
        if undone := await self.chat.undo():
            self._hand_back(undone.question)
            self.redraw()

    async def new_chat(self) -> None:
        await self.replace_all([])

    async def replace_all(self, exchanges: Iterable[PageExchange]) -> None:
        self._drop_head_start()
        await self.stop()
        self.chat.exchanges = list(exchanges)
        for past in self.chat.exchanges:  # for Retry and the bookmark: no file says what they were
            past.settings = replace(self.chat.settings, **past.question.overrides)
        self.versions.note(self.chat.exchanges, another_chat=True)
        self.redraw()

    def configure(self, settings: Settings) -> None:
        """A setting that the visitor changes is theirs again, even where a preset had set it."""
        before, self.chat.settings = asdict(self.chat.settings), settings
        changed = {name for name, value in asdict(settings).items() if value != before[name]}
        for exchange in self.chat.exchanges:
            for name in changed & exchange.question.overrides.keys():
                del exchange.question.overrides[name]
                self.redraw(exchange)

    def attach(self, attachment: Attachment) -> None:
        check_room(self.chat.exchanges, [*self.draft, attachment])
        self.draft.append(attachment)
        self.changed()
        self._drop_head_start()
        self._head_start = asyncio.create_task(self._prepare())

    async def detach(self, file_id: str) -> None:
        self.draft = [file for file in self.draft if file.id != file_id]
        self._drop_head_start()
        self.changed()

    def exchange(self, number: int) -> PageExchange:
        for exchange in self.chat.exchanges:
            if exchange.number == number:
                return exchange
        raise InputError("That message is no longer in the conversation.")

    # The page's presence

    def connect(self, connection: str) -> None:
        """In place of any other: a duplicated tab's, or one that died unseen."""
        self.connection = connection
        self.uploads.doubt()
        self.seen()
        self.changed()

    def seen(self) -> None:
        self.seen_at = time.monotonic()
        if self._grace:
            self._grace.cancel()
        self._grace = asyncio.get_running_loop().call_later(GRACE_SECONDS, self.abandon)

    def abandon(self) -> None:
        self.connection = None
        self._drop_head_start()
        self._forget_speech(self.speaking)
        if self.chat.cancel():
            self.tell("error", text=CUT_OFF)
        self.changed()

    def played(self, number: int, position: int) -> None:
        """The page has played everything before this sample of this answer."""
        self._forget_speech(
            exchange
            for exchange in self.speaking
            if not exchange.running
            and (exchange.number, exchange.spoken_samples) <= (number, position)
        )

    def is_repeat(self, command: str) -> bool:
        """A page sends a command again if it cannot tell whether it arrived."""
        repeat = command in self._commands
        self._commands.append(command)
        return bool(command) and repeat

    def tell(self, kind: str, **fields: object) -> None:
        self.told.append({"type": kind, "serial": next(self._serials), **fields})
        self.changed()

    def redraw(self, exchange: PageExchange | None = None) -> None:
        if exchange:
            exchange.drawn = None
        self.versions.note(self.chat.exchanges)
        self.revision += 1
        self.changed()

    def changed(self) -> None:
        self.next_change.set()
        self.next_change = asyncio.Event()

    # One answer, from the question to the page

    async def _start(self, work: Coroutine[Any, Any, object]) -> None:
        async def run() -> None:
            try:
                async with self._site.engines.until_shutdown():
                    await work
            except Exception as error:  # noqa: BLE001 - told to the visitor, who can go on
                self.tell("error", text=explain(error))

        await self.interrupt()
        job = await self.chat.start(run())
        job.add_done_callback(lambda _: self.changed())
        self.changed()

    def _overrides(self) -> dict[str, Any]:
        """A preset's settings hold until the next topic."""
        return dict(self.chat.exchanges[-1].question.overrides) if self.chat.exchanges else {}

    def _follow_up(self, text: str, files: tuple[Attachment, ...]) -> PageExchange:
        question = Question(text, files, overrides=self._overrides())
        try:
            return PageExchange(question, self.folder)
        except OSError:
            self._hand_back(question)
            raise

    async def _ask_draft(self, text: str) -> None:
        files, self.draft = tuple(self.draft), []
        await self._answer(self._follow_up(text, files))

    async def _ask_preset(self, preset: Preset) -> None:
        for turn in (preset, *preset.follow_ups):
            try:
                files = await self._site.decoder.at_once(self._copies, turn.files)
            except (InputError, FileNotFoundError, PermissionError) as error:
                raise InputError(broken_preset(preset.name, error)) from error
            overrides = preset.settings.overrides() if turn is preset else self._overrides()
            question = Question(turn.prompt, files, turn is preset, overrides)
            exchange = PageExchange(question, self.folder)
            exchange.is_preset = True
            exchange.replaces = len(self.chat.exchanges)  # so it goes if stopped before a word
            if not await self._answer(exchange):
                break

    async def _answer(self, exchange: PageExchange) -> bool:
        """Say whether it went well. A question that came to nothing goes back to the box."""
        question, before, disk = exchange.question, self.chat.exchanges, self._site.disk
        try:
            check_room([*before[: exchange.replaces], exchange])
            # A preset's files, or live talk's, are new to the disk.
            await disk.make_room(sum(file.folder.size_bytes() for file in question.attachments))
            self.speaking.append(exchange)
            self.redraw()
            await write_and_speak(self.chat, exchange, self.changed)
        except Exception as error:  # noqa: BLE001 - one answer fails alone
            exchange.error = explain(error)
        finally:
            disk.count(exchange.folder.size_bytes())
            if not self.draft:  # so the head start was this question's
                self._drop_head_start()
            if self._site.engines.status.state == "failed" and not exchange.answer.text:
                self.chat.exchanges = before
            if exchange not in self.chat.exchanges:
                replaced = [] if exchange.replaces is None else before[exchange.replaces :]
                is_retry = any(question == past.question for past in replaced)
                if exchange.error if exchange.is_preset else not is_retry:
                    self._hand_back(question)
                if exchange.error:
                    self.tell("error", text=exchange.error)
            self.redraw(exchange)
        return not exchange.error

    def _forget_speech(self, exchanges: Iterable[PageExchange]) -> None:
        for exchange in list(exchanges):
            self.speaking.remove(exchange)
            exchange.spoken = []

    def _hand_back(self, question: Question[Attachment]) -> None:
        """Put a question back in the box."""
        others = [file for file in self.draft if file not in question.attachments]
        self.draft = [*question.attachments, *others]
        self.tell("hand_back", text=question.text)

    async def _prepare(self) -> None:
        try:
            await self.chat.prepare(Question("", tuple(self.draft), overrides=self._overrides()))
        except InputError as error:
            self.tell("error", text=str(error))  # sending would be refused too
        except Exception as error:  # noqa: BLE001 - the answer will do this work itself
            log.info("No head start: %s", explain(error))

    def _drop_head_start(self) -> None:
        if self._head_start:
            self._head_start.cancel()
            self._head_start = None

    def _copies(self, read: Read, paths: Sequence[Path]) -> tuple[Attachment, ...]:
        attachments = []
        for path in paths:
            folder = self.folder.child()
            shutil.copyfile(path, folder.path / ORIGINAL)
            attachments.append(read_attachment(read, folder, path.name))
        return tuple(attachments)
