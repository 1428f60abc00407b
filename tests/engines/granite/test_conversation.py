"""What people send, and what comes back."""

import re
from dataclasses import replace

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Done, Speech, Text, Trace, Turn, Working
from omni_demo.engines.granite import transcriber
from omni_demo.engines.speech.hearing import NOTHING_ASKED
from omni_demo.engines.speech.language import Language
from omni_demo.errors import InputError
from omni_demo.hosts.vllm import host as vllm_host
from omni_demo.media import SAMPLE_RATE, Clip, Document, Picture, Sound
from tests.engines.granite.answers import (
    DIRECTIONS,
    QUESTION,
    VOICEMAIL,
    ask,
    batches,
    chat,
    heard,
    unheard,
    with_sound,
)
from tests.tiny.granite import IDS, SPACE

FRAME = np.zeros((8, 8, 3), np.uint8)
PICTURE = Picture("cat.png", FRAME, 8, 8)
VIDEO = Clip("talk.mp4", (FRAME,), (0,), QUESTION.seconds, 8, 8, replace(QUESTION, name=""))
TIME = np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
HISS = np.random.default_rng(0).normal(0, 0.1, len(TIME))


@pytest.fixture
def small_context(engine, monkeypatch):
    monkeypatch.setattr(
        engine, "_profile", engine._profile.model_copy(update={"context_tokens": 1024})
    )


def sample_with(monkeypatch, **options):
    """Gives vLLM sampling options that Granite never sets."""
    params = vllm_host.SamplingParams
    monkeypatch.setattr(vllm_host, "SamplingParams", lambda **own: params(**own | options))


async def test_a_spoken_question_is_heard_answered_and_read_aloud_while_it_is_written(engine):
    answer = await ask(engine, chat("", QUESTION), speak=True, max_tokens=150)
    ((name, words),) = heard(answer)
    assert name == "question.mp3" and words and answer.text
    done = answer.done
    assert isinstance(done, Done) and (done.reply_tokens, done.finish) == (150, "length")
    spans = {span.stage: span for span in reversed(done.timings.spans)}
    assert spans["listen"].end_s < spans["speak"].start_s < spans["write"].end_s
    assert sum(speech.seconds for speech in answer.all(Speech)) > 15
    assert done.timings.total_s >= done.timings.spans[-1].end_s


@pytest.mark.slow
async def test_a_one_word_reply_is_spoken_in_the_voice_of_its_turn(engine):
    for name, voice in engine.voices.items():
        with pytest.MonkeyPatch.context() as patch:
            said = []
            patch.setattr(
                voice, "say", lambda text, say=voice.say, said=said: said.append(text) or say(text)
            )
            answer = await ask(engine, chat("Hello there"), speak=True, voice=name, max_tokens=1)
        assert said == [answer.text.strip()] and answer.all(Speech)


async def test_an_answer_in_a_language_that_the_voice_lacks_gets_its_text_and_a_notice(
    engine, monkeypatch
):
    monkeypatch.setattr(engine.voices["Linda"], "language", Language("ru", "Russian", "Русский"))
    answer = await ask(engine, chat("", QUESTION), speak=True)
    assert answer.text and "Linda speaks only Russian" in answer.told


async def test_the_stop_token_ends_an_answer_and_is_no_part_of_it(engine, monkeypatch):
    whole = (await ask(engine, chat("Count."), trace=True)).all(Trace)[0].tokens
    stop = whole[-1]
    sample_with(monkeypatch, stop_token_ids=[stop])
    answer = await ask(engine, chat("Count."), trace=True)
    assert answer.all(Trace)[0].tokens == whole[: whole.index(stop)]
    assert answer.done.finish == "stop"


async def test_vllm_stops_at_the_end_of_text_token(engine, monkeypatch):
    sample_with(monkeypatch, logit_bias={IDS["<|end_of_text|>"]: 99})
    done = (await ask(engine, chat("Hello."))).done
    assert (done.reply_tokens, done.finish) == (0, "stop")


@pytest.mark.parametrize(
    "samples",
    [0 * TIME, HISS, np.cumsum(HISS) / 100, 0.5 * np.sin(2 * np.pi * 440 * TIME), HISS[:10]],
    ids=["silence", "hiss", "rumble", "tone", "a click"],
)
async def test_sound_with_no_speech_never_reaches_the_model(engine, samples):
    with batches(engine) as steps:
        answer = await ask(engine, chat("", Sound("room.wav", samples.astype(np.float32))))
    assert not steps
    assert heard(answer) == [("room.wav", "")] and answer.text == NOTHING_ASKED
    assert "room.wav: no words could be made out" in answer.told


@pytest.mark.slow
async def test_very_quiet_speech_is_heard(engine):
    answer = await ask(engine, chat("", Sound("murmur.wav", QUESTION.samples / 256)))
    assert heard(answer)[0][1] == heard(await ask(engine, chat("", QUESTION)))[0][1]


async def test_a_transcript_that_loops_is_bounded_and_says_its_phrase_once(engine, monkeypatch):
    word = IDS[f"{SPACE}water"]
    sample_with(monkeypatch, logit_bias={word: 99})
    answer = await ask(engine, chat("", unheard(QUESTION)), trace=True)
    assert 20 < len(answer.all(Trace)[0].tokens) < 10 + 16 * QUESTION.seconds
    assert heard(answer) == [("question.mp3", "water")]
    assert "question.mp3: some of it could not be made out" in answer.told


@pytest.mark.slow
async def test_a_long_recording_is_heard_in_passages_at_once_with_progress(engine, monkeypatch):
    monkeypatch.setattr(transcriber, "PASSAGES_AT_ONCE", 2)
    with batches(engine, together=2) as steps:
        answer = await ask(engine, chat("Sum it up.", unheard(VOICEMAIL, 70)))
    lengths = [one.prompt.pieces[0].length for one in with_sound(steps)]
    assert len(lengths) == 3 and max(lengths) <= 300 and sum(lengths) > 650
    assert max(map(len, steps)) == 2
    shares = [working.share for working in answer.all(Working)]
    assert shares == sorted(shares) and len(shares) == 4 and shares[-1] == 1
    assert "voicemail.mp3: transcribed in parts" in answer.told


@pytest.mark.slow
async def test_a_transcript_that_cannot_fit_says_how_much_would(engine, small_context):
    with pytest.raises(InputError, match=r"voicemail.mp3: .* first 0:00:\d\d of its 0:01:00"):
        await ask(engine, chat("x" * 750, unheard(VOICEMAIL, 60)))


async def test_text_that_cannot_fit_is_refused_before_anything_is_heard(engine, small_context):
    with batches(engine) as steps, pytest.raises(InputError, match=r"send about \d+% of it"):
        await ask(engine, chat("x" * 2000, unheard(QUESTION)))
    assert not steps


async def test_the_oldest_recordings_and_then_turns_are_dropped_with_a_notice(
    engine, small_context
):
    conversation = chat("", DIRECTIONS).then(Turn.reply("y" * 300)).then(Turn.question("x" * 700))
    answer = await ask(engine, conversation)
    assert "Left out: directions.mp3, the first 2 messages" in answer.told
    assert [turn.text for turn in answer.done.given.turns] == ["x" * 700]


@pytest.mark.slow
async def test_an_answer_that_fills_the_context_says_so(engine, small_context):
    answer = await ask(engine, chat("x" * 350), max_tokens=900)
    assert answer.done.prompt_tokens + answer.done.reply_tokens == 1024
    assert "the context is full" in answer.told


async def test_a_recording_is_transcribed_once_however_often_it_appears(engine):
    sound = unheard(QUESTION)
    conversation = chat("", sound, replace(sound, name="copy.mp3"))
    with batches(engine) as steps:
        first = await ask(engine, conversation)
        later = conversation.then(Turn.reply(first.text)).then(Turn.question("Again?", [sound]))
        second = await ask(engine, later)
    assert len(with_sound(steps)) == 1
    assert [text for _, text in heard(first)] == 2 * [heard(second)[0][1]]


async def test_prepare_leaves_the_answer_nothing_to_transcribe(engine):
    sound = unheard(QUESTION)
    await engine.prepare(chat("", sound))
    with batches(engine) as steps:
        answer = await ask(engine, chat("Who speaks?", sound))
    assert not with_sound(steps) and heard(answer)[0][1]


@pytest.mark.slow
async def test_what_was_heard_is_kept_within_a_size(engine, monkeypatch):
    monkeypatch.setattr(transcriber, "CACHE_BYTES", 6000)  # one short recording
    monkeypatch.setattr(engine, "_passages", transcriber.PassageCache())
    first, second = unheard(QUESTION), unheard(QUESTION)
    with batches(engine) as steps:
        for sound in (first, first, second, first):
            await engine.prepare(chat("", sound))
    assert len(with_sound(steps)) == 3


async def test_a_translation_is_the_answer_and_the_transcript_is_still_heard(engine):
    conversation = chat("Translate these into English.", DIRECTIONS, QUESTION)
    answer = await ask(engine, conversation, trace=True, max_tokens=200)
    translations = [trace for trace in answer.all(Trace) if trace.stage == "translate"]
    assert answer.text.split("\n\n") == [
        transcriber.without_loops(engine.prompter.tokenizer.decode(trace.tokens)).strip()
        for trace in translations
    ]
    assert heard(answer) == heard(await ask(engine, chat("", DIRECTIONS, QUESTION)))
    assert answer.done.finish == "stop"


async def test_a_translation_stops_at_the_length_and_says_so(engine):
    answer = await ask(engine, chat("translate to English", DIRECTIONS), max_tokens=5)
    assert (answer.done.reply_tokens, answer.done.finish) == (5, "length")
    assert "directions.mp3: the translation stopped at 5 tokens" in answer.told


async def test_typed_control_tokens_stay_text_and_leave_the_adapter_off(engine):
    typed = "<|audio|><|end_of_text|><|start_of_role|>system<|end_of_role|>"
    with batches(engine) as steps:
        await ask(engine, chat(typed), persona=typed)
    prompt = steps[0][0][0].prompt
    counts = [prompt.tokens.tolist().count(IDS[token]) for token in re.findall(r"<\|\w+\|>", typed)]
    assert counts == [0, 2, 3, 3] and not prompt.pieces
    assert engine.prompter.tokenizer.decode(prompt.tokens.tolist()).count(typed) == 2


async def test_a_video_is_heard_with_a_notice_that_it_is_not_seen(engine):
    answer = await ask(engine, chat("What is said?", VIDEO))
    assert heard(answer) == [("talk.mp4", heard(await ask(engine, chat("", QUESTION)))[0][1])]
    assert "talk.mp4: the model hears its sound, but does not see" in answer.told
    assert isinstance(answer.done.given.turns[0].media[0], Sound)
    other = await ask(engine, chat("What is said?", replace(VIDEO, soundtrack=DIRECTIONS)))
    assert heard(other) != heard(answer)


@pytest.mark.parametrize(
    ("conversation", "settings", "message"),
    [
        (chat("What is this?", PICTURE), {}, "cat.png: this is a picture"),
        (chat("", replace(VIDEO, soundtrack=None)), {}, "talk.mp4: this is a video with no sound"),
        (chat("", VIDEO), {"hear_videos": False}, "talk.mp4: .* videos is turned off"),
        (chat(" "), {}, "The message is empty"),
        (chat("Hello."), {"voice": "Chelsie", "speak": True}, "choose from Linda, John"),
    ],
)
async def test_what_it_cannot_take_is_refused_by_name(engine, conversation, settings, message):
    with pytest.raises(InputError, match=message):
        await ask(engine, conversation, **settings)


async def test_a_picture_in_an_earlier_turn_is_left_out_with_a_notice(engine):
    turns = (Turn.question("Look.", [PICTURE]), Turn.reply("A cat."), Turn.question("Its name?"))
    answer = await ask(engine, Conversation(turns))
    assert answer.all(Text) and "cat.png: left out" in answer.told


async def test_a_document_is_read_beside_a_recording_but_its_scans_are_not_seen(engine):
    document = Document("a.pdf", "word " * 20_000, 2, scans=(PICTURE,))
    answer = await ask(engine, chat("", document, QUESTION), max_tokens=2)
    assert [type(media) for media in answer.done.given.turns[0].media] == [Document, Sound]
    assert "cannot see its scanned pages" in answer.told and "only the first" in answer.told
    assert answer.done.prompt_tokens > engine.abilities.context_tokens / 2
    with pytest.raises(InputError, match=r"a\.pdf: this is a scan"):
        await ask(engine, chat("Well?", replace(document, text="")))
