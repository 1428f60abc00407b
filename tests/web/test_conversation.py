import io
import json
import zipfile
from itertools import pairwise

import pytest
import soundfile
from playwright.sync_api import expect

from omni_demo.conversation import Notice, Settings, Text, Working
from omni_demo.errors import EngineError
from omni_demo.media import Clip, Picture, Sound
from tests.shared import SHARED, needs_shared
from tests.web.browser import PHOTO, VIDEO, VOICE
from tests.web.scripted import SPEECH_RATE, brief, endless, tone

pytestmark = pytest.mark.slow


def last_turns(engine):
    return engine.asked[-1][0].turns


def test_speech_plays_without_gaps_while_the_answer_is_still_written(visitor, engine):
    engine.script = endless
    visitor.send("Go on")
    visitor.wait_for_sound()
    expect(visitor.answer).to_contain_text("and on and on and on")
    assert engine.running == 1
    for sound, following in pairwise(visitor.sounds()[2:]):
        assert following["when"] == pytest.approx(sound["when"] + sound["seconds"])


def test_slow_speech_waits_at_the_start_and_its_gaps_are_shown(visitor, engine):
    engine.script = lambda: [
        Text("Slow."),
        tone(0.1, speed=0.5),
        0.8,
        tone(0.1, 0.5),
        1.7,
        tone(0.1),
    ]
    visitor.ask("Go on")
    visitor.wait_for_speech(0.3)
    first, *_ = visitor.sounds()
    assert first["seconds"] == pytest.approx(0.2, abs=0.01)  # two came, and were released together
    expect(visitor.page.locator(".milestones")).to_contain_text("Held before playing 2.0 s")
    expect(visitor.page.locator(".milestones")).to_contain_text("Gaps 1,")


def test_mixed_media_reach_the_engine_in_order_and_the_answer_can_be_replayed(visitor, engine):
    visitor.ask("What are these?", PHOTO, VIDEO, VOICE)
    assert [type(part) for part in last_turns(engine)[-1].parts] == [Picture, Clip, Sound, str]
    expect(visitor.answer).to_have_text("A short answer.")
    expect(visitor.page.locator(".heard")).to_contain_text("some spoken words")
    expect(visitor.page.locator(".question > .notice")).to_contain_text("rocket.mp4")
    with visitor.page.expect_download() as download:
        visitor.page.get_by_label("Download the speech").click()
    samples, sample_rate = soundfile.read(io.BytesIO(download.value.path().read_bytes()))
    assert sample_rate == SPEECH_RATE
    assert samples == pytest.approx([*tone(0.1).samples] * 2, abs=1e-4)


def test_stop_silences_frees_the_engine_and_keeps_the_text(visitor, engine):
    engine.script = endless
    visitor.send("Go on")
    visitor.wait_for_sound()
    expect(visitor.answer).to_contain_text("and on " * 5)
    visitor.press("Stop")
    visitor.assert_cut_off()
    expect(visitor.page.get_by_text("Interrupted")).to_be_visible()
    assert engine.running == 0
    kept = visitor.answer.inner_text()
    engine.script = brief
    visitor.ask("Next")
    assert last_turns(engine)[1].text.strip() == kept.strip()


def test_stopping_speech_that_outlasts_the_writing_counts_as_an_interruption(visitor, engine):
    engine.script = lambda: [Text("All written."), tone(60)]
    visitor.ask("Go on")
    visitor.wait_for_sound()
    visitor.page.keyboard.press("Escape")
    visitor.assert_cut_off()
    expect(visitor.page.get_by_text("Interrupted")).to_be_visible()


def test_sound_that_the_browser_holds_back_is_one_click_away(visitor, engine):
    engine.script = lambda: [Text("All written."), tone(60)]
    visitor.ask("Go on")
    expect(visitor.button("Turn the sound on")).to_be_hidden()
    visitor.page.evaluate("blockSound()")
    visitor.press("Turn the sound on")
    expect(visitor.button("Turn the sound on")).to_be_hidden()
    visitor.wait_for_sound()


def test_retry_edit_undo_and_new_chat(visitor, engine):
    visitor.ask("First", PHOTO)
    visitor.ask("Second")

    engine.script = lambda: [Text("Another try.")]
    visitor.press("Retry")
    expect(visitor.answer).to_have_text("Another try.")
    assert [turn.text for turn in last_turns(engine)] == ["First", "A short answer.", "Second"]

    visitor.page.get_by_label("Edit the question").first.click()
    expect(visitor.page.get_by_text("replaces the messages below").first).to_be_visible()
    visitor.page.get_by_label("Your edited question").first.fill("Changed")
    visitor.press("Ask again")
    expect(visitor.page.locator(".words")).to_have_text(["Changed"])
    visitor.wait_for_answers(1)
    (turn,) = last_turns(engine)
    assert (turn.text, turn.media[0].name) == ("Changed", PHOTO.name)

    visitor.press("Undo")
    expect(visitor.exchanges).to_have_count(0)
    expect(visitor.box).to_have_value("Changed")
    expect(visitor.chips).to_have_count(1)

    visitor.ask("Again")
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    visitor.ask("Fresh")
    assert [turn.parts for turn in last_turns(engine)] == [("Fresh",)]


def test_settings_reach_the_engine_and_a_reload_keeps_everything(visitor, engine):
    page = visitor.page
    expect(page.get_by_label("Persona")).to_be_hidden()
    visitor.press("Settings")
    page.get_by_label("Bo", exact=True).check()
    page.get_by_label("Speak the answers").uncheck()
    page.get_by_label("Hear the sound in videos").uncheck()
    page.get_by_label("Persona").fill("A pirate")
    page.get_by_label("number input for Temperature").fill("0.5")
    page.get_by_label("number input for Longest answer").fill("42")
    page.wait_for_function("sessionStorage.omniChosen?.endsWith(':42}')")
    page.keyboard.press("Escape")
    chosen = Settings(
        voice="Bo",
        speak=False,
        hear_videos=False,
        persona="A pirate",
        temperature=0.5,
        max_tokens=42,
    )
    visitor.ask("First", PHOTO)
    assert engine.asked[-1][1] == chosen
    assert visitor.sounds() == []

    visitor.attach(VOICE)
    visitor.box.fill("Half typed")
    page.reload()
    expect(visitor.answer).to_have_text("A short answer.")
    expect(visitor.box).to_have_value("Half typed")
    expect(visitor.chips).to_have_count(1)
    expect(page.get_by_label("Bo", exact=True)).to_be_checked()
    expect(page.get_by_label("Persona")).to_have_value("A pirate")
    visitor.ask("Second")
    assert len(last_turns(engine)) == 3
    assert engine.asked[-1][1] == chosen


def test_an_error_is_told_plainly_and_the_message_is_there_to_send_again(visitor, engine):
    visitor.press("Send")
    expect(visitor.errors).to_contain_text("The message is empty")

    engine.script = lambda: [EngineError("Too many people are waiting.")]
    visitor.attach(PHOTO)
    visitor.send("My question")
    expect(visitor.errors).to_have_text("Too many people are waiting.")
    expect(visitor.box).to_have_value("My question")
    expect(visitor.chips).to_have_count(1)

    engine.script = brief
    visitor.press("Send")
    visitor.wait_for_answers(1)
    expect(visitor.errors).to_be_empty()
    assert [len(turn.parts) for turn in last_turns(engine)] == [2]


def test_a_failed_retry_keeps_the_earlier_answer(visitor, engine):
    visitor.ask("Hello")
    engine.script = lambda: [EngineError("Busy.")]
    visitor.press("Retry")
    expect(visitor.errors).to_have_text("Busy.")
    expect(visitor.answer).to_have_text("A short answer.")


def test_progress_and_notices_are_shown(visitor, engine):
    engine.script = lambda: [Notice("Left out: a.jpg."), Working("Transcribing", 0.25), 600.0]
    visitor.send("Hello")
    expect(visitor.page.get_by_label("Transcribing")).to_have_attribute("value", "0.25")
    expect(visitor.page.locator(".remarks .notice")).to_have_text("Left out: a.jpg.")


def test_markdown_code_and_formulas_are_shown_as_such(visitor, engine):
    engine.script = lambda: [Text("**Bold**\n\n```\nx < 1\n```\n\n$$\\frac{a}{b}$$")]
    visitor.ask("Hello")
    expect(visitor.answer.locator("strong")).to_have_text("Bold")
    expect(visitor.answer.locator("pre")).to_have_text("x < 1")
    above, below = (part.bounding_box() for part in visitor.answer.locator("mi").all())
    assert above["y"] + above["height"] <= below["y"]


def test_see_inside_shows_what_was_given_and_where_the_time_went(visitor, engine):
    engine.script = lambda: [0.2, *brief()]
    visitor.ask("What happens?", VIDEO, VOICE)
    inside = visitor.page.locator(".inside")
    expect(inside.locator(".waterfall")).to_be_hidden()
    inside.locator("summary").click()
    clip = last_turns(engine)[-1].media[0]
    figure = inside.locator("figure").first
    expect(figure.locator("time")).to_have_text([f"{second:.1f} s" for second in clip.times])
    visitor.page.wait_for_function("document.querySelector('.frames img').naturalWidth > 0")
    frames, waveform = (figure.locator(part).bounding_box() for part in (".frames", ".waveform"))
    assert frames["y"] < waveform["y"]
    assert frames["width"] == waveform["width"]
    expect(inside.locator(".stage")).to_have_text(["upload", "decode", "listen", "write"])
    for words in ("some spoken words", "1,234 of 8,192 tokens", "First sound"):
        expect(inside).to_contain_text(words)


def test_a_stopped_answer_shows_what_was_sent_and_its_first_sound(visitor, engine):
    engine.script = endless
    visitor.attach(VIDEO)
    visitor.send("Go on")
    visitor.wait_for_sound()
    visitor.press("Stop")
    inside = visitor.page.locator(".inside")
    inside.locator("summary").click()
    expect(inside.locator(".frames img")).to_have_count(len(last_turns(engine)[-1].media[0].frames))
    for words in ("What was sent", "First sound", "Stopped"):
        expect(inside).to_contain_text(words)


def test_a_saved_conversation_opens_again_with_its_media_and_speech(visitor, engine):
    visitor.ask("What is this?", PHOTO, VOICE)
    digests = [media.digest for media in last_turns(engine)[0].media]
    saved = visitor.download("Save the conversation")
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    visitor.choose("Open a saved conversation", saved)
    expect(visitor.answer).to_have_text("A short answer.")
    visitor.page.wait_for_function("document.querySelector('.actions audio').duration === 0.2")
    visitor.ask("And then?")
    assert [media.digest for media in last_turns(engine)[0].media] == digests


@needs_shared
def test_a_conversation_saved_by_the_first_release_opens_whole_and_goes_on(visitor, engine):
    released, page = SHARED / "released" / "conversation.zip", visitor.page
    saved = json.loads(zipfile.ZipFile(released).read("conversation.json"))["exchanges"]
    visitor.choose("Open a saved conversation", released)
    expect(page.locator(".words")).to_have_text([past["question"] for past in saved])
    expect(page.locator(".answer")).to_have_text([past["answer"] for past in saved])
    expect(page.locator(".heard")).to_contain_text(saved[1]["heard"][0]["text"])
    expect(page.locator(".question img")).not_to_have_js_property("naturalWidth", 0)
    page.wait_for_function(  # the voice note, and both answers
        "[...document.querySelectorAll('#messages audio')].filter((a) => a.duration).length === 3"
    )
    visitor.ask("And then?")
    texts = [text for past in saved for text in (past["question"], past["answer"])]
    assert [turn.text for turn in last_turns(engine)] == [*texts, "And then?"]
    assert [type(media) for turn in last_turns(engine) for media in turn.media] == [Picture, Sound]


def test_a_second_tab_takes_the_chat_over_and_the_first_says_so(visitor, server):
    visitor.ask("Hello")
    with visitor.page.expect_popup() as popup:
        visitor.page.evaluate("open(location.href)")
    expect(popup.value.locator(".answer")).to_have_text("A short answer.")
    expect(visitor.page.locator("#status")).to_contain_text("another tab")
    popup.value.close()
