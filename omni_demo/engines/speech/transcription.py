"""The tasks of transcribing and translating a recording, which no language model takes part in."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from omni_demo.conversation import Notice, Segment, Text, Working
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.protocol import no_progress
from omni_demo.engines.small_models.worker import Steps, Worker
from omni_demo.engines.speech.hearing import Transcript, sounds
from omni_demo.engines.speech.segments import timed
from omni_demo.engines.speech.vad import WINDOW, next_passage
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Sound

if TYPE_CHECKING:
    from omni_demo.engines.speech.transcriber import WhisperTranscriber

Passages = Callable[[Sound], Iterator[tuple[Transcript, float]]]  # as `Transcriber.passages`


def transcribe(request: Request, passages: Passages) -> Steps[Reply]:
    """The recording's words, or their English, with the time of each sentence."""
    [(media, sound)] = sounds(request.conversation.turns[-1])
    translates = request.settings.task == "translate"
    is_slow = len(sound.samples) > WINDOW
    start, gap, has_words, is_whole = 0, "", False, True
    with request.stopwatch.stage("listen"):
        yield Working(f"Listening to {media.name}", 0) if is_slow else None
        for passage, share in passages(sound):
            end = round(share * len(sound.samples))
            text = passage.english if translates and passage.is_translated else passage.text
            has_words |= bool(passage.text)
            is_whole &= not passage.unclear and bool(text) == bool(passage.text)
            if text:
                yield Text(gap + text)
                gap, language = " ", min(passage.languages, default=None)
                utterances = next_passage(sound.samples[start:end]).utterances
                for words, span in timed(text, utterances or [range(end - start)]):
                    start_s, end_s = ((start + at) / SAMPLE_RATE for at in (span.start, span.stop))
                    yield Segment(words, start_s, end_s, language)
            start = end
            yield Working(f"Listening to {media.name}", share) if is_slow else None
    if not has_words:
        yield Notice(f"{media.name}: no words could be made out.")
    elif not gap:
        raise InputError(f"{media.name}: it holds words, but the model cannot translate them.")
    elif not is_whole:
        yield Notice(f"{media.name}: some of it could not be made out, so words may be missing.")
    return Reply(request.conversation, 0, 0, "stop")


def transcribe_with(whisper: "WhisperTranscriber", request: Request) -> Steps[Reply]:
    return transcribe(request, partial(whisper.passages, language=request.settings.language))


class WhisperOnDemand:
    """For an engine that seldom needs a transcript. It costs nothing until the first one."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.loaded: WhisperTranscriber | None = None
        self.worker = Worker()  # all steps that use Whisper run on it

    def load(self) -> Steps["WhisperTranscriber"]:
        from omni_demo.engines.speech.transcriber import WhisperTranscriber  # few ever need it

        if not self.loaded:
            yield Working("Loading Whisper, after a download if this is its first use", 0)
        self.loaded = self.loaded or WhisperTranscriber(self._source, no_progress)
        return self.loaded

    async def transcribe(self, request: Request) -> Reply:
        def steps() -> Steps[Reply]:
            return (yield from transcribe_with((yield from self.load()), request))

        return await self.worker.run(steps(), request.emit)
