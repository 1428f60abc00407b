"""/v1/chat/completions: from a request to its call of the engine."""

import sys

from cachetools import TTLCache
from starlette.requests import Request

from omni_demo.conversation import Settings
from omni_demo.engines.protocol import Engine
from omni_demo.web.openai.audio import voice_for
from omni_demo.web.openai.completion import AUDIO_ID_SECONDS, Completion
from omni_demo.web.openai.endpoint import Arrivals, Call, Endpoint
from omni_demo.web.openai.messages import read_messages
from omni_demo.web.openai.schema import parse
from omni_demo.web.site import Site
from omni_demo.web.transport import while_connected

TRANSCRIPT_BYTES = 64_000_000


class ChatCompletions(Endpoint):
    def __init__(self, site: Site, arrivals: Arrivals) -> None:
        super().__init__(site, arrivals)
        self._transcripts: TTLCache[str, str] = TTLCache(
            TRANSCRIPT_BYTES, AUDIO_ID_SECONDS, getsizeof=lambda text: 500 + sys.getsizeof(text)
        )

    async def read(self, request: Request, engine: Engine) -> Call:
        asked, notices = await self.arrivals.parsed(request, parse)
        voice = voice_for(asked, engine.abilities.voices)
        reading = read_messages(asked.messages, self.site, self._transcripts)
        conversation, persona = await while_connected(request.receive, reading)
        asked.messages.clear()  # or their base64 would be held for as long as the answer takes
        settings = Settings(
            voice=voice,
            speak=asked.speaks,
            max_tokens=asked.max_completion_tokens or asked.max_tokens,
            temperature=asked.temperature,
            top_p=asked.top_p,
            seed=asked.seed,
            persona=persona,
        )
        notices += conversation.turns[-1].notices
        return Call(conversation, settings, Completion(asked, notices, self._transcripts).response)
