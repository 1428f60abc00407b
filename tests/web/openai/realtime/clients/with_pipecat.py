import asyncio

from caller import INSTRUCTIONS, RATE, SOCKET_URL, Caller
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner

caller = Caller()
greeted = asyncio.Event()


class Tap(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        match frame:
            case frames.TranscriptionFrame():
                caller.heard.append(frame.text)
            case frames.ProposedUserStoppedSpeakingFrame():
                caller.stopped_speaking()
            case frames.ErrorFrame():
                caller.errors.append(frame.error)
            case frames.TTSAudioRawFrame():
                caller.plays(frame.audio)
            case frames.TTSTextFrame():
                caller.answer["text"] += frame.text
            case frames.LLMFullResponseEndFrame() if caller.answer["seconds"]:
                caller.answer["is_done"] = True
                greeted.set()
        await self.push_frame(frame, direction)


async def main():
    listening = events.AudioInput(
        transcription=events.InputAudioTranscription(),
        turn_detection=events.SemanticTurnDetection(),
    )
    settings = OpenAIRealtimeLLMService.Settings(
        system_instruction=INSTRUCTIONS,
        session_properties=events.SessionProperties(
            audio=events.AudioConfiguration(input=listening)
        ),
    )
    model = OpenAIRealtimeLLMService(base_url=SOCKET_URL, api_key="none", settings=settings)
    context = LLMContext([{"role": "developer", "content": "Say hello."}])
    user, assistant = LLMContextAggregatorPair(context)
    worker = PipelineWorker(Pipeline([user, Tap(), model, Tap(), assistant]), enable_rtvi=False)
    runner = WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await worker.queue_frame(frames.LLMRunFrame())
    await greeted.wait()
    async for frame in caller.microphone():
        await worker.queue_frame(frames.InputAudioRawFrame(frame, RATE, 1))
    await worker.cancel()
    await running
    caller.report()


asyncio.run(main())
