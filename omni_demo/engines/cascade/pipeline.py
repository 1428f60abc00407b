"""One answer, top to bottom: listen, read, choose who answers, write, speak.

Each `yield` ends a step.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from omni_demo.conversation import Conversation, Event, Notice, Part, Text, Trace, Turn
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.cascade.decoder import PrefixCache
from omni_demo.engines.cascade.grounding import grounded
from omni_demo.engines.cascade.intent import LIKELY, SURE, UNKNOWN, Intent, IntentClassifier
from omni_demo.engines.cascade.loops import LoopGuard
from omni_demo.engines.cascade.ocr import Ocr
from omni_demo.engines.cascade.onnx_writer import OnnxWriter, converter_for
from omni_demo.engines.cascade.prompt import Lettering, Wording, is_visual
from omni_demo.engines.cascade.routing import Question, needs_sight, ready_reply
from omni_demo.engines.cascade.writer import LONG_READ, Prompt, Sampling, Token, Writer, recite
from omni_demo.engines.fitting import fit
from omni_demo.engines.protocol import Progress
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint, loading
from omni_demo.engines.small_models.convert import load_converted
from omni_demo.engines.small_models.devices import CPU, Device, choose_device
from omni_demo.engines.small_models.runtime import default_threads
from omni_demo.engines.small_models.worker import Steps
from omni_demo.engines.speech.hearing import hear
from omni_demo.engines.speech.language import identifier
from omni_demo.engines.speech.narrator import Narrator
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.engines.speech.voices import Voice, load_voices
from omni_demo.media import Picture, Sound
from omni_demo.profiles.schema import CascadeProfile

ANY_QUESTION = "?"  # stands for one that has not been asked yet


@dataclass(frozen=True)
class Task:
    """A question, and either the prompt that its writer will read or the reply itself."""

    question: Question
    writer: Writer
    prompt: Prompt | None = None
    ready_reply: str = ""
    is_long: bool = False  # reading the prompt will take seconds


class Pipeline:
    def __init__(self, profile: CascadeProfile, progress: Progress) -> None:
        threads = profile.threads or default_threads()
        self._profile = profile
        sources = filter(None, (profile.listener, profile.writer, profile.language_model))
        checkpoints = [fetch_checkpoint(source, progress) for source in sources]
        self.device = device = choose_device(profile.device, checkpoints)
        self.prefixes = PrefixCache(profile.cache_bytes)
        load = partial(
            load_writer, device=device, threads=threads, prefixes=self.prefixes, progress=progress
        )
        # The largest comes first, while there is the most memory to convert it in.
        language_model = profile.language_model and load(profile.language_model, sees=False)
        self.vision_model = load(profile.writer, sees=True)
        self.language_model = language_model or self.vision_model
        self.context_tokens = min(
            profile.context_tokens,
            self.vision_model.context_tokens,
            self.language_model.context_tokens,
        )
        self.transcriber = WhisperTranscriber(profile.listener, progress, threads, device)
        self.ocr = Ocr(threads)
        self._classifier = IntentClassifier(profile.router, progress) if profile.router else None
        self.voices: dict[str, Voice] = {}
        if not profile.text_only:
            self.voices = load_voices(profile.voices, progress, threads)
            identifier()  # loaded now, not in the first answer
        # The system message is read now, not in the first answer.
        wording = Wording("", profile.instruction, {})
        list(self._read_ahead(self.language_model, wording, Conversation()))

    def listen(self, request: Request) -> Steps[Task]:
        """Turn all speech and print into text, and choose who answers."""
        question = yield from self._understand(request, request.conversation)
        if text := ready_reply(question):
            return Task(question, self.language_model, ready_reply=text)
        return (yield from self._assign(request, question))

    def answer(self, request: Request, task: Task, voice: Voice | None) -> Steps[Reply]:
        """Write the reply, and speak it."""
        question, writer, prompt = task.question, task.writer, task.prompt
        turn = question.conversation.turns[-1]
        heard = question.wording.heard_in(turn.media)
        if voice and any(each.languages - {voice.language.code} for each in heard):
            yield Notice(
                f"Some of the speech is not in {voice.language.name}, "
                f"the only language that {voice.name} can read aloud."
            )
        max_tokens = request.max_tokens
        if prompt:
            max_tokens = min(max_tokens, self.context_tokens - prompt.tokens)
            sampling = Sampling(request.temperature, request.top_p, request.seed)
            with request.stopwatch.stage("look"):
                tokens = yield from grounded(writer, question, prompt, max_tokens, sampling)
        else:
            tokens = recite(writer, task.ready_reply)
            if max_tokens == self._profile.max_tokens:  # meant for a model, not for a transcript
                max_tokens = sys.maxsize

        narrator = Narrator(voice, request.stopwatch) if voice else None

        def deliver(text: str) -> Iterable[Event | None]:
            yield Text(text) if text else None
            if narrator:
                yield from narrator.add(text)

        reply, loops = list[Token](), LoopGuard()
        with request.stopwatch.stage("write"):
            for token in islice(tokens, max_tokens):
                reply.append(token)
                yield from deliver(loops.add(token.text) if prompt else token.text)
                if loops.is_looping:
                    break
            yield from deliver(loops.finish())
        del tokens  # a reply that was cut short still holds its keys and values
        if narrator:
            yield from narrator.finish()

        is_cut = len(reply) == max_tokens and not loops.is_looping
        if loops.is_looping:
            yield Notice("The answer was ended where it began to repeat itself.")
        elif is_cut and max_tokens < request.max_tokens:
            yield Notice(f"The answer stopped at {max_tokens:,} tokens: the context is full.")
        if request.settings.trace:
            yield Trace("writer", tuple(t.id for t in reply), tuple(t.logprob for t in reply))
        if prompt:  # the next turn will find the reply already read
            later = question.conversation.then(Turn.reply(loops.shown))
            yield from (None for _ in self._read_ahead(writer, question.wording, later))
        size = writer.picture_size
        return Reply(
            given=_without_lettering(question.conversation),
            prompt_tokens=prompt.tokens if prompt else 0,
            reply_tokens=len(reply),
            finish="length" if is_cut else "stop",
            sizes={media.digest: size for media in filter(is_visual, turn.media) if size},
        )

    def prepare(self, request: Request) -> Steps[None]:
        """The start of an answer, run only for what it leaves in the caches."""
        *earlier, turn = request.conversation.turns
        conversation = Conversation((*earlier, Turn.question(ANY_QUESTION, turn.media)))
        question = yield from self._understand(request, conversation)
        for intent in (Intent(words=1), Intent(looks=1)):  # for each writer that may be asked
            task = yield from self._assign(request, replace(question, intent=intent))
            assert task.prompt
            yield from task.prompt.read_ahead()
            if task.prompt.tokens > LONG_READ:
                break  # a second reading could push this one out of the cache

    def _understand(self, request: Request, conversation: Conversation) -> Steps[Question]:
        tokenizer, room = self.language_model.tokenizer, self._room(request)
        typed = self._judge(conversation.turns[-1].text)
        is_only_copied = max(typed.transcript, typed.english) > LIKELY
        transcripts = yield from hear(
            self.transcriber,
            conversation,
            lambda text: is_only_copied or len(tokenizer.encode(text)) < room,
        )
        persona = request.settings.persona.strip()
        wording = Wording(persona, "" if persona else self._profile.instruction, transcripts)
        turns = []
        for turn in (self._as_if_typed(turn, wording) for turn in conversation.turns):
            parts: list[Part] = []
            for part in turn.parts:
                parts.append(part)
                if isinstance(part, Picture) and (text := (yield from self.ocr.read(part))):
                    parts.append(Lettering(f"the text in {part.name}", text))
            turns.append(replace(turn, parts=tuple(parts)))
        intent = self._judge(wording.question(turns[-1]))
        return Question(Conversation(tuple(turns)), wording, intent)

    def _as_if_typed(self, turn: Turn, wording: Wording) -> Turn:
        """The last of several recordings may ask about the others, or just finish a question."""
        recordings = [media for media in turn.media if isinstance(media, Sound)]
        if turn.text.strip() or len(recordings) < 2:
            return turn
        asked = self._judge(said := wording.words_in(recordings[-1]))
        if asked.sounds + asked.words + asked.rework + asked.transcript + asked.english < SURE:
            return turn
        return Turn.question(said, (media for media in turn.media if media is not recordings[-1]))

    def _assign(self, request: Request, question: Question) -> Steps[Task]:
        """Choose the writer, and fit the conversation into its context."""
        writer = self.vision_model if needs_sight(question) else self.language_model
        prompt = cache(lambda part: writer.lay_out(question.wording.messages(part, writer.sees)))
        given, notices = yield from fit(
            question.conversation, lambda part: prompt(part).tokens, self._room(request)
        )
        yield from notices
        fitted = replace(question, conversation=given)
        return Task(fitted, writer, prompt(given), is_long=prompt(given).is_long())

    def _read_ahead(self, writer: Writer, wording: Wording, so_far: Conversation) -> Steps[None]:
        messages = wording.messages(so_far.then(Turn.question(ANY_QUESTION)), writer.sees)
        prompt = writer.lay_out(messages)
        if prompt.tokens < self.context_tokens:
            yield from prompt.read_ahead()

    def _judge(self, text: str) -> Intent:
        return self._classifier.judge(text) if self._classifier else UNKNOWN

    def _room(self, request: Request) -> int:
        return self.context_tokens - min(request.max_tokens, self.context_tokens // 2)


def _without_lettering(conversation: Conversation) -> Conversation:
    return Conversation(
        tuple(
            replace(turn, parts=tuple(p for p in turn.parts if not isinstance(p, Lettering)))
            for turn in conversation.turns
        )
    )


def load_writer(
    source: str, sees: bool, device: Device, threads: int, prefixes: PrefixCache, progress: Progress
) -> Writer:
    """Converted graphs on the CPU where we have them, or else torch."""
    with loading(source, progress) as checkpoint:
        if device == CPU and (kind := converter_for(checkpoint, sees)):
            load = partial(OnnxWriter, checkpoint=checkpoint, threads=threads, prefixes=prefixes)
            return load_converted(kind, source, load, progress)
        from omni_demo.engines.cascade.torch_writer import TorchWriter

        return TorchWriter(checkpoint, sees, device, threads)
