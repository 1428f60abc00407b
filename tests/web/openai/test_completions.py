"""Text in and out, through OpenAI's own client."""

import base64
import io

import httpx
import numpy as np
import openai
import pytest
from PIL import Image

from omni_demo.conversation import Notice, Text, Working
from omni_demo.media import Clip, Picture, Sound
from omni_demo.web.openai.completion import Stopper
from tests.media.make import UPRIGHT, Recording, corners, loud_spans, pdf
from tests.web.openai.calling import ask, b64, gathered, png, recording, url_part, user
from tests.web.scripted import endless, tone
from tests.web.servers import eventually

WITH_USAGE = {"stream_options": {"include_usage": True}}


@pytest.mark.parametrize("call", [ask, lambda client: gathered(client, **WITH_USAGE)])
def test_an_answer_has_its_text_its_finish_reason_and_its_usage(client, engine, call):
    completion = call(client)
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("A short answer.", "stop")
    assert (choice.message.audio, choice.message.notices) == (None, [])
    assert (completion.usage.prompt_tokens, completion.usage.total_tokens) == (1200, 1234)
    assert completion.model == "omni-demo"
    assert not engine.asked[0][1].speak


def test_a_stream_has_usage_only_if_asked_and_then_in_a_last_chunk_of_its_own(client):
    assert not any("usage" in chunk.to_dict() for chunk in ask(client, stream=True))
    *earlier, finish, last = ask(client, stream=True, **WITH_USAGE)
    assert {chunk.to_dict()["usage"] for chunk in (*earlier, finish)} == {None}
    assert finish.choices[0].finish_reason == "stop"
    assert (last.choices, last.usage.completion_tokens) == ([], 34)


def test_a_stream_ends_with_done(server):
    body = {"messages": [user("Hello?")], "stream": True}
    response = httpx.post(f"{server.url}v1/chat/completions", json=body, timeout=60)
    assert response.text.endswith("\n\ndata: [DONE]\n\n")
    assert response.headers["x-accel-buffering"] == "no"


def test_an_answer_that_reaches_its_limit_finishes_for_length(client, engine):
    engine.finish = "length"
    for last in (ask(client), list(ask(client, stream=True))[-1]):
        assert last.choices[0].finish_reason == "length"


def test_system_and_developer_messages_are_the_persona(client, engine):
    ask(
        client,
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        {"role": "user", "content": "One?"},
        {"role": "assistant", "content": "Yes."},
        user("Two", "lines?"),
        max_tokens=5,
        temperature=0,
    )
    ((conversation, settings),) = engine.asked
    said = [(turn.role, *turn.parts) for turn in conversation.turns]
    assert said == [("user", "One?"), ("assistant", "Yes."), ("user", "Two\nlines?")]
    assert settings.persona == "Be brief.\n\nBe kind."
    assert (settings.max_tokens, settings.temperature) == (5, 0)


def test_max_completion_tokens_outranks_max_tokens(client, engine):
    ask(client, max_tokens=5, max_completion_tokens=7)
    assert engine.asked[0][1].max_tokens == 7


def test_every_kind_of_part_is_decoded_and_keeps_its_place(client, engine, tmp_path):
    with Recording(tmp_path / "clip.mp4") as file:
        file.video()
        file.sound()
    wav = base64.b64decode(recording()["input_audio"]["data"])
    named = {"type": "file", "file": {"filename": "card.png", "file_data": b64(png())}}
    video = url_part("video_url", (tmp_path / "clip.mp4").read_bytes())
    parts = "Is", url_part("image_url", png()), "like", video, recording()
    ask(client, user(*parts, url_part("audio_url", wav), named))
    got = engine.asked[0][0].turns[0].parts
    assert list(map(type, got)) == [str, Picture, str, Clip, Sound, Sound, Picture]
    assert corners(got[1].pixels) == corners(got[3].frames[0]) == UPRIGHT
    assert loud_spans(got[3].soundtrack.samples) == pytest.approx([1, 2], abs=0.05)
    assert (got[1].name, got[6].name) == ("messages[0].content[1]", "card.png")


def test_base64_in_lines_and_a_url_as_a_bare_string_give_the_same_picture(client, engine):
    wrapped = f"data:image/png;base64,{base64.encodebytes(png()).decode()}"
    ask(client, user(url_part("image_url", png()), {"type": "image_url", "image_url": wrapped}))
    clean, typed = engine.asked[0][0].turns[0].media
    assert clean.digest == typed.digest


@pytest.mark.parametrize("call", [ask, gathered])
def test_notices_and_transcripts_come_with_the_message(client, engine, call):
    engine.script = lambda: [Working("Listening", 0.5), Notice("Left out."), Text("Yes.")]
    wav = base64.b64decode(recording()["input_audio"]["data"])
    message = call(client, user(recording(), recording(wav[:-50_000]))).choices[0].message
    damaged, left_out = message.notices
    assert damaged.startswith("messages[0].content[1]: it is damaged")
    assert left_out == "Left out."
    assert message.heard == [
        {"index": index, "name": f"messages[0].content[{index}]", "text": "some spoken words"}
        for index in range(2)
    ]


def test_a_helper_that_keeps_only_the_last_value_of_a_key_gets_them_all_too(client, engine):
    """As OpenAI's Node client does."""
    engine.script = lambda: [Notice("One."), Text("Yes."), Notice("Two.")]
    question, kept, early = user(recording(), recording()), {}, {"notices": [], "heard": []}
    for chunk in ask(client, question, user="ada", stream=True):
        kept |= chunk.choices[0].delta.model_extra
        for key, values in chunk.to_dict().get("preview", {}).items():
            early[key] += values
    assert kept == early == ask(client, question, user="ada").choices[0].message.model_extra
    assert (len(kept["notices"]), len(kept["heard"])) == (3, 2)


def test_a_parameter_with_no_effect_gets_a_notice_unless_it_asks_for_nothing(client):
    picture = url_part("image_url", png())
    picture["image_url"]["detail"] = "high"
    (notice,) = ask(client, user(picture), user="ada").choices[0].message.notices
    assert notice == ("Not supported, and ignored: messages[0].content[0].image_url.detail, user.")
    neutral = {"n": 1, "top_p": 1.0, "tools": [], "seed": None, "stop": None, "logprobs": False}
    assert ask(client, **neutral).choices[0].message.notices == []


@pytest.mark.parametrize("call", [ask, gathered])
@pytest.mark.parametrize(("stop", "text"), [("t an", "A shor"), (["x", ". Or"], "A short answer.")])
def test_text_ends_before_a_stop_sequence(client, call, stop, text):
    (choice,) = call(client, stop=stop).choices
    assert (choice.message.content, choice.finish_reason) == (text, "stop")


def test_a_stop_sequence_cancels_the_answer_unless_its_usage_is_wanted(client, engine):
    assert ask(client, stop="short").usage.completion_tokens == 34
    engine.script = endless
    assert gathered(client, stop="on and").choices[0].message.content == "and "
    eventually(lambda: engine.running == 0)


@pytest.mark.parametrize("size", range(1, 8))
def test_a_stop_sequence_is_found_however_the_text_is_cut(size):
    text, stopper = "one aaab two END", Stopper(["END", "aab"])
    pieces = [stopper.add(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) == "one a"


def test_the_one_model_is_listed_with_its_voices(client):
    (model,) = client.models.list()
    assert (model.id, model.voices, model.max_model_len) == ("omni-demo", ["Ada", "Bo"], 8192)
    assert client.models.retrieve("omni-demo") == model
    with pytest.raises(openai.NotFoundError, match="The only model is omni-demo"):
        client.models.retrieve("Qwen/Other")


def test_a_file_part_may_be_a_document_and_no_other_part_may(client, engine):
    lease = {"filename": "lease.pdf", "file_data": b64(pdf("Deposit: 1340"))}
    files = ({"type": "file", "file": file} for file in (lease, {"file_data": b64(b"Buy milk.")}))
    ask(client, user(*files))
    documents = engine.asked[0][0].turns[0].media
    assert [document.text for document in documents] == ["Deposit: 1340", "Buy milk."]
    with pytest.raises(openai.BadRequestError, match="as a `file` part"):
        ask(client, user(url_part("image_url", b"<html>Not found</html>")))


def test_seed_and_top_p_reach_the_engine(client, engine):
    assert ask(client, seed=-7, top_p=0.5).choices[0].message.notices == []
    assert (engine.asked[0][1].seed, engine.asked[0][1].top_p) == (-7, 0.5)


def jpeg(width, grey):
    file = io.BytesIO()
    Image.new("RGB", (width, 60), (grey,) * 3).save(file, "JPEG")
    return b64(file.getvalue())


@pytest.mark.parametrize("as_list", [True, False])
def test_a_video_may_come_as_its_frames(client, engine, as_list):
    def video(frames, **keys):
        if as_list:
            return {"type": "video", "video": [f"data:;base64,{one}" for one in frames], **keys}
        url = f"data:video/jpeg;base64,{','.join(frames)}"
        return {"type": "video_url", "video_url": {"url": url}, **keys}

    frames = [jpeg(80, 0), jpeg(40, 80), jpeg(80, 160), jpeg(80, 240)]
    few = ask(client, user(video(frames), url_part("image_url", png()))).choices[0].message
    clip, picture = engine.asked[0][0].turns[0].media
    assert [frame[30, 40, 0] for frame in clip.frames] == [0, 80, 160, 240]
    assert (clip.seconds, clip.times, few.notices) == (2, (0.25, 0.75, 1.25, 1.75), [])
    assert picture.name == "messages[0].content[1]"

    many = ask(client, user(video(frames * 25, fps=10))).choices[0].message
    assert "frames were taken from its whole 10 s" in many.notices[0]
    with pytest.raises(openai.BadRequestError, match=r"content\[0\], frame 2"):
        ask(client, user(video([frames[0], b64(b"Hi")])))


def test_a_stream_in_wav_is_what_qwens_sample_code_decodes(client):
    options = {"modalities": ["text", "audio"], "audio": {"voice": "Cherry", "format": "wav"}}
    data = text = ""
    for chunk in ask(client, stream=True, **options):
        if audio := chunk.choices[0].delta.to_dict().get("audio"):
            data += audio.get("data", "")
            text += "" if "data" in audio else audio["transcript"]
    samples = np.frombuffer(base64.b64decode(data), np.int16) / 32768
    np.testing.assert_allclose(samples, np.tile(tone(0.1).samples, 2), atol=1e-3)
    assert text == "A short answer."
