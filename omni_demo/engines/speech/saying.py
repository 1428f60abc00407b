"""The task of saying a given text, in one of the small voices."""

from collections.abc import Iterable, Iterator

import numpy as np

from omni_demo.conversation import Notice, Speech, Text
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.narrator import Narrator
from omni_demo.engines.speech.voices import Voice
from omni_demo.engines.stopwatch import Stopwatch
from omni_demo.media import SAMPLE_RATE


def say(request: Request, voice: Voice) -> Steps[Reply]:
    """Notices come before the sound, as an HTTP stream has room for them only at its start."""
    text = request.conversation.turns[-1].text
    yield Text(text)
    rehearsed = _read(text, _Mute(voice.name, voice.language, SAMPLE_RATE), Stopwatch())
    told = [event for event in rehearsed if isinstance(event, Notice)]
    yield from told
    yield from (event for event in _read(text, voice, request.stopwatch) if event not in told)
    return Reply(request.conversation, 0, 0, "stop")


def _read(text: str, voice: Voice, stopwatch: Stopwatch) -> Iterator[Speech | Notice]:
    narrator = Narrator(voice, stopwatch, is_markdown=False)
    yield from narrator.add(text)
    yield from narrator.finish()


class _Mute(Voice):
    def _synthesize(self, words: str) -> Iterable[np.ndarray]:
        return ()
