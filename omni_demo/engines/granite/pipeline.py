"""One answer's text, top to bottom, in two passes.

    sound ── adapter on ──► transcript ── adapter off ──► answer
      └───── adapter on ──► translation, which is the answer if nothing else was asked

It blocks, on a thread of its own, while the step loop does the work.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from tokenizers.decoders import DecodeStream

from omni_demo.conversation import Conversation, Event, Notice, Text, Trace
from omni_demo.engines.admission import Reply, Request
from omni_demo.engines.fitting import fit
from omni_demo.engines.granite.decoder import Generation
from omni_demo.engines.granite.transcriber import GraniteTranscriber
from omni_demo.engines.granite.wording import TRANSLATE, messages, only_sound, translating
from omni_demo.engines.speech.hearing import NOTHING_ASKED, hear, sounds
from omni_demo.engines.speech.transcription import transcribe
from omni_demo.hosts.protocol import Prompt
from omni_demo.media import Document
from omni_demo.media.limits import duration
from omni_demo.profiles.schema import GraniteProfile


@dataclass(frozen=True)
class Written:
    prompt_tokens: int = 0
    tokens: int = 0
    is_cut_short: bool = False


class Pipeline:
    def __init__(
        self, profile: GraniteProfile, request: Request, transcriber: GraniteTranscriber
    ) -> None:
        self._request = request
        self._settings = request.settings
        self._transcriber = transcriber
        self._context_tokens = profile.context_tokens
        self._max_tokens = request.max_tokens
        # Each recording's words, by its digest. Until it is heard, it counts as one word.
        self._words: dict[str, str] = defaultdict(lambda: "a")

    def answer(self) -> Generator[Event | None, None, Reply]:
        stopwatch = self._request.stopwatch
        with stopwatch.stage("listen"):
            given = yield from self.listen()
        turn = given.turns[-1]
        has_words = any(isinstance(m, Document) or self._words[m.digest] for m in turn.media)
        if not has_words and not turn.text.strip():  # the model would make something up
            yield Text(NOTHING_ASKED)
            reply = Written()
        elif task := translating(turn, self._settings.persona, self._words):
            with stopwatch.stage("translate"):
                reply = yield from self._translate(
                    given, replace(self._transcriber, instruction=task)
                )
        else:
            with stopwatch.stage("write"):
                reply = yield from self._write(self._prompt(given))
        return Reply(
            given=given,
            prompt_tokens=reply.prompt_tokens,
            reply_tokens=reply.tokens,
            finish="length" if reply.is_cut_short else "stop",
        )

    def listen(self) -> Generator[Event | None, None, Conversation]:
        """Transcribe every recording, and return as much of the conversation as fits."""
        conversation, notices = only_sound(self._request.conversation)
        yield from notices
        room = self._context_tokens - min(self._max_tokens, self._context_tokens // 2)
        # Refuses typed text that is too long by itself, before a recording is blamed for it.
        latest, _ = yield from fit(Conversation(conversation.turns[-1:]), self._count, room)
        spare = room - self._count(latest)
        transcripts = yield from hear(
            self._transcriber,
            conversation,
            lambda text: len(self._transcriber.prompter.encode(text)) <= spare,
        )
        self._words = {digest: transcript.text for digest, transcript in transcripts.items()}
        given, notices = yield from fit(conversation, self._count, room)
        yield from notices
        if self._settings.trace:
            yield from self._listening_traces(given)
        return given

    def transcribe(self) -> Generator[Event | None, None, Reply]:
        """The first pass alone."""
        transcriber = self._transcriber
        if self._settings.task == "translate":
            transcriber = replace(transcriber, instruction=TRANSLATE.format(language="English"))
        if self._settings.language:
            yield Notice("This model cannot be told a recording's language: it finds it by itself.")
        return (yield from transcribe(self._request, transcriber.passages))

    def _write(self, prompt: Prompt) -> Generator[Event, None, Written]:
        max_tokens = min(self._max_tokens, self._context_tokens - len(prompt))
        request, cancelled = self._request, self._transcriber.cancelled
        generation = Generation(
            prompt, max_tokens, cancelled, request.temperature, request.top_p, request.seed
        )
        stream, tokens, logprobs = DecodeStream(skip_special_tokens=True), [], []
        for token in self._transcriber.decoder.submit(generation):
            tokens.append(token.id)
            logprobs.append(token.logprob)
            if text := stream.step(self._transcriber.prompter.tokenizer, token.id):
                yield Text(text)
        if len(tokens) == max_tokens < self._max_tokens:
            yield Notice(f"The answer stopped at {max_tokens:,} tokens: the context is full.")
        if self._settings.trace:
            yield Trace("write", tuple(tokens), tuple(logprobs))
        return Written(len(prompt), len(tokens), len(tokens) == max_tokens)

    def _translate(
        self, given: Conversation, transcriber: GraniteTranscriber
    ) -> Generator[Event, None, Written]:
        prompt_tokens, tokens, gap = 0, 0, ""
        for media, sound in sounds(given.turns[-1]):
            unclear = False
            for passage in transcriber.decoded(sound):
                left = self._max_tokens - tokens
                kept = replace(passage, tokens=passage.tokens[:left])
                prompt_tokens += passage.prompt_tokens
                tokens += len(kept.tokens)
                words = transcriber.words(kept)
                if words.text:
                    yield Text(gap + words.text)
                    gap = " "
                if self._settings.trace and passage.prompt_tokens:
                    yield Trace("translate", kept.tokens, passage.logprobs[:left])
                if kept != passage:
                    yield Notice(
                        f"{media.name}: the translation stopped at {tokens:,} tokens, before the "
                        f"end of its {duration(sound.seconds)}. Allow a longer answer for the rest."
                    )
                    return Written(prompt_tokens, tokens, is_cut_short=True)
                if words.unclear and not unclear:
                    unclear = True
                    yield Notice(f"{media.name}: some of it could not be translated.")
            gap = gap and "\n\n"
        return Written(prompt_tokens, tokens)

    def _listening_traces(self, given: Conversation) -> Iterator[Trace]:
        for turn in given.turns:
            for _, sound in sounds(turn):
                for passage in self._transcriber.decoded(sound):
                    if passage.prompt_tokens:
                        yield Trace("listen", passage.tokens, passage.logprobs)

    def _prompt(self, conversation: Conversation) -> Prompt:
        chat = messages(conversation, self._settings.persona, self._words)
        return self._transcriber.prompter.writing(chat)

    def _count(self, conversation: Conversation) -> int:
        return len(self._prompt(conversation))
