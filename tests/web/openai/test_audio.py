"""/v1/audio, with the official client."""

import base64
import io
import json

import av
import httpx
import numpy as np
import openai
import pytest
import soundfile

from omni_demo.conversation import Notice, Segment, Text
from omni_demo.errors import BusyError, EngineError
from tests.media.make import beep
from tests.web.openai.calling import client_of, png, scrape
from tests.web.scripted import endless, in_two_halves, tone
from tests.web.servers import eventually, in_thread, unread_post

WORDS = "Fish & <chips>. Two, please."


@pytest.fixture(autouse=True)
def scripted_tasks(engine):
    engine.scripted_tasks = ("transcribe", "translate", "say")


def spoken():
    return [
        Text("Fish & <chips>."),
        Segment("Fish &\n\n<chips>.", 0.25, 59.9996, "fr"),
        Text(" Two, please."),
        Segment("Two, please.", 3600, 3661.5, "fr"),
        Notice("Été.wav: faint."),
    ]


def wav():
    file = io.BytesIO()
    soundfile.write(file, beep(), 48_000, format="WAV")
    return "note.wav", file.getvalue()


def transcribe(client, **options):
    return client.audio.transcriptions.create(model="whisper-1", **{"file": wav(), **options})


def say(client, **options):
    options = {"model": "tts-1", "voice": "alloy", "input": "Hello.", **options}
    return client.audio.speech.with_streaming_response.create(**options)


def decoded(content):
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(audio=0))
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def test_a_recording_is_transcribed_in_every_format(client, engine):
    engine.script = spoken
    plain = transcribe(client, language="fr-FR", prompt="Menu", temperature=0.5)
    assert plain.text == WORDS
    assert plain.notices == ["Not supported, and ignored: prompt, temperature.", "Été.wav: faint."]
    conversation, settings = engine.asked[0]
    assert (settings.task, settings.language) == ("transcribe", "fr")
    assert conversation.turns[0].media[0].seconds == plain.usage.seconds

    verbose = transcribe(
        client, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    assert (verbose.language, verbose.duration) == ("fr", plain.usage.seconds)
    assert [(one.start, one.end) for one in verbose.segments] == [(0.25, 60), (3600, 3661.5)]
    assert transcribe(client, response_format="text") == f"{WORDS}\n"
    assert transcribe(client, response_format="srt") == (
        "1\n00:00:00,250 --> 00:01:00,000\nFish & <chips>.\n\n"
        "2\n01:00:00,000 --> 01:01:01,500\nTwo, please.\n\n"
    )
    vtt = client.audio.transcriptions.with_raw_response.create(
        model="any", file=wav(), response_format="vtt"
    )
    assert vtt.text.startswith("WEBVTT\n\n00:00:00.250 --> 00:01:00.000\nFish &amp; &lt;chips&gt;.")
    assert json.loads(vtt.headers["x-omni-notices"]) == ["Été.wav: faint."]

    *deltas, done = transcribe(client, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == WORDS


@pytest.mark.filterwarnings("ignore:deprecated")  # by OpenAI, for its own service
def test_a_translation_is_its_own_task(client, engine):
    engine.script = spoken
    got = client.audio.translations.create(model="any", file=wav(), response_format="verbose_json")
    assert (got.text, got.language, engine.asked[0][1].task) == (WORDS, "english", "translate")


@pytest.mark.parametrize(
    ("options", "param", "words"),
    [
        ({"file": ("a.wav", b"")}, "file", "a.wav: the file is empty"),
        ({"file": ("a.wav", png())}, "file", "no sound"),
        ({"response_format": "diarized_json"}, "response_format", "'srt'"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities[0]", "'segment'"),
        ({"include": ["logprobs"]}, "include", "not supported"),
        ({"stream": True, "response_format": "srt"}, "stream", "json or text"),
    ],
)
def test_a_transcription_that_cannot_be_made_is_refused(client, engine, options, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        transcribe(client, **options)
    assert (caught.value.param, engine.asked) == (param, [])


@pytest.mark.parametrize(
    "body",
    [
        {"json": {"file": "note.wav"}},
        {"files": {"file": (None, "note.wav")}},
        {"files": [("file", wav()), ("file", wav())]},
        {"content": b"--x\r\nbroken", "headers": {"content-type": "multipart/form-data"}},
    ],
)
def test_a_form_with_no_single_file_is_refused(server, body):
    response = httpx.post(f"{server.url}v1/audio/transcriptions", timeout=60, **body)
    assert (response.status_code, bool(response.json()["error"]["message"])) == (400, True)


@pytest.mark.parametrize("audio_format", [openai.omit, "opus", "aac", "wav"])
def test_speech_begins_before_it_is_all_made_and_decodes_whole(client, engine, audio_format):
    go_on = in_two_halves(engine)
    with say(client, response_format=audio_format) as response:
        pieces = response.iter_bytes()
        content = next(pieces)
        go_on.set()
        content += b"".join(pieces)
    samples, sample_rate = decoded(content)
    assert len(samples) / sample_rate == pytest.approx(2, abs=0.1)
    conversation, settings = engine.asked[0]
    assert (conversation.turns[0].text, settings.task, settings.voice) == ("Hello.", "say", "Ada")


def test_flac_states_its_length(client):
    with say(client, response_format="flac") as response:
        assert soundfile.info(io.BytesIO(response.read())).duration == 0.2


def test_pcm_is_the_samples_and_wav_has_the_plain_header(client, engine):
    engine.script = lambda: [tone(0.5)]
    with say(client, response_format="pcm") as pcm, say(client, response_format="wav") as file:
        samples = np.frombuffer(pcm.read(), "<i2") / 32768
        assert file.read()[44:] == pcm.read()
    np.testing.assert_allclose(samples, tone(0.5).samples, atol=1e-4)


@pytest.mark.parametrize("speed", [0.25, 1.5, 4])
def test_speed_changes_the_length_and_not_the_pitch(client, engine, speed):
    engine.script = lambda: [tone(2), tone(2)]
    with say(client, response_format="pcm", speed=speed) as response:
        samples = np.frombuffer(response.read(), "<i2")
    seconds = len(samples) / 24_000
    assert seconds == pytest.approx(4 / speed, rel=0.05)
    assert np.abs(np.fft.rfft(samples)).argmax() / seconds == pytest.approx(220, rel=0.02)


def test_notices_of_speech_come_in_a_header_or_with_its_events(client, engine):
    engine.script = lambda: [Notice("Early."), tone(0.5), Notice("Late.")]
    with say(client, instructions="Shout.") as response:
        told = json.loads(response.headers["x-omni-notices"])
    assert told == ["Not supported, and ignored: instructions.", "Early."]
    with say(client, stream_format="sse", response_format="pcm") as response:
        *deltas, done = [json.loads(line[5:]) for line in response.iter_lines() if line]
    assert sum(len(base64.b64decode(delta["audio"])) for delta in deltas) == 24_000
    assert done == {"type": "speech.audio.done", "notices": ["Early.", "Late."]}


@pytest.mark.parametrize(
    ("options", "script", "status", "words"),
    [
        ({"input": " "}, [], 400, "no text"),
        ({"input": "x" * 4097}, [], 400, "4096"),
        ({"voice": "Nobody"}, [], 400, "Ada, Bo"),
        ({"speed": 5}, [], 400, "speed"),
        ({}, [Notice("Ada speaks only English.")], 400, "could be said. Ada speaks only"),
        ({}, [Text("Hello."), BusyError("Full.")], 429, "Full"),
    ],
)
def test_speech_that_cannot_be_made_is_refused(client, engine, options, script, status, words):
    engine.script = lambda: script
    with pytest.raises(openai.APIStatusError, match=words) as caught, say(client, **options):
        pass
    assert caught.value.status_code == status


def test_speech_that_fails_midway_does_not_pass_for_whole(server, engine):
    engine.script = lambda: [tone(1), EngineError("It broke.")]
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.post(f"{server.url}v1/audio/speech", json={"input": "Hello."}, timeout=60)


def test_hanging_up_stops_the_speech(server, engine):
    engine.script = endless
    with unread_post(server, "v1/audio/speech", b'{"input": "Go on."}'):
        eventually(lambda: engine.running == 1)
    eventually(lambda: engine.running == 0)


def test_both_are_counted_as_answers(server, client):
    before = scrape(server)["answers_total:done"]
    transcribe(client)
    with say(client) as response:
        response.read()
    assert scrape(server)["answers_total:done"] == before + 2


@pytest.mark.slow
def test_both_need_the_key():
    with in_thread(api_key="sesame") as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        assert transcribe(client_of(server, "sesame")).text
        with pytest.raises(openai.AuthenticationError):
            transcribe(client_of(server))
        with pytest.raises(openai.AuthenticationError), say(client_of(server)):
            pass
