"""The task of saying a given text, in one of the small voices."""

from omni_demo.conversation import Text
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.narrator import Narrator
from omni_demo.engines.speech.voices import Voice


def say(request: Request, voice: Voice) -> Steps[Reply]:
    text = request.conversation.turns[-1].text
    narrator = Narrator(voice, request.stopwatch)
    yield Text(text)
    yield from narrator.add(text)
    yield from narrator.finish()
    return Reply(request.conversation, 0, 0, "stop")
