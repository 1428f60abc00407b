"""Spoken answers, through OpenAI's own client."""

import base64
import io
import time
from dataclasses import replace

import numpy as np
import openai
import pytest
import soundfile
import soxr

from omni_demo.conversation import Speech, Text
from tests.media.make import beep, loud_spans, read
from tests.web.openai.calling import (
    SPOKEN,
    STREAMED,
    ask,
    client_of,
    gathered,
    recording,
    user,
)

PIPER_RATE = 22_050
BEEP = beep(PIPER_RATE)[:, 0]
PIECES = np.array_split(BEEP, 31)


def beeping():
    return [Text("Beep."), *(Speech(piece, PIPER_RATE) for piece in PIECES)]


def speak(client, **audio):
    return ask(client, modalities=["text", "audio"], audio=audio).choices[0].message.audio


def test_a_spoken_answer_is_a_wav_with_its_transcript(client):
    message = ask(client, **SPOKEN).choices[0].message
    wav = soundfile.info(io.BytesIO(base64.b64decode(message.audio.data)))
    assert (wav.format, wav.samplerate, wav.channels, wav.frames) == ("WAV", 24_000, 1, 4800)
    assert (message.content, message.audio.transcript) == (None, "A short answer.")


@pytest.mark.parametrize("call", [ask, gathered])
def test_pcm16_is_resampled_as_one_stream(client, engine, call):
    engine.script = beeping
    audio = call(client, **STREAMED).choices[0].message.audio
    samples = np.frombuffer(base64.b64decode(audio.data, validate=True), "<i2") / 32767
    whole = soxr.resample(BEEP, PIPER_RATE, 24_000)
    assert np.abs(samples - whole).max() < 1e-3
    apart = np.concatenate([soxr.resample(piece, PIPER_RATE, 24_000) for piece in PIECES])
    assert np.abs(apart[:70_000] - whole[:70_000]).max() > 1e-2
    assert (audio.transcript, audio.id.count("audio_")) == ("Beep.", 1)
    assert audio.expires_at == pytest.approx(time.time() + 3600, abs=300)


@pytest.mark.parametrize(
    ("name", "magic"), [("mp3", b"ID3"), ("flac", b"fLaC"), ("opus", b"OggS"), ("aac", b"\xff\xf1")]
)
def test_compressed_formats_hold_the_speech(client, engine, tmp_path, name, magic):
    engine.script = beeping
    content = base64.b64decode(speak(client, voice="alloy", format=name).data)
    (tmp_path / name).write_bytes(content)
    assert content.startswith(magic)
    assert loud_spans(read(tmp_path / name).samples) == pytest.approx([1, 2], abs=0.06)


@pytest.mark.parametrize("name", ["wav", "pcm16", "mp3"])
def test_an_answer_with_nothing_to_say_aloud_keeps_its_transcript(client, engine, name):
    engine.script = lambda: [Text("```code```")]
    assert speak(client, voice="alloy", format=name).transcript == "```code```"


@pytest.mark.parametrize(
    ("asked", "voice"), [("alloy", "Ada"), ("Onyx", "Bo"), ("bo", "Bo"), ({"id": "Bo"}, "Bo")]
)
def test_openais_voices_map_to_ours_and_ours_work_too(client, engine, asked, voice):
    speak(client, voice=asked, format="wav")
    assert engine.asked[0][1].voice == voice


def test_an_unknown_voice_is_refused_with_the_choice(client):
    with pytest.raises(openai.BadRequestError, match="choose from Ada, Bo"):
        speak(client, voice="Zed", format="wav")


def test_a_text_only_server_refuses_to_speak(client, engine, monkeypatch):
    monkeypatch.setattr(engine, "abilities", replace(engine.abilities, voices=()))
    with pytest.raises(openai.BadRequestError, match="text alone"):
        ask(client, **SPOKEN)
    assert ask(client).choices[0].message.content


def test_a_voice_without_the_audio_modality_gets_a_notice(client):
    (notice,) = ask(client, audio=SPOKEN["audio"]).choices[0].message.notices
    assert "not spoken" in notice


@pytest.mark.parametrize("call", [ask, gathered])
def test_an_audio_id_stands_for_the_earlier_answer(client, engine, call):
    message = call(client, **STREAMED).choices[0].message
    for earlier in ({"role": "assistant", "audio": {"id": message.audio.id}}, message):
        again = ask(client, user("Hello?"), earlier, user("Again?"))
        assert engine.asked[-1][0].turns[1].parts == ("A short answer.",)
        assert again.choices[0].message.notices == []


def test_an_unknown_audio_id_is_refused_unless_its_words_come_with_it(client, engine):
    earlier = {"role": "assistant", "audio": {"id": "audio_gone"}}
    with pytest.raises(openai.BadRequestError, match="has expired"):
        ask(client, user("Hello?"), earlier, user("Again?"))
    ask(client, user("Hello?"), {**earlier, "content": "Hi."}, user("Again?"))
    assert engine.asked[0][0].turns[1].text == "Hi."


@pytest.mark.slow
def test_the_cpu_default_hears_speaks_and_remembers_over_two_turns(cpu_server):
    with client_of(cpu_server) as client:
        question = user("What is the capital of France?")
        first = ask(client, question, **SPOKEN, max_tokens=20)
        audio = first.choices[0].message.audio
        assert "Paris" in audio.transcript

        # Its own speech goes back to it, which shows that the WAV holds the words.
        earlier = {"role": "assistant", "audio": {"id": audio.id}}
        again = user(recording(base64.b64decode(audio.data)), "Which city did you name?")
        second = gathered(
            client, question, earlier, again, **STREAMED, stream_options={"include_usage": True}
        )
    message = second.choices[0].message
    assert "Paris" in message.heard[0]["text"]
    assert "Paris" in message.audio.transcript
    assert len(base64.b64decode(message.audio.data)) > 24_000
    assert second.usage.prompt_tokens > first.usage.total_tokens
