"""A server that streams as vLLM-Omni does: speech is base64 WAV where the text would be."""

import base64
import io

import numpy as np
import pytest

from omni_demo.conversation import Notice, Speech
from omni_demo.media import write_wav
from tests.engines.remote.servers import (
    CONTEXT_TOKENS,
    LINDA,
    delta,
    events_of,
    front,
    only,
    stream,
    text_of,
    usage,
)

SAMPLES = np.sin(np.arange(4800) / 10).astype(np.float32) / 2
TEXT = "The words of the answer."


def audio(samples, finish_reason=None):
    file = io.BytesIO()
    write_wav(file, [samples], 22_050)
    content = base64.b64encode(file.getvalue()).decode()
    return delta(finish_reason, content=content) | {"modality": "audio"} | usage(10)


def answer(text_reason=None, prompt_tokens=10, reply_tokens=5):
    text = delta(text_reason, content=TEXT) | {"modality": "text"}
    speech = audio(SAMPLES[:3000]), audio(SAMPLES[3000:]), audio(SAMPLES[:0], "stop")
    return stream(text, *speech, usage(prompt_tokens, reply_tokens), "[DONE]")


@pytest.fixture
def omni(other):
    other.routes["/v1/audio/voices"] = {"voices": []}
    other.respond = lambda request: answer()
    return other


def assert_played_once(events):
    speech = only(Speech, events)
    assert [each.sample_rate for each in speech] == [22_050] * 2
    assert np.abs(np.concatenate([each.samples for each in speech]) - SAMPLES).max() < 1e-3
    assert text_of(events) == TEXT
    assert not only(Notice, events)


async def test_the_servers_speech_is_played_and_piper_speaks_only_if_chosen(omni):
    with front(omni.url, voices=LINDA) as engine:
        assert engine.abilities.voices == ("Default", "Linda")
        assert_played_once(await events_of(engine))
        assert not {"modalities", "audio"} & set(omni.requests[-1])

        events = await events_of(engine, voice="Linda")
    assert omni.requests[-1]["modalities"] == ["text"]
    assert sum(each.seconds for each in only(Speech, events)) > 0.5
    assert 3000 not in [len(each.samples) for each in only(Speech, events)]


async def test_speech_is_played_from_a_server_that_lists_no_voices(omni):
    del omni.routes["/v1/audio/voices"]
    with front(omni.url) as engine:
        assert engine.abilities.voices == ()
        assert_played_once(await events_of(engine))


@pytest.mark.parametrize(("keys", "speak"), [({}, False), ({"text_only": True}, True)])
async def test_an_answer_in_text_alone_is_asked_for_as_such(omni, keys, speak):
    with front(omni.url, **keys) as engine:
        events = await events_of(engine, speak=speak)
    assert omni.requests[0]["modalities"] == ["text"]
    assert (text_of(events), only(Speech, events)) == (TEXT, [])


async def test_a_server_that_was_to_speak_and_did_not_is_named(omni):
    omni.respond = lambda request: stream(delta("stop", content=TEXT))
    with front(omni.url) as engine:
        (notice,) = only(Notice, await events_of(engine))
    assert "sent no speech" in notice.text


@pytest.mark.parametrize(
    ("text_reason", "prompt_tokens", "reply_tokens", "finish"),
    [
        ("stop", 10, 5, "stop"),
        (None, 10, 5, "stop"),
        ("length", 10, 5, "length"),
        (None, 10, 9, "length"),
        (None, CONTEXT_TOKENS - 5, 5, "length"),
    ],
)
async def test_the_end_of_the_speech_does_not_hide_a_cut_text(
    omni, text_reason, prompt_tokens, reply_tokens, finish
):
    omni.respond = lambda request: answer(text_reason, prompt_tokens, reply_tokens)
    with front(omni.url) as engine:
        done = (await events_of(engine, max_tokens=9))[-1]
    assert omni.requests[0]["max_tokens"] == 9
    assert (done.finish, done.reply_tokens) == (finish, reply_tokens)
