"""Items, responses and truncation, on the scripted engine."""

import base64
import io
from dataclasses import replace
from itertools import groupby

import av
import numpy as np
import pytest
from PIL import Image

from omni_demo.conversation import Notice, Text
from omni_demo.errors import BusyError
from omni_demo.media import Picture, Sound
from omni_demo.web.openai.realtime.alignment import Alignment
from tests.web.openai.calling import b64, png, scrape
from tests.web.openai.realtime.talking import message, picture, words_of
from tests.web.scripted import brief, endless, in_two_halves, tone
from tests.web.servers import eventually

TOOLS = [{"type": "function", "name": "weather", "parameters": {}}]


def asked(engine):
    conversation, _ = engine.asked[-1]
    return [(turn.role, turn.text) for turn in conversation.turns]


def test_a_question_gets_a_spoken_answer_in_openais_order_of_events(talk, engine, server):
    counted = scrape(server)["answers_total:done"]
    talk.update(instructions="Be brief.", max_output_tokens=9, audio={"output": {"voice": "ash"}})
    done = talk.ask("Hello?", metadata={"mine": "1"})
    kinds = [event["type"] for event in talk.events if not event["type"].endswith(".delta")]
    assert kinds[2:] == [
        *("conversation.item.added", "conversation.item.done", "response.created"),
        *("response.output_item.added", "conversation.item.added", "response.content_part.added"),
        *("response.output_audio.done", "response.output_audio_transcript.done"),
        *("response.content_part.done", "response.output_item.done", "conversation.item.done"),
        "response.done",
    ]
    deltas = talk.all("response.output_audio_transcript.delta")
    assert "".join(event["delta"] for event in deltas) == words_of(done) == "A short answer."
    assert len(talk.sound()) == 2 * 4800
    assert done["response"]["status"] == "completed"
    assert done["response"]["usage"]["total_tokens"] == 1234
    assert talk.all("response.created")[0]["response"]["metadata"] == {"mine": "1"}
    _, settings = engine.asked[0]
    assert (settings.persona, settings.voice, settings.max_tokens) == ("Be brief.", "Bo", 9)
    assert scrape(server)["answers_total:done"] == counted + 1


def test_a_responses_own_options_last_for_it_alone(talk, engine):
    engine.finish = "length"
    done = talk.ask("Hello?", output_modalities=["text"], instructions="Shout.")
    assert (words_of(done), talk.sound()) == ("A short answer.", b"")
    assert len(talk.all("response.output_text.delta")) == 2
    assert done["response"]["status_details"]["reason"] == "max_output_tokens"
    talk.ask("And now?")
    assert [(s.speak, s.persona) for _, s in engine.asked] == [(False, "Shout."), (True, "")]
    assert asked(engine)[1:] == [("assistant", "A short answer."), ("user", "And now?")]


def test_an_update_changes_only_what_it_names_and_says_what_it_ignores(talk):
    talk.listen_by({"type": "server_vad", "silence_duration_ms": 900}, transcription={})
    updated = talk.update(audio={"output": {"speed": 1.2}}, tracing=None, truncation="auto")
    assert updated["notices"] == ["Not supported, and ignored: session.audio.output.speed."]
    assert updated["session"]["audio"]["input"]["turn_detection"]["silence_duration_ms"] == 900
    assert "speed" not in updated["session"]["audio"]["output"]
    updated = talk.listen_by({"type": "semantic_vad", "eagerness": None}, transcription=None)
    assert "notices" not in updated
    assert updated["session"]["audio"]["input"]["transcription"] is None
    assert updated["session"]["audio"]["input"]["turn_detection"]["eagerness"] == "auto"


def test_an_offer_of_tools_gets_a_plain_answer_and_a_notice(talk, engine):
    engine.script = lambda: [Notice("Something was left out."), Text("Sunny.")]
    (notice,) = talk.update(tools=TOOLS)["notices"]
    done = talk.ask("The weather?")
    assert "tool" in notice
    assert (words_of(done), done["notices"]) == ("Sunny.", [notice, "Something was left out."])
    for choice in ("required", {"type": "function", "name": "weather"}):
        error = talk.refusal("response.create", response={"tool_choice": choice})
        assert error["param"] == "response.tool_choice"


def test_a_picture_and_a_committed_question_are_one_turn(talk, engine):
    noise = np.random.default_rng(0).integers(0, 255, (1000, 1000, 3), np.uint8)
    Image.fromarray(noise).save(photo := io.BytesIO(), "PNG")  # 3 MB
    talk.listen_by(None, transcription={"model": "whisper-1"})
    first = talk.add(message("user", picture(photo.getvalue())))["item"]["id"]
    talk.say(tone(3).samples)
    talk.send("input_audio_buffer.clear")
    talk.say(tone(1).samples)
    talk.send("input_audio_buffer.commit")
    heard = talk.until("conversation.item.input_audio_transcription.completed")
    (committed,) = talk.all("input_audio_buffer.committed")
    assert (committed["previous_item_id"], committed["item_id"]) == (first, heard["item_id"])
    talk.respond()
    (turn,) = engine.asked[-1][0].turns
    assert [type(part) for part in turn.parts] == [Picture, Sound]
    assert turn.parts[1].seconds == pytest.approx(1, abs=0.001)
    talk.send("conversation.item.retrieve", item_id=heard["item_id"])
    (content,) = talk.until("conversation.item.retrieved")["item"]["content"]
    assert content["transcript"] == heard["transcript"] == "some spoken words"
    sound = np.frombuffer(base64.b64decode(content["audio"]), "<i2") / 32768
    assert np.abs(sound - tone(1).samples)[500:-500].max() < 0.001


@pytest.mark.parametrize(
    ("tag", "code"), [("en-US", "en"), ("EN", "en"), ("pt_BR", "pt"), ("", None)]
)
def test_a_transcripts_language_may_be_any_tag_for_it(talk, engine, tag, code):
    talk.listen_by(None, transcription={"language": tag})
    talk.add(message("user", {"type": "input_audio", "audio": b64(bytes(48_000))}))
    talk.until("conversation.item.input_audio_transcription.completed")
    assert engine.asked[-1][1].language == code


def test_a_cameras_stream_of_pictures_does_not_overfill_the_latest_turn(talk, engine):
    for _ in range(40):
        talk.add(message("user", picture(png())))
    assert talk.ask("What is this?")["response"]["status"] == "completed"
    turns = engine.asked[-1][0].turns
    assert (sum(len(turn.media) for turn in turns), len(turns[-1].media)) == (40, 3)


@pytest.mark.parametrize(("kind", "codec"), [("pcmu", "mulaw"), ("pcma", "alaw")])
def test_g711_goes_both_ways(talk, engine, kind, codec):
    """FFmpeg is the reference. The other law, as a control, is far off."""
    audio_format = {"format": {"type": f"audio/{kind}"}}
    talk.update(audio={"input": {"turn_detection": None, **audio_format}, "output": audio_format})
    engine.script = lambda: [Text("Beep."), tone(1)]
    talk.ask("Beep?")

    def error_by(law):
        with av.open(io.BytesIO(talk.sound()), format=law, options={"sample_rate": "8000"}) as file:
            samples = np.hstack([frame.to_ndarray()[0] for frame in file.decode()]) / 32768
        return np.abs(samples - tone(1).samples[::3])[200:-200].max()

    assert error_by(codec) < 0.01 < 0.1 < error_by({"mulaw": "alaw", "alaw": "mulaw"}[codec])
    talk.send("input_audio_buffer.append", audio=b64(talk.sound()))
    talk.send("input_audio_buffer.commit")
    talk.respond()
    (sound,) = engine.asked[-1][0].turns[-1].media
    assert np.abs(sound.samples[::2] - tone(1).samples[::3])[200:-200].max() < 0.015


def test_items_are_inserted_and_deleted_and_system_messages_are_the_persona(talk, engine):
    talk.add(message("user", "Three", id="c"))
    talk.add(message("user", "One", id="a"), previous_item_id="root")
    added = talk.add(message("assistant", "Two"), previous_item_id="a")
    assert added["previous_item_id"] == "a"
    talk.add(message("system", "Count."))
    talk.add(message("user", "Mistake", id="d"))
    talk.send("conversation.item.delete", item_id="d")
    talk.respond()
    assert asked(engine) == [("user", "One"), ("assistant", "Two"), ("user", "Three")]
    assert engine.asked[-1][1].persona == "Count."


def test_the_model_can_speak_first_and_again(talk, engine):
    talk.update(instructions="Be kind.")
    talk.respond(instructions="Be kind.\nGreet the caller.")
    assert asked(engine) == [("user", "Greet the caller.")]
    talk.add(message("system", "Say goodbye."))
    talk.respond()
    assert [text for _, text in asked(engine)] == ["Hello.", "A short answer.", "Say goodbye."]
    assert engine.asked[-1][1].persona == "Be kind."


def test_a_response_out_of_band_runs_beside_the_conversation_and_stays_out_of_it(talk, engine):
    go_on = in_two_halves(engine)
    talk.add(message("user", "First", id="a"))
    talk.send("response.create")
    error = talk.refusal("response.create")
    assert error["code"] == "conversation_already_has_active_response"
    aside = [{"type": "item_reference", "id": "a"}, message("user", "Classify that.")]
    talk.send("response.create", response={"conversation": "none", "input": aside})
    eventually(lambda: engine.running == 2)
    assert asked(engine) == [("user", "First\nClassify that.")]
    go_on.set()
    ended = [talk.until("response.done")["response"] for _ in range(2)]
    assert sorted(bool(each["conversation_id"]) for each in ended) == [False, True]
    talk.ask("Second")
    assert [text for _, text in asked(engine)] == ["First", "One half, and the other.", "Second"]


def test_cancelling_frees_the_engine_and_nothing_of_the_response_follows(talk, engine):
    engine.script = endless
    talk.add(message("user", "Go on."))
    talk.send("response.create")
    talk.until("response.output_audio.delta")
    talk.send("response.cancel")
    done = talk.until("response.done")
    assert done["response"]["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}
    eventually(lambda: not engine.running)
    assert talk.refusal("response.cancel")["code"] == "response_cancel_not_active"
    assert talk.events[-2] == done


@pytest.mark.parametrize("fails", [False, True])
def test_a_question_with_no_answer_can_be_retried_and_does_not_join_the_next(talk, engine, fails):
    def give_up_on(question):
        engine.script = lambda: [Text("Unsaid"), BusyError("Full.") if fails else 600.0]
        talk.add(message("user", question))
        talk.send("response.create")
        talk.until("response.output_audio_transcript.delta")
        if not fails:
            talk.send("response.cancel")
        talk.until("response.done")
        engine.script = brief

    give_up_on("One?")
    talk.respond()
    assert asked(engine) == [("user", "One?")]
    give_up_on("Two?")
    talk.ask("Three?")
    assert [text for _, text in asked(engine)] == ["One?", "A short answer.", "Two?", "", "Three?"]


def counting():
    """The text runs ahead, and the first clause is slow."""
    yield Text("One two, three four five six.")
    yield replace(tone(2), text_end=9)
    yield replace(tone(2), text_end=29)


@pytest.mark.parametrize(
    ("end_ms", "heard"),
    [
        (1200, "One"),
        (2000, "One two,"),
        (3100, "One two, three four"),
        (9000, "One two, three four five six."),
    ],
)
def test_after_truncation_the_history_holds_only_the_words_heard(talk, engine, end_ms, heard):
    engine.script = counting
    item_id = talk.ask("Count.")["response"]["output"][0]["id"]
    talk.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=end_ms)
    assert talk.until("conversation.item.truncated")["audio_end_ms"] == end_ms
    talk.send("conversation.item.retrieve", item_id=item_id)
    assert talk.until("conversation.item.retrieved")["item"]["content"][0]["transcript"] == heard
    talk.ask("Where were you?")
    assert asked(engine)[1] == ("assistant", heard)


def test_a_cancelled_answer_keeps_no_word_that_was_written_but_never_said(talk, engine):
    engine.script = lambda: [*list(counting())[:2], 600.0]
    talk.add(message("user", "Count."))
    talk.send("response.create")
    talk.until("response.output_audio.delta")
    talk.send("response.cancel")
    assert words_of(talk.until("response.done")) == "One two,"


@pytest.mark.parametrize(
    ("text", "is_whole", "heard"),
    [
        ("one two three four five six seven eight", True, "one two three four"),
        ("one two three four five six seven eight", False, "one two three"),
        ("一二三四五六七八九十", True, "一二三四五"),
        ("一二三四五六七八九十", False, "一二三四"),
    ],
)
def test_a_talkers_place_in_its_text_is_judged_by_its_pace(text, is_whole, heard):
    alignment = Alignment()
    alignment.add(tone(2))
    alignment.is_whole = is_whole
    alignment.cut(1)
    assert alignment.heard(text) == heard


def test_a_slow_engines_speech_is_gathered_and_a_long_piece_is_split(talk, engine):
    engine.script = lambda: [tone(0.1, speed=0.2), Text("Slow "), Text("words."), tone(30)]
    talk.ask("Hello?")
    deltas = [event for event in talk.events if event["type"].endswith(".delta")]
    assert [kind for kind, _ in groupby(event["type"] for event in deltas)] == [
        "response.output_audio_transcript.delta",
        "response.output_audio.delta",
    ]
    assert max(len(event["delta"]) for event in deltas) < 2**17
