"""Real speech and the real turn detectors, in front of the scripted engine."""

import pytest

from omni_demo.conversation import Text
from omni_demo.turns import taker
from omni_demo.web.openai.realtime import session
from tests.web.browser import VOICE
from tests.web.openai.realtime.talking import recorded, silence, words_of
from tests.web.scripted import brief, endless, in_two_halves, tone
from tests.web.servers import eventually

QUESTION = recorded(VOICE)
SCRAP = QUESTION[:17_000]  # too short to be sure of without its transcript
STARTED, STOPPED = "input_audio_buffer.speech_started", "input_audio_buffer.speech_stopped"


def answers(engine):
    return [conversation for conversation, settings in engine.asked if settings.task == "answer"]


@pytest.mark.parametrize("kind", ["server_vad", "semantic_vad"])
def test_speech_is_committed_and_answered_once(talk, engine, kind):
    talk.listen_by({"type": kind})
    talk.say(silence(2), QUESTION, silence(1))
    assert words_of(talk.until("response.done")) == "A short answer."
    kinds = [event["type"] for event in talk.events[2:5]]
    assert kinds == [STARTED, STOPPED, "input_audio_buffer.committed"]
    started, stopped, committed = talk.events[2:5]
    assert started["item_id"] == stopped["item_id"] == committed["item_id"]
    assert 1600 < started["audio_start_ms"] < 2300
    assert stopped["audio_end_ms"] == pytest.approx(2000 + len(QUESTION) / 24, abs=500)
    assert len(answers(engine)) == 1


def test_an_answer_starts_unseen_at_a_pause_and_is_dropped_if_the_speaker_goes_on(talk, engine):
    engine.script = endless
    talk.listen_by({"type": "server_vad", "silence_duration_ms": 2000})
    talk.say(QUESTION, silence(0.7))
    talk.update()
    eventually(lambda: engine.running)
    engine.script = brief
    assert not talk.all("response.created")
    talk.say(QUESTION, silence(2.5))
    assert words_of(talk.until("response.done")) == "A short answer."
    (sound,) = answers(engine)[-1].turns[0].media
    assert sound.seconds > 1.8 * len(QUESTION) / 24_000
    eventually(lambda: not engine.running)


def test_words_over_an_answer_cancel_it(talk, engine):
    engine.script = endless
    talk.send("response.create")
    talk.until("response.output_audio.delta")
    engine.script = brief
    talk.say(SCRAP, silence(1))
    talk.until(STARTED)
    assert talk.until("response.done")["response"]["status_details"]["reason"] == "turn_detected"
    assert words_of(talk.until("response.done")) == "A short answer."


def test_a_question_that_goes_on_before_its_answer_sounds_is_one_turn(talk, engine):
    engine.script = lambda: [600.0]
    talk.say(QUESTION, silence(1))
    talk.until("response.created")
    talk.say(QUESTION, silence(1))
    talk.until("response.created")
    eventually(lambda: [len(turn.media) for turn in answers(engine)[-1].turns] == [2])


def test_the_answer_to_one_word_waits_for_the_truncation_that_it_caused(talk, engine, monkeypatch):
    monkeypatch.setattr(session, "TRUNCATION_WAIT_S", 600)
    engine.script = lambda: [Text("One two three."), tone(90)]
    (item,) = talk.ask("Count.")["response"]["output"]
    engine.script = brief
    talk.say(SCRAP, silence(1))
    talk.until("input_audio_buffer.committed")
    talk.refusal("response.cancel")  # as LiveKit sends it, for the answer that was interrupted
    talk.send(
        "conversation.item.truncate", item_id=item["id"], content_index=0, audio_end_ms=30_000
    )
    assert talk.until("response.done")["response"]["status"] == "completed"
    assert answers(engine)[-1].turns[1].text == "One"


@pytest.mark.parametrize("script", [endless, lambda: [Text("Long."), tone(60)]])
def test_a_backchannel_over_an_answer_made_or_still_playing_is_never_told(talk, engine, script):
    engine.script, engine.transcript = script, "Mm-hmm."
    talk.send("response.create")
    talk.until("response.output_audio.delta")
    talk.say(SCRAP, silence(1))
    talk.update()
    assert not talk.all(STARTED)
    assert [settings.task for _, settings in engine.asked] == ["answer", "transcribe"]
    assert "cancelled" not in [event["response"]["status"] for event in talk.all("response.done")]


@pytest.mark.parametrize("is_all_sent", [False, True])
def test_after_a_cancel_nothing_plays_so_okay_is_a_turn(talk, engine, is_all_sent):
    engine.script = lambda: [Text("Long."), tone(60), 0.0 if is_all_sent else 600.0]
    engine.transcript = "Okay."
    talk.send("response.create")
    talk.until("response.done" if is_all_sent else "response.output_audio.delta")
    talk.send("response.cancel")
    talk.until("error" if is_all_sent else "response.done")
    talk.say(SCRAP, silence(1))
    talk.update()
    assert talk.all(STARTED)


def test_a_ping_is_answered_while_earlier_sound_waits_to_be_handled(talk, engine, monkeypatch):
    monkeypatch.setattr(taker, "TRANSCRIPT_PATIENCE_S", 600)
    engine.script = lambda: [Text("Long."), tone(90)]
    talk.ask("Hello?")
    engine.scripted_tasks, go_on = ["transcribe"], in_two_halves(engine)
    talk.say(SCRAP, silence(1))
    eventually(lambda: engine.running)
    talk.say(silence(10))
    assert talk.socket.ping().wait(60)
    go_on.set()
    talk.until(STARTED)


def test_a_turn_that_may_not_interrupt_is_answered_next(talk, engine):
    go_on = in_two_halves(engine)
    talk.listen_by({"type": "server_vad", "interrupt_response": False})
    talk.send("response.create")
    talk.say(QUESTION, silence(1))
    talk.until("input_audio_buffer.committed")
    go_on.set()
    statuses = [talk.until("response.done")["response"]["status"] for _ in range(2)]
    assert statuses == ["completed"] * 2
    assert answers(engine)[-1].turns[1].text == "One half, and the other."


def test_without_create_response_a_turn_is_only_committed(talk, engine):
    talk.listen_by({"type": "server_vad", "create_response": False})
    talk.say(QUESTION, silence(1))
    talk.update()
    assert (len(talk.all("input_audio_buffer.committed")), engine.asked) == (1, [])


@pytest.mark.parametrize("change", [None, {"type": "server_vad", "silence_duration_ms": 900}])
def test_a_turn_under_way_outlives_a_change_of_rule_and_can_be_committed(talk, engine, change):
    talk.say(QUESTION[:20_000])
    talk.listen_by(change)
    talk.say(QUESTION[20_000:])
    talk.send("input_audio_buffer.commit")
    talk.respond()
    assert len(talk.all(STARTED)) == len(talk.all(STOPPED)) == 1
    (sound,) = answers(engine)[-1].turns[0].media
    energy = (sound.samples**2).sum() / 16_000
    assert energy == pytest.approx((QUESTION**2).sum() / 24_000, rel=0.03)
