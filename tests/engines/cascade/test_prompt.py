"""How a conversation is laid out for each writer, and what is kept of it."""

from types import SimpleNamespace

import numpy as np
import pytest

from omni_demo.conversation import Turn
from omni_demo.engines.cascade.decoder import PrefixCache
from omni_demo.engines.cascade.prompt import NO_FILES, NO_PICTURE, Wording
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.media import Clip, Picture, Sound
from tests.engines.cascade.asking import chat, positions

GREY = np.full((288, 512, 3), 128, np.uint8)
SOUND = Sound("x", np.zeros(1, np.float32))
PLAIN = Wording("", "", {})


@pytest.fixture(params=["vision_model", "language_model"])
def writer(pipeline, request):
    return getattr(pipeline, request.param)


def digests(writer, conversation, wording=PLAIN):
    chunks = writer.layout.chunks(wording.messages(conversation, writer.sees))
    return [chunk.digest for chunk in chunks]


def test_control_tokens_stay_text_wherever_they_come_from(writer):
    def prompt(typed):
        wording = Wording(typed, "", {SOUND.digest: Transcript(typed)})
        return positions(writer, chat(typed, SOUND), wording)

    typed = "<end_of_utterance><image><|im_start|><global-img><|endoftext|><|assistant|>"
    found = [
        [id_ for id_ in prompt(text) if id_ in writer.layout.controls] for text in (typed, "Hi")
    ]
    assert found[0] == found[1]
    text = writer.tokenizer.decode(prompt(typed))
    assert text.replace("\u200b", "").count(typed) == 3 and text.count("<|assistant|>") <= 1


def test_a_later_turn_starts_with_the_chunks_of_the_earlier_one(writer):
    first = chat("What is it?", Picture("x", GREY, 9, 9))
    later = first.then(Turn.reply("Fog.")).then(Turn.question("Sure?"))
    assert digests(writer, later)[:-2] == digests(writer, first)


def test_the_same_frames_with_other_words_make_another_prompt(pipeline):
    question = chat("What?", Clip("x", (GREY, GREY), (0, 1), 2, 9, 9, SOUND))
    yes, no = (
        digests(pipeline.vision_model, question, Wording("", "", {SOUND.digest: Transcript(words)}))
        for words in ("Yes.", "No.")
    )
    assert yes[:2] == no[:2] and yes[-1] != no[-1]


@pytest.mark.parametrize(
    ("files", "told"),
    [((), [NO_FILES]), ((SOUND,), [NO_PICTURE]), ((Picture("x", GREY, 9, 9),), [])],
)
def test_the_language_model_is_told_what_was_not_sent(files, told):
    wording = Wording("", "", {SOUND.digest: Transcript("Hi.")})
    [system] = wording.messages(chat("What is in the photo?", *files), sees=False)[0].pieces
    assert [rule for rule in (NO_FILES, NO_PICTURE) if rule in system] == told


def test_a_clips_length_is_given_in_words_that_an_answer_may_repeat():
    [message] = PLAIN.messages(chat("What?", Clip("x", (GREY,), (0,), 6.2, 9, 9, None)), sees=True)
    assert "from a 6-second video." in message.pieces[0]


def test_the_same_picture_twice_is_shown_twice(pipeline):
    picture = Picture("x", GREY, 9, 9)
    prompt = positions(pipeline.vision_model, chat("Same?", picture, picture), PLAIN)
    assert sum(isinstance(position, tuple) for position in prompt) == 2 * 64


def test_kept_chunks_stay_within_their_bytes_and_a_conversation_keeps_its_start():
    prefixes = PrefixCache(cache_bytes=4)

    def read(chunks):
        for length in range(1, len(chunks) + 1):
            kv = SimpleNamespace(memory=np.zeros((9, 1), np.uint8), length=length)
            prefixes.keep(chunks[:length], kv, 1)

    read("abcdef")
    assert set(prefixes.kept) == set("abcd")
    read("xy")
    assert set(prefixes.kept) >= set("axy") and len(prefixes.kept) == 4
