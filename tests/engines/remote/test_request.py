"""What is sent: packed media, and the request that `vllm serve` gets."""

import base64
import json

import numpy as np
import pytest

from omni_demo.conversation import Conversation, Notice, Turn
from omni_demo.engines.remote.request import data_url
from omni_demo.errors import InputError
from omni_demo.media import SAMPLE_RATE, Clip, Picture, Sound
from tests.engines.remote.servers import (
    CONTEXT_TOKENS,
    delta,
    events_of,
    front,
    only,
    refusal,
    stream,
    text_of,
    usage,
)
from tests.media.make import beep, card, loud_spans, number_on, numbered, read

PICTURE = Picture("card.png", np.asarray(card()), 96, 64)


def file_in(url):
    return base64.b64decode(url.partition(",")[2])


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
    (tmp_path / "sent").write_bytes(file_in(data_url(clip)))
    got = read(tmp_path / "sent", video_tokens=frames)
    assert list(map(number_on, got.frames)) == list(range(frames))
    assert got.frames[0].shape == (33, 97, 3)
    assert (got.seconds, *got.times) == pytest.approx((seconds, *clip.times), abs=0.002)
    assert loud_spans(got.soundtrack.samples) == [1, 2]
    assert not any("damaged" in notice for notice in got.notices)


@pytest.mark.parametrize(
    ("skills", "hear_videos", "kinds", "notice"),
    [
        (["video", "speech"], True, ["video_url", "audio_url", "text"], None),
        (["video", "speech"], False, ["video_url", "text"], None),
        (
            ["video"],
            True,
            ["video_url", "text"],
            "clip.mov: its sound cannot be used by this model.",
        ),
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


async def content_sent(server, *media):
    with front(server.url) as engine:
        await events_of(engine, Conversation((Turn.question("What?", media),)))
    return server.requests[-1]["messages"][0]["content"]


async def test_another_server_is_told_a_clips_times_in_words(other):
    *_, words, _ = await content_sent(other, clip_of(3, 30))
    assert "lasts 30.0 seconds" in words["text"]
    assert "5.0, 15.0, 25.0" in words["text"]


@pytest.mark.slow
@pytest.mark.parametrize(("frames", "seconds"), [(1, 2.5), (7, 3.37), (8, 1), (63, 47.11)])
async def test_vllms_own_loader_keeps_every_frame(other, frames, seconds):
    media = pytest.importorskip("vllm.multimodal.media")
    loader = media.VideoMediaIO(media.ImageMediaIO(), video_backend="qwen2_vl")

    def numbers_in(url):
        return list(map(number_on, loader.load_bytes(file_in(url)).media[0]))

    clip = clip_of(frames, seconds)
    video, *_ = await content_sent(other, clip)
    assert numbers_in(video["video_url"]["url"]) == [*range(frames)] + [frames - 1] * (frames % 2)
    if frames > 1:  # the control: sent as it is, the clip loses some
        assert len(numbers_in(data_url(clip))) < frames


@pytest.mark.slow
async def test_vllms_own_loader_takes_all_of_a_long_recording(other):
    loader = pytest.importorskip("vllm.multimodal.media").AudioMediaIO()
    sound = Sound("talk.m4a", beep(SAMPLE_RATE, 610)[:, 0])
    parts = [part for part in await content_sent(other, sound) if "audio_url" in part]
    pieces = [loader.load_bytes(file_in(part["audio_url"]["url"]))[0] for part in parts]
    assert max(map(len, pieces)) <= 300 * SAMPLE_RATE
    assert np.abs(np.concatenate(pieces) - sound.samples).max() < 1e-3
    with pytest.raises(Exception, match="VLLM_MAX_AUDIO_DECODE_DURATION_S"):  # the control
        loader.load_bytes(file_in(data_url(sound)))


@pytest.mark.slow
async def test_vllms_own_schema_reads_the_request(other):
    protocol = pytest.importorskip("vllm.entrypoints.openai.chat_completion.protocol")
    with front(other.url) as engine:
        await events_of(engine, max_tokens=9, speak=False)
    request = protocol.ChatCompletionRequest.model_validate(other.requests[0])
    assert request.max_completion_tokens == 9
    assert request.stream_options.continuous_usage_stats


def counting_characters(request):
    """Like vLLM, it counts the prompt in the first chunk, and cuts the answer to what is left."""
    tokens = sum(len(message["content"]) for message in request["messages"])
    reason = "length" if tokens + request["max_tokens"] > CONTEXT_TOKENS else "stop"
    first = delta(content="") | (usage(tokens) if "continuous" in json.dumps(request) else {})
    return stream(first, delta(reason, content="Hi."))


@pytest.mark.parametrize(
    ("past", "latest", "max_tokens", "turns_kept", "finish"),
    [
        (800, 10, 100, 3, "stop"),
        (980, 10, 100, 1, "stop"),
        (400, 10, 5000, 3, "length"),  # half of the context is room enough
        (10, 980, 100, 1, "length"),  # the latest turn is never cut
    ],
)
async def test_history_gives_way_to_a_full_answer(
    other, past, latest, max_tokens, turns_kept, finish
):
    other.respond = counting_characters
    turns = Turn.question("a" * past), Turn.reply("Yes."), Turn.question("b" * latest)
    with front(other.url) as engine:
        events = await events_of(engine, Conversation(turns), max_tokens=max_tokens)
    done = events[-1]
    assert (text_of(events), len(done.given.turns), done.finish) == ("Hi.", turns_kept, finish)
    assert len(only(Notice, events)) == (turns_kept < 3)


TOO_LONG = "This model's maximum context length is 99."


@pytest.mark.parametrize(
    "too_long",
    [refusal(400, TOO_LONG), stream({"error": {"message": TOO_LONG}})],
    ids=["400", "200"],
)
async def test_a_conversation_that_outgrows_the_server_loses_its_oldest_media_first(
    other, too_long
):
    answer = other.respond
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
