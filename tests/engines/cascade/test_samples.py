"""Right answers on real photos, videos and speech."""

import pytest

from omni_demo.conversation import Speech
from tests.engines.cascade.asking import (
    as_sound,
    ask,
    chat,
    is_right,
    read,
    samples,
    word_error_rate,
)
from tests.shared import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]


async def wrong_answers(engine, entries):
    texts = [(await ask(engine, chat(e["question"], read(e["path"])))).text for e in entries]
    return [text for entry, text in zip(entries, texts, strict=True) if not is_right(entry, text)]


async def test_all_seven_photos_are_answered_rightly(cpu_engine):
    assert len(samples("photos")) == 7
    assert await wrong_answers(cpu_engine, samples("photos")) == []


async def test_at_least_three_of_four_videos_are_answered_rightly(cpu_engine):
    assert len(samples("videos")) == 4
    assert len(await wrong_answers(cpu_engine, samples("videos"))) <= 1


@pytest.mark.parametrize(("prefix", "bound"), [("librispeech", 0.1), ("librivox", 0.15)])
def test_read_speech_is_transcribed_with_few_errors(pipeline, prefix, bound):
    entries = samples(f"speech/{prefix}")
    heard = [pipeline.transcriber.transcribe(read(entry["path"])).text for entry in entries]
    assert word_error_rate([entry["transcript"] for entry in entries], heard) < bound


@pytest.mark.parametrize("voice_name", ["Linda", "John", "Cori"])
async def test_the_spoken_answer_is_transcribed_back(cpu_engine, pipeline, voice_name):
    question = chat("Describe this picture in detail.", read(SHARED / "samples/photos/coffee.png"))
    answer = await ask(cpu_engine, question, speak=True, voice=voice_name, max_tokens=48)
    heard = pipeline.transcriber.transcribe(as_sound(*answer.of(Speech))).text
    assert len(answer.text.split()) > 12
    assert word_error_rate([answer.text], [heard]) < 0.2


def test_background_noise_is_not_turned_into_words(pipeline):
    entries = [entry for entry in samples("formats") if entry["kind"] == "audio"]
    sounds = [read(entry["path"]) for entry in entries]
    sounds.append(read(SHARED / "samples/videos/bunny-surround-sound.mp4").soundtrack)
    assert [pipeline.transcriber.transcribe(sound).text for sound in sounds] == [""] * 5


def test_fast_dialogue_does_not_send_whisper_into_a_loop(pipeline):
    [entry] = samples("videos/his-girl-friday")
    heard = pipeline.transcriber.transcribe(read(entry["path"]).soundtrack).text
    assert "crown jewels" in heard and len(heard) < 2 * len(entry["transcript"])


async def test_speech_in_another_language_gets_its_text_and_a_notice(cpu_engine):
    [entry] = samples("speech/aishell")
    answer = await ask(cpu_engine, chat("", read(entry["path"])), speak=True, max_tokens=8)
    assert "分析" in answer.heard[0][1]
    assert "not in English" in answer.notices
