import asyncio

import agents
from agents.realtime import RealtimeAgent, RealtimeRunner
from caller import INSTRUCTIONS, SOCKET_URL, Caller


@agents.function_tool
def weather(city: str) -> str:
    return "sunny"


async def main():
    agents.set_tracing_disabled(True)
    caller = Caller()
    agent = RealtimeAgent(name="Assistant", instructions=INSTRUCTIONS, tools=[weather])
    runner = RealtimeRunner(agent, config={"tracing_disabled": True})

    def note(event):
        if event.type == "transcript_delta":
            caller.answer["text"] += event.delta
        elif event.type == "input_audio_transcription_completed":
            caller.heard.append(event.transcript)
        elif event.type == "raw_server_event" and event.data["type"].endswith("speech_stopped"):
            caller.stopped_speaking()

    async def follow(session):
        async for event in session:
            if event.type == "audio":
                caller.plays(event.audio.data)
            elif event.type == "agent_end":
                caller.answer["is_done"] = bool(caller.answer["seconds"])
            elif event.type == "error":
                caller.errors.append(str(event.error))
            elif event.type == "raw_model_event":
                note(event.data)

    async with await runner.run(model_config={"url": SOCKET_URL, "api_key": "none"}) as session:
        following = asyncio.create_task(follow(session))
        async for frame in caller.microphone():
            await session.send_audio(frame)
    await following
    caller.report()


asyncio.run(main())
