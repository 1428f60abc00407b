"""The remote engine in front of our own server."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from omni_demo.conversation import (
    Conversation,
    Done,
    Heard,
    Notice,
    Settings,
    Speech,
    Text,
    Turn,
    Working,
)
from omni_demo.media import SAMPLE_RATE, Picture, Reader, Sound
from tests.engines.remote.servers import (
    HELLO,
    LINDA,
    delta,
    events_of,
    front,
    only,
    profile_for,
    stream,
    text_of,
)
from tests.media.make import UPRIGHT, Recording, beep, card, corners, loud_spans
from tests.web.scripted import PROFILE, endless, tone
from tests.web.servers import eventually


@pytest.fixture
def text_only(ours, monkeypatch):
    monkeypatch.setattr(ours.engine, "abilities", replace(ours.engine.abilities, voices=()))
    return ours


async def test_the_server_speaks_in_its_own_voices(ours):
    with front(ours.url) as engine:
        assert (engine.abilities.voices, engine.abilities.context_tokens) == (("Ada", "Bo"), 8192)
        events = await events_of(engine, voice="bo", persona="Be kind.", max_tokens=9)
    speech = np.concatenate([event.samples for event in only(Speech, events)])
    assert np.abs(speech - np.tile(tone(0.1).samples, 2)).max() < 1e-3
    assert text_of(events) == "A short answer."
    done = events[-1]
    assert (done.prompt_tokens, done.reply_tokens, done.finish) == (1200, 34, "stop")
    assert done.timings.first_sound_s is not None
    assert ours.engine.asked[0][1] == Settings(
        voice="Bo", persona="Be kind.", max_tokens=9, temperature=0
    )


async def test_slow_speech_comes_with_its_speed_and_its_gaps_are_reported(ours):
    """The last piece waits for the first to arrive, so nothing on the way can have held that."""
    events = []

    def script():
        yield tone(0.1, speed=0.99)
        while not only(Speech, events):
            yield 0.01
        yield from [0.5, tone(0.1)]

    ours.engine.script = script
    with front(ours.url) as engine:
        async for event in engine.answer(HELLO, Settings()):
            events.append(event)
    assert [speech.speed for speech in only(Speech, events)] == [0.99, None]
    timings = events[-1].timings
    assert timings.playback_wait_s == pytest.approx(0.025, abs=0.001)
    assert timings.gaps.count == 1 and timings.gaps.seconds > 0.3


@pytest.mark.parametrize(("keys", "speak"), [({}, False), ({"text_only": True}, True)])
async def test_speech_that_is_not_wanted_is_not_asked_for(ours, keys, speak):
    with front(ours.url, **keys) as engine:
        assert text_of(await events_of(engine, speak=speak)) == "A short answer."
    assert not ours.engine.asked[0][1].speak


async def test_piper_speaks_while_a_text_only_server_still_writes(text_only):
    heard_speech = []

    def script():
        yield Text("The first sentence comes at once. ")
        while not heard_speech:
            yield 0.01
        yield Text("The second waits for its sound")

    text_only.engine.script = script
    with front(text_only.url, voices=LINDA) as engine:
        assert engine.abilities.voices == ("Linda",)
        async with asyncio.timeout(120):
            async for event in engine.answer(HELLO, Settings()):
                heard_speech += only(Speech, [event])
    assert isinstance(event, Done)
    assert sum(speech.seconds for speech in heard_speech[1:]) > 1
    assert all(speech.samples.max() > 0.1 for speech in heard_speech)
    assert not text_only.engine.asked[0][1].speak


async def test_media_goes_by_name_and_what_the_server_made_of_it_comes_back(ours):
    ours.engine.script = lambda: [Working("Listening", 0.5), Notice("Left out."), Text("Yes.")]
    picture = Picture("card.png", np.asarray(card()), 96, 64)
    sound = Sound("née.m4a", beep(SAMPLE_RATE)[:, 0])
    turns = Turn.question("This?", [picture]), Turn.reply("A card."), Turn("user", ("And", sound))
    with front(ours.url) as engine:
        events = await events_of(engine, Conversation(turns))
    assert events[:3] == [
        Heard("née.m4a", "some spoken words"),
        Working("Listening", 0.5),
        Notice("Left out."),
    ]
    assert len(only(Heard | Notice, events)) == 2
    first, reply, second = ours.engine.asked[0][0].turns
    assert (corners(first.parts[0].pixels), first.parts[1]) == (UPRIGHT, "This?")
    assert (reply.parts, second.parts[0]) == (("A card.",), "And")
    assert loud_spans(second.parts[1].samples) == [1, 2]


async def test_closing_the_answer_cancels_it_on_the_server(ours):
    ours.engine.script = endless
    with front(ours.url) as engine:
        async with aclosing(engine.answer(HELLO, Settings())) as events:
            await anext(events)
            assert ours.engine.running == 1
        eventually(lambda: ours.engine.running == 0)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_any_of_a_servers_addresses_will_do(ending):
    url = profile_for(f"https://gpu.example/omni{ending}").url
    assert str(url) == "https://gpu.example/omni/v1/"


@pytest.mark.parametrize("url", ["gpu.example:8000", "file:///v1", "http://gpu.example/?preset=a"])
def test_an_address_that_is_not_a_servers_is_refused(url):
    with pytest.raises(ValidationError, match="url"):
        profile_for(url)


def test_the_remote_engine_loads_no_torch():
    script = "import sys, omni_demo.engines.remote.engine; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "piper" in loaded
    assert not {"torch", "vllm", "transformers"} & set(loaded)


async def test_a_notice_that_the_front_has_given_is_not_repeated(ours, tmp_path):
    with Recording(tmp_path / "still.mp4") as recording:
        recording.video()
    clip = Reader(PROFILE.media, PROFILE.limits).read(tmp_path / "still.mp4")
    assert clip.notices
    with front(ours.url) as engine:
        events = await events_of(engine, Conversation((Turn.question("What?", [clip]),)))
    assert ours.engine.asked[0][0].turns[0].media[0].notices == clip.notices
    assert not only(Notice, events)


HEARD = {"index": 0, "name": "a.wav", "text": "Yes."}
REMARKS = {"notices": ["Left out."], "heard": [HEARD, HEARD | {"index": 1}]}


@pytest.mark.parametrize(
    "chunks",
    [
        [delta(**REMARKS), delta(content="Hi."), delta("stop")],
        [delta() | {"preview": REMARKS}, delta(content="Hi."), delta("stop", **REMARKS)],
    ],
    ids=["the first release", "with previews"],
)
async def test_notices_and_transcripts_are_reported_once_and_as_they_come(other, chunks):
    other.respond = lambda request: stream(*chunks)
    with front(other.url) as engine:
        *events, _ = await events_of(engine)
    assert events == [Heard("a.wav", "Yes.")] * 2 + [Notice("Left out."), Text("Hi.")]
