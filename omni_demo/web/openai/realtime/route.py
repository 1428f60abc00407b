"""The socket of one session: who is let in, and what ends it."""

import asyncio
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from omni_demo.errors import BusyError, EngineError
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.realtime.inbox import Inbox
from omni_demo.web.openai.realtime.outbox import Outbox
from omni_demo.web.openai.realtime.schema import client_event, read_json
from omni_demo.web.openai.realtime.session import Session
from omni_demo.web.site import Site

MAX_SESSIONS = 100
IDLE_SECONDS = 1800
LAST_WORDS_SECONDS = 1
SUBPROTOCOL = "realtime"  # a browser offers it beside its key, and needs one of them chosen
GOING_AWAY = 1001


class Realtime:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._sessions = 0

    async def serve(self, socket: WebSocket) -> None:
        inbox, outbox = Inbox(), Outbox()
        try:
            if self._sessions >= MAX_SESSIONS:
                raise BusyError(f"{MAX_SESSIONS} sessions are open. Try again in a moment.")
            session = Session(self._site, self._site.engines.ready(), outbox)
        except EngineError as error:
            return await socket.send_denial_response(Refusal.of(error).response())
        self._sessions += 1
        try:
            offered = SUBPROTOCOL in socket.scope["subprotocols"]
            await socket.accept(SUBPROTOCOL if offered else None)
            async with asyncio.TaskGroup() as tasks:
                delivering = tasks.create_task(outbox.deliver(socket))
                collecting = tasks.create_task(inbox.collect(socket))
                await self._converse(inbox, session, outbox)
                collecting.cancel()
                with suppress(TimeoutError):  # the client may have stopped reading
                    async with asyncio.timeout(LAST_WORDS_SECONDS):
                        await outbox.emptied()
                        await socket.close(GOING_AWAY)
                delivering.cancel()
        except* WebSocketDisconnect:
            pass  # there is nobody left to tell
        finally:
            self._sessions -= 1

    async def _converse(self, inbox: Inbox, session: Session, outbox: Outbox) -> None:
        """Returns if the server ends the session, and says why."""
        try:
            async with self._site.engines.until_shutdown(), session:
                while True:
                    await _handle(await _receive(inbox, outbox), session, outbox)
        except (EngineError, Refusal) as error:
            outbox.send_error(error)


async def _receive(inbox: Inbox, outbox: Outbox) -> str:
    await asyncio.sleep(0)  # events that have already come would not give other tasks a turn
    try:
        async with asyncio.timeout(IDLE_SECONDS):
            await outbox.has_room()
            return await inbox.take()
    except TimeoutError:
        why = f"The session was idle for {IDLE_SECONDS // 60} minutes."
        raise Refusal(408, why, "session_expired") from None


async def _handle(text: str, session: Session, outbox: Outbox) -> None:
    fields = {}
    try:
        fields = read_json(text)
        await session.handle(client_event(fields))
    except Exception as error:  # noqa: BLE001 - one event fails alone
        outbox.send_error(error, fields.get("event_id"))
