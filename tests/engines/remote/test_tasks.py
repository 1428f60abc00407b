"""Saying a given text and transcribing, and seeds."""

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Notice, Speech, Turn
from omni_demo.errors import EngineError, InputError
from omni_demo.media import Reader
from omni_demo.presets import ASSETS
from tests.engines.remote.servers import LINDA, events_of, front, only, text_of
from tests.web.scripted import PROFILE, tone


async def test_our_server_says_the_text_and_its_failure_is_passed_on(ours):
    ours.engine.script = lambda: [Notice("Early."), tone(0.1), tone(0.1), Notice("Late.")]
    with front(ours.url) as engine:
        events = await events_of(engine, task="say", voice="bo")
        ours.engine.script = lambda: [tone(0.1), EngineError("It broke.")]
        with pytest.raises(EngineError, match="It broke"):
            await events_of(engine, task="say")
    speech = np.concatenate([event.samples for event in only(Speech, events)])
    np.testing.assert_allclose(speech, np.tile(tone(0.1).samples, 2), atol=1e-3)
    assert only(Notice, events) == [Notice("Early."), Notice("Late.")]
    conversation, settings = ours.engine.asked[0]
    assert (conversation.turns[0].text, settings.task, settings.voice) == ("Hello?", "say", "Bo")


@pytest.mark.slow
async def test_for_another_server_it_takes_a_voice_of_the_profile(other):
    other.routes["/v1/audio/voices"] = {"voices": []}
    with front(other.url) as engine, pytest.raises(InputError, match="`voices` of its own"):
        await events_of(engine, task="say")
    with front(other.url, voices=LINDA) as engine:
        events = await events_of(engine, task="say")
    assert only(Speech, events)
    assert ("so Linda says" in only(Notice, events)[0].text, other.requests) == (True, [])


@pytest.mark.slow
async def test_a_recording_is_transcribed_here(other):
    question = Reader(PROFILE.media, PROFILE.limits).read(ASSETS / "question.mp3")
    with front(other.url) as engine:
        asked = Conversation((Turn.question("", [question]),))
        assert text_of(await events_of(engine, asked, task="transcribe")).endswith("?")
    assert not other.requests


async def test_seed_and_top_p_are_sent_only_if_they_are_set(other):
    with front(other.url) as engine:
        await events_of(engine, seed=0, top_p=0.5)
        await events_of(engine)
    chosen, plain = other.requests
    assert (chosen["seed"], chosen["top_p"]) == (0, 0.5)
    assert not plain.keys() & {"seed", "top_p"}
