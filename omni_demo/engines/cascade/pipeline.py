"""One answer, top to bottom: listen, look, write, speak. Each `yield` ends a step."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial

from omni_demo.conversation import Conversation, Event, Notice, Text, Trace
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.cascade.onnx_writer import OnnxWriter, is_smolvlm
from omni_demo.engines.cascade.prompt import Wording
from omni_demo.engines.cascade.writer import Token, Writer, write
from omni_demo.engines.fitting import fit
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint, loading
from omni_demo.engines.small_models.convert import load_converted
from omni_demo.engines.small_models.devices import CPU, Device, choose_device
from omni_demo.engines.small_models.runtime import default_threads
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.hearing import NOTHING_ASKED, hear, sounds
from omni_demo.engines.speech.language import identifier
from omni_demo.engines.speech.narrator import Narrator
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.engines.speech.voices import Voice, load_voices
from omni_demo.media import Sound
from omni_demo.profiles.schema import CascadeProfile


@dataclass(frozen=True)
class Message:
    """A conversation, ready for the writer."""

    given: Conversation
    wording: Wording
    tokens: int
    is_long: bool  # reading it will take seconds
    languages_heard: frozenset[str]  # in the latest turn
    is_blank: bool  # the latest turn is only recordings in which nobody speaks


class Pipeline:
    def __init__(self, profile: CascadeProfile, progress: Progress) -> None:
        threads = profile.threads or default_threads()
        self._profile = profile
        sources = (profile.listener, profile.writer)
        checkpoints = [fetch_checkpoint(source, progress) for source in sources]
        self.device = device = choose_device(profile.device, checkpoints)
        self.transcriber = WhisperTranscriber(profile.listener, progress, threads, device)
        self.writer = load_writer(profile.writer, device, threads, profile.cache_bytes, progress)
        self.context_tokens = min(profile.context_tokens, self.writer.context_tokens)
        self.voices: dict[str, Voice] = {}
        if not profile.text_only:
            self.voices = load_voices(profile.voices, progress, threads)
            identifier()  # loaded now, not in the first answer

    def listen(self, request: Request) -> Steps[Message]:
        """Turn all speech into text, and fit the conversation into the context."""
        writer = self.writer
        reply_tokens = min(request.max_tokens, self.context_tokens // 2)
        room = self.context_tokens - reply_tokens
        transcripts = yield from hear(
            self.transcriber,
            request.conversation,
            lambda text: len(writer.tokenizer.encode(text)) < room,
        )
        persona = request.settings.persona.strip()
        wording = Wording(
            persona,
            instruction="" if persona else self._profile.instruction,
            transcripts={digest: heard.text for digest, heard in transcripts.items()},
        )
        count = cache(lambda part: writer.count(part, wording))
        given, notices = yield from fit(request.conversation, count, room)
        yield from notices

        turn = given.turns[-1]
        latest = [transcripts[sound.digest] for _, sound in sounds(turn)]
        has_words = turn.text.strip() or any(heard.text for heard in latest)
        return Message(
            given,
            wording,
            count(given),
            is_long=writer.is_long(given, wording),
            languages_heard=frozenset().union(*(heard.languages for heard in latest)),
            is_blank=not has_words and all(isinstance(media, Sound) for media in turn.media),
        )

    def answer(self, request: Request, message: Message, voice: Voice | None) -> Steps[Reply]:
        """Look at the message, write the reply, and speak it."""
        stopwatch = request.stopwatch
        if voice and message.languages_heard - {voice.language.code}:
            yield Notice(
                f"Some of the speech is not in {voice.language.name}, "
                f"the only language that {voice.name} can read aloud."
            )
        narrator = Narrator(voice, stopwatch) if voice else None

        def deliver(text: str) -> Iterable[Event | None]:
            yield Text(text) if text else None
            if narrator:
                yield from narrator.add(text)

        reply = list[Token]()
        max_tokens = min(request.max_tokens, self.context_tokens - message.tokens)
        if message.is_blank:  # asked nothing, the model would make something up
            yield from deliver(NOTHING_ASKED)
        else:
            with self.writer.draft(message.given, message.wording, max_tokens) as draft:
                with stopwatch.stage("look"):
                    logits = yield from draft.read_prompt()
                tokens = write(self.writer, draft, logits, max_tokens, request.temperature)
                with stopwatch.stage("write"):
                    for token in tokens:
                        reply.append(token)
                        yield from deliver(token.text)
        if narrator:
            yield from narrator.finish()

        if len(reply) == max_tokens < request.max_tokens:
            yield Notice(f"The answer stopped at {max_tokens:,} tokens: the context is full.")
        if request.settings.trace:
            yield Trace("writer", tuple(t.id for t in reply), tuple(t.logprob for t in reply))
        return Reply(
            given=message.given,
            prompt_tokens=message.tokens,
            reply_tokens=len(reply),
            finish="length" if len(reply) == max_tokens else "stop",
        )

    def prepare(self, request: Request) -> Steps[None]:
        """The start of an answer, run only for what it leaves in the caches."""
        message = yield from self.listen(request)
        if self.writer.keeps_prefixes:
            with self.writer.draft(message.given, message.wording, reply_tokens=0) as draft:
                yield from draft.read_prompt()


def load_writer(
    source: str, device: Device, threads: int, cache_bytes: int, progress: Progress
) -> Writer:
    """Converted graphs on the CPU where we have them, or else torch."""
    with loading(source, progress) as checkpoint:
        if device == CPU and is_smolvlm(checkpoint):
            load = partial(OnnxWriter, threads=threads, cache_bytes=cache_bytes)
            return load_converted("smolvlm", source, load, progress)
        from omni_demo.engines.cascade.torch_writer import TorchWriter

        return TorchWriter(checkpoint, device, threads)
