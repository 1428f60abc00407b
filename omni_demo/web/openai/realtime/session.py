"""What each of a client's events does, and what a speaker's turns do."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from omni_demo.conversation import Answer, Conversation, Settings, Turn
from omni_demo.early_answer import EarlyAnswer
from omni_demo.engines.protocol import Engine
from omni_demo.media import SAMPLE_RATE, Sound
from omni_demo.turns import Ended, Paused, Resumed, Started, TurnEvent, transcribed
from omni_demo.web.openai.audio import voice_named
from omni_demo.web.openai.completion import Json
from omni_demo.web.openai.errors import Refusal
from omni_demo.web.openai.realtime import schema
from omni_demo.web.openai.realtime.input_buffer import InputBuffer
from omni_demo.web.openai.realtime.items import (
    History,
    Item,
    as_asked,
    check_media_bytes,
    read_item,
)
from omni_demo.web.openai.realtime.outbox import Outbox, new_id
from omni_demo.web.openai.realtime.response import Response
from omni_demo.web.openai.realtime.schema import Config, ResponseRequest
from omni_demo.web.openai.realtime.sound import SoundWriter
from omni_demo.web.openai.schema import ignored
from omni_demo.web.site import Site

RESPONSES_AT_ONCE = 4  # one in the conversation, and the rest out of band
# After one word over an answer, the turn may end before the client has said how much of that answer
# it played, or has cancelled it. The next answer waits this long for that.
TRUNCATION_WAIT_S = 1.0
DROPPED = "The session is past its bounds, so this item, its oldest, was dropped."


class Session:
    def __init__(self, site: Site, engine: Engine, outbox: Outbox) -> None:
        self._site = site
        self._engine = engine
        self._outbox = outbox
        self._id = new_id("sess")
        voices = engine.abilities.voices
        self._config = Config(
            output_modalities=["audio" if voices else "text"],
            audio=schema.Audio(output=schema.Output(voice=voices[0] if voices else None)),
        )
        self._history = History()
        limit_s = site.profile.limits.recording_seconds
        self._buffer = InputBuffer(self._config.audio.input, limit_s, partial(transcribed, engine))
        self._spoken_id: str | None = None  # of the item that the turn under way will become
        self._early = EarlyAnswer()
        self._latest: Response | None = None  # of the conversation
        self._is_answer_owed = False  # a turn has ended, and its response has not begun
        self._awaits_truncation = False
        self._responses: list[Response] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> None:
        self._outbox.send("session.created", session=self._json())

    async def __aexit__(self, *_: object) -> None:
        self._early.drop()
        self._is_answer_owed = False
        for task in self._tasks:
            if not task.cancelling():  # a second cancel would cut its clean-up short
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def handle(self, event: schema.ClientEvent) -> None:
        match event:
            case schema.Update():
                await self._update(event.session)
            case schema.Append():
                async for turn_event in self._buffer.append(event.audio, self._is_answering):
                    self._follow(turn_event)
            case schema.Commit():
                self._commit(self._buffer.commit(), self._buffer.ms)
            case schema.Clear():
                self._buffer.clear()
                self._stop_hearing(self._buffer.ms)
                self._early.drop()
                self._outbox.send("input_audio_buffer.cleared")
            case schema.CreateItem():
                item = await self._read(event.item, "item")
                self._history.add(item, event.previous_item_id)
                self._announce(item, ignored(event.unused()))
            case schema.RetrieveItem():
                await self._retrieve(self._history.find(event.item_id, "retrieve"))
            case schema.DeleteItem():
                self._history.items.remove(item := self._history.find(event.item_id, "delete"))
                self._outbox.send("conversation.item.deleted", item_id=item.id)
                self._playback_ended(item)
            case schema.TruncateItem():
                self._truncate(self._history.find(event.item_id, "truncate"), event.audio_end_ms)
            case schema.CreateResponse():
                await self._create_response(event.response or ResponseRequest())
            case schema.CancelResponse():
                self._cancel(event.response_id)

    # Configuration

    async def _update(self, changes: Json) -> None:
        config = self._config.changed(changes, "session.")
        self._check(config, "session.")
        await self._buffer.configure(config.audio.input)
        self._config = config.changed({}, "")  # without what is ignored, which is told once
        notices = [*config.notices("session."), *filter(None, [self._buffer.notice])]
        self._outbox.send("session.updated", notices, session=self._json())

    def _check(self, config: Config, place: str) -> None:
        if len(config.instructions) > (most := self._site.profile.limits.characters_per_turn):
            why = f"The instructions are past the limit of {most:,} characters."
            raise Refusal(400, why, "invalid_value", f"{place}instructions")
        if config.speaks and not self._engine.abilities.voices:
            why = 'This server answers in text alone. Set output_modalities to ["text"].'
            raise Refusal(400, why, "unsupported_parameter", f"{place}output_modalities")
        self._voice(config, place)

    def _voice(self, config: Config, place: str = "") -> str | None:
        asked, voices = config.audio.output.voice, self._engine.abilities.voices
        return voice_named(asked, voices, f"{place}audio.output.voice") if config.speaks else None

    def _json(self) -> Json:
        config = self._config.model_dump()
        return {"id": self._id, "object": "realtime.session", **config, "tools": []}

    # Turns

    @property
    def _is_answering(self) -> bool:
        if not (latest := self._latest):
            return False
        return latest.is_running or time.monotonic() < latest.plays_until

    def _follow(self, event: TurnEvent) -> None:
        """Clients end their playback for good at `speech_started`, and cannot pause it. So they are
        told nothing of a voice over an answer until it has proved to be words.
        """
        detection = self._config.audio.input.turn_detection
        assert detection
        if isinstance(event, Started) and not self._spoken_id:
            self._spoken_id, self._is_answer_owed = new_id("item"), False
            place = {"item_id": self._spoken_id, "audio_start_ms": event.start_ms}
            self._outbox.send("input_audio_buffer.speech_started", (), **place)
        if isinstance(event, Started | Ended) and detection.interrupt_response:
            self._interrupt()
        match event:
            case Paused(utterance) if detection.create_response and not self._running():
                items = [*self._history.items, Item("user", [utterance.sound])]
                self._early.start(self._engine, *self._question(items, self._config))
            case Resumed():
                self._early.drop()
            case Ended(utterance):
                self._commit(utterance.sound, utterance.end_ms)
                self._is_answer_owed = detection.create_response
                self._answer_if_owed()

    def _interrupt(self) -> None:
        if self._latest and self._is_answering:
            self._latest.cancel("turn_detected")
            self._latest.plays_until, self._awaits_truncation = 0, True
            loop = asyncio.get_running_loop()
            loop.call_later(TRUNCATION_WAIT_S, self._playback_ended, self._latest.item)

    def _playback_ended(self, item: Item) -> None:
        if self._latest and self._latest.item is item:
            self._latest.plays_until, self._awaits_truncation = 0, False
            self._answer_if_owed()

    def _stop_hearing(self, end_ms: int) -> str | None:
        item_id, self._spoken_id = self._spoken_id, None
        if item_id:
            place = {"item_id": item_id, "audio_end_ms": end_ms}
            self._outbox.send("input_audio_buffer.speech_stopped", (), **place)
        return item_id

    def _commit(self, sound: Sound, end_ms: int) -> None:
        item = Item("user", [sound], self._stop_hearing(end_ms) or new_id("item"))
        self._history.add(item)
        before = self._history.id_before(item)
        self._outbox.send("input_audio_buffer.committed", item_id=item.id, previous_item_id=before)
        self._announce(item)

    # Items

    async def _read(self, message: schema.Message, place: str) -> Item:
        return await read_item(message, place, self._config.audio.input.format, self._site)

    def _announce(self, item: Item, notices: Sequence[str] = ()) -> None:
        fields = {"previous_item_id": self._history.id_before(item), "item": item.json()}
        notices = [*notices, *Turn("user", tuple(item.parts)).notices]
        self._outbox.send("conversation.item.added", notices, **fields)
        self._outbox.send("conversation.item.done", (), **fields)
        if asked := self._config.audio.input.transcription:
            for index, part in enumerate(item.parts):
                if isinstance(part, Sound) and index not in item.transcripts:
                    self._keep(asyncio.create_task(self._transcribe(item, index, part, asked)))
        self._stay_in_bounds()

    def _stay_in_bounds(self) -> None:
        for item in self._history.drop_oldest():
            self._outbox.send("conversation.item.deleted", [DROPPED], item_id=item.id)

    async def _retrieve(self, item: Item) -> None:
        found = item.json()
        for content, part in zip(found["content"], item.parts, strict=True):
            if isinstance(part, Sound):
                writer = SoundWriter(self._config.audio.input.format, SAMPLE_RATE)
                content["audio"] = await asyncio.to_thread(writer.write, part.samples, last=True)
        self._outbox.send("conversation.item.retrieved", item=found)

    def _truncate(self, item: Item, end_ms: int) -> None:
        if not item.speech:
            why = "item_id: only a spoken answer can be truncated."
            raise Refusal(400, why, "unsupported_content_type", "item_id")
        item.speech.cut(end_ms / 1000)
        place = {"item_id": item.id, "content_index": 0, "audio_end_ms": end_ms}
        self._outbox.send("conversation.item.truncated", (), **place)
        self._playback_ended(item)

    async def _transcribe(
        self, item: Item, index: int, sound: Sound, asked: schema.Transcription
    ) -> None:
        kind = "conversation.item.input_audio_transcription"
        place = {"item_id": item.id, "content_index": index}
        question = Conversation((Turn.question("", [sound]),))
        settings = Settings(task="transcribe", language=asked.language or None)
        try:
            heard = await Answer.of(self._engine.answer(question, settings))
        except Exception as error:  # noqa: BLE001 - the answer does not need it
            self._outbox.send(f"{kind}.failed", (), **place, **Refusal.of(error).body())
            return
        words = item.transcripts[index] = heard.text.strip()
        usage = {"type": "duration", "seconds": sound.seconds}
        self._outbox.send(f"{kind}.delta", (), **place, delta=words)
        self._outbox.send(
            f"{kind}.completed", heard.notices, **place, transcript=words, usage=usage
        )

    # Responses

    async def _create_response(self, request: ResponseRequest) -> None:
        config = self._config.changed(request.model_extra or {}, "response.")
        self._check(config, "response.")
        items = self._history.items if request.input is None else []
        for index, each in enumerate(request.input or ()):
            place = f"response.input[{index}]"
            if isinstance(each, schema.Reference):
                items.append(self._history.find(each.id, "reference", f"{place}.id"))
            else:
                items.append(await self._read(each, place))
            check_media_bytes(items, "response.input")
        in_band = request.conversation != "none"
        if in_band and self._running():
            why = "The conversation already has a response in progress. Cancel it, or wait for it."
            raise Refusal(400, why, "conversation_already_has_active_response")
        if sum(each.is_running for each in self._responses) >= RESPONSES_AT_ONCE:
            raise Refusal(429, f"{RESPONSES_AT_ONCE} responses are in progress.", "queue_full")
        self._respond(items, config, in_band, request.metadata)

    def _answer_if_owed(self) -> None:
        if self._is_answer_owed and not (self._running() or self._awaits_truncation):
            self._respond(self._history.items, self._config)

    def _respond(
        self,
        items: Sequence[Item],
        config: Config,
        in_band: bool = True,
        metadata: dict[str, str] | None = None,
    ) -> None:
        conversation, settings = self._question(items, config)
        notices = [*config.notices("response."), *conversation.turns[-1].notices]
        history = self._history if in_band else None
        response = Response(self._outbox, config, history, metadata, notices)
        if in_band:
            self._latest, self._is_answer_owed, self._awaits_truncation = response, False, False
            self._history.add(response.item)
            events = self._early.answer(self._engine, conversation, settings)
        else:
            events = self._engine.answer(conversation, settings)
        self._responses = [*(each for each in self._responses if each.is_running), response]
        task = response.start(events)
        task.add_done_callback(lambda _: self._answer_if_owed())
        self._keep(task)
        self._stay_in_bounds()

    def _question(self, items: Sequence[Item], config: Config) -> tuple[Conversation, Settings]:
        own_instructions = config.instructions.removeprefix(self._config.instructions)
        conversation, persona = as_asked(items, config.instructions, own_instructions)
        length = config.max_output_tokens
        return conversation, Settings(
            voice=self._voice(config),
            speak=config.speaks,
            max_tokens=None if length == "inf" else length,
            temperature=config.temperature,
            persona=persona,
        )

    def _running(self, response_id: str | None = None) -> Response | None:
        """The response with this id, or else the conversation's."""
        for each in self._responses:
            if each.is_running and (each.id == response_id if response_id else each.history):
                return each
        return None

    def _cancel(self, response_id: str | None) -> None:
        if self._latest and response_id in (None, self._latest.id):
            self._latest.plays_until = 0  # the client has stopped playing, even if it was all sent
        if not (response := self._running(response_id)):
            why = "Cancellation failed: no active response found."  # LiveKit knows it by its start
            raise Refusal(400, why, "response_cancel_not_active")
        response.cancel("client_cancelled")

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
