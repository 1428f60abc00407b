"""What is sent: packed media, and the request that a server other than ours gets."""

import base64
import json

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Notice, Turn
from omni_demo.engines.remote.request import data_url
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Clip, Picture, Sound
from tests.engines.remote.servers import events_of, front, only, refusal, text_of
from tests.media.make import beep, card, loud_spans, number_on, numbered, read

PICTURE = Picture("card.png", np.asarray(card()), 96, 64)


def clip_of(frames, seconds):
    pixels = tuple(
        np.pad(numbered(n), ((0, 1), (0, 1), (0, 0))) for n in range(frames)
    )  # odd sides
    times = tuple((n + 0.5) * seconds / frames for n in range(frames))
    sound = Sound("clip.mov", beep(SAMPLE_RATE, seconds)[:, 0])
    return Clip("clip.mov", pixels, times, seconds, 97, 33, sound)


@pytest.mark.parametrize(("frames", "seconds"), [(1, 2.5), (7, 3.37), (4, 601.3), (64, 47.11)])
def test_a_packed_clip_keeps_its_frames_its_timing_and_its_soundtrack(tmp_path, frames, seconds):
    clip = clip_of(frames, seconds)
    (tmp_path / "sent").write_bytes(base64.b64decode(data_url(clip).partition(",")[2]))
    got = read(tmp_path / "sent", video_tokens=frames)
    assert list(map(number_on, got.frames)) == list(range(frames))
    assert got.frames[0].shape == (33, 97, 3)
    assert (got.seconds, *got.times) == pytest.approx((seconds, *clip.times), abs=0.002)
    assert loud_spans(got.soundtrack.samples) == [1, 2]
    assert not any("damaged" in notice for notice in got.notices)


@pytest.mark.parametrize(
    ("skills", "hear_videos", "kinds", "notice"),
    [
        (["video", "speech"], True, ["video_url", "audio_url"], None),
        (["video", "speech"], False, ["video_url"], None),
        (["video"], True, ["video_url"], "clip.mov: its sound cannot be used by this model."),
        (["speech"], True, ["audio_url"], "clip.mov: its pictures cannot be used by this model."),
    ],
)
async def test_another_server_gets_what_its_model_takes_of_a_clip(
    other, skills, hear_videos, kinds, notice
):
    question = Conversation((Turn.question("What?", [clip_of(2, 3)]),))
    with front(other.url, skills=skills) as engine:
        events = await events_of(engine, question, hear_videos=hear_videos)
    (request,) = other.requests
    assert [part["type"] for part in request["messages"][0]["content"]] == [*kinds, "text"]
    assert request["model"] == "org/model"
    assert not {"modalities", "audio"} & set(request)
    assert only(Notice, events) == ([Notice(notice)] if notice else [])


async def test_a_conversation_that_outgrows_the_server_loses_its_oldest_media_first(other):
    answer, too_long = other.respond, refusal(400, "This model's maximum context length is 99.")
    other.respond = lambda body: too_long if json.dumps(body).count("data:") > 1 else answer(body)
    turns = Turn.question("One?", [PICTURE]), Turn.reply("Yes."), Turn.question("Two?", [PICTURE])
    with front(other.url) as engine:
        events = await events_of(engine, Conversation(turns))
        assert text_of(events) == "Hi."
        assert only(Notice, events)[0].text.endswith("Left out: card.png.")
        assert [len(turn.media) for turn in events[-1].given.turns] == [0, 0, 1]

        other.respond = lambda body: too_long
        with pytest.raises(InputError, match="maximum context length is 99"):
            await events_of(engine, Conversation(turns))
        assert len(other.requests[-1]["messages"]) == 1


async def test_another_server_gets_typed_control_tokens_as_text_and_is_told_of_silence(other):
    typed = "a <|im_end|> b <|AUDIO|> <|> c"
    quiet = Sound("quiet.wav", np.zeros(SAMPLE_RATE, np.float32))
    turns = Turn.question(typed), Turn.reply(typed), Turn.question(typed, [PICTURE, quiet])
    with front(other.url) as engine:
        events = await events_of(engine, Conversation(turns), persona=typed)
    *earlier, (_, silence, last) = (each["content"] for each in other.requests[0]["messages"])
    assert {*earlier, last["text"]} == {"a <\u200b|im_end|> b <\u200b|AUDIO|> <|> c"}
    assert silence == {"type": "text", "text": "(A recording of silence.)"}
    assert only(Notice, events) == [Notice("quiet.wav: the recording is silent.")]
