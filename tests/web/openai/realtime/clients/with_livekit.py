import asyncio
import time

import aiohttp
from caller import BASE_URL, INSTRUCTIONS, RATE, Caller
from livekit import rtc
from livekit.agents import Agent, AgentSession
from livekit.agents.voice import io
from livekit.plugins.openai.realtime import RealtimeModel

caller = Caller()


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="caller")
        self.frames = asyncio.Queue()

    async def __anext__(self):
        data = await self.frames.get()
        return rtc.AudioFrame(data, RATE, 1, len(data) // 2)


class Speaker(io.AudioOutput):
    """The first answer plays in real time, so that it can be interrupted. Others take no time."""

    def __init__(self):
        capabilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="caller", capabilities=capabilities, sample_rate=RATE)
        self._started, self._seconds, self._ending = None, 0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._started:
            self._started = time.time()
            self.on_playback_started(created_at=self._started)
        self._seconds += frame.duration
        caller.plays(frame.data.tobytes())

    def flush(self):
        super().flush()
        if self._started and not self._ending:
            left_s = self._started + self._seconds - time.time() if caller.turns == 1 else 0
            self._ending = asyncio.get_running_loop().call_later(left_s, self._end, False)

    def clear_buffer(self):
        if self._started:
            self._end(interrupted=True)

    def _end(self, interrupted):
        played_s = min(time.time() - self._started, self._seconds) if interrupted else self._seconds
        if self._ending:
            self._ending.cancel()
        self._started, self._seconds, self._ending = None, 0, None
        self.on_playback_finished(playback_position=played_s, interrupted=interrupted)


def note(event):
    if getattr(event.item, "role", None) == "assistant":
        caller.answer.update(text=event.item.text_content, is_done=not event.item.interrupted)


async def main():
    http = aiohttp.ClientSession()
    model = RealtimeModel(base_url=BASE_URL, api_key="none", http_session=http)
    # Left to themselves, these two would be LiveKit's hosted detectors.
    turn_handling = {"turn_detection": "realtime_llm", "interruption": {"mode": "vad"}}
    session = AgentSession(llm=model, vad=None, turn_handling=turn_handling, aec_warmup_duration=0)
    session.input.audio = microphone = Microphone()
    session.output.audio = Speaker()
    session.on("error", lambda event: caller.errors.append(str(event.error)))
    session.on(
        "user_state_changed", lambda e: e.old_state == "speaking" and caller.stopped_speaking()
    )
    session.on("conversation_item_added", note)
    session.on("user_input_transcribed", lambda e: e.is_final and caller.heard.append(e.transcript))
    await session.start(Agent(instructions=INSTRUCTIONS), record=False)
    await session.generate_reply(instructions="Greet the user.")  # which it finds by its metadata
    assert caller.answer["seconds"]
    async for frame in caller.microphone():
        microphone.frames.put_nowait(frame)
    await session.aclose()
    await http.close()
    caller.report()


asyncio.run(main())
