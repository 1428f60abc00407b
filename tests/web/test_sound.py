"""The player, replays, the microphone and the camera."""

import math
import re
from itertools import chain, pairwise

import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Text
from tests.web.browser import VOICE, opened, visiting
from tests.web.scripted import endless, tone, waiting_for

pytestmark = pytest.mark.slow
SOUNDING = "[...document.querySelectorAll('#messages audio')].map((audio) => !audio.paused)"
# Notes every stream that the page is given.
WATCH_DEVICES = """() => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.streams = [];
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    streams.push(stream);
    return stream;
  };
}"""


def test_replays_outlive_a_garbage_collection_and_only_one_thing_sounds(visitor, engine):
    engine.script = lambda: [Text("Long."), tone(9)]
    visitor.ask("First", VOICE)
    visitor.ask("Second")
    recordings = visitor.page.locator("#messages audio")
    expect(visitor.page.locator("#messages audio[src^=blob]")).to_have_count(3)
    for _ in range(3):
        visitor.box.press_sequentially("typing")
        visitor.page.request_gc()
    for place in range(3):
        recordings.nth(place).evaluate("(audio) => Object.assign(audio, { loop: true }).play()")
        visitor.page.wait_for_function(f"{SOUNDING}.every((on, at) => on === (at === {place}))")
    visitor.assert_cut_off()
    sources = "[...document.querySelectorAll('#messages audio')].map((audio) => audio.src)"
    visitor.page.evaluate(f"Promise.all({sources}.map((src) => new Audio(src).play()))")


def test_a_live_answer_pauses_a_replay(visitor, engine):
    visitor.ask("First")
    go_on = []
    engine.script = lambda: chain([Text("Wait")], waiting_for(go_on), endless())
    visitor.send("Second")
    expect(visitor.answer).to_have_text("Wait")
    replay = visitor.page.locator("#messages audio[src^=blob]")
    replay.evaluate("(audio) => Object.assign(audio, { loop: true }).play()")
    go_on.append(True)
    expect(replay).to_have_js_property("paused", True)
    visitor.wait_for_sound()


def test_speech_comes_as_opus_or_else_as_samples_and_its_pieces_meet(visitor, engine):
    note_formats = """const { decodeAudioData } = BaseAudioContext.prototype;
    window.formats = new Set();
    BaseAudioContext.prototype.decodeAudioData = function (bytes) {
      const format = new TextDecoder().decode(bytes.slice(0, 4));
      if (format === "OggS" && sessionStorage.noOpus) return Promise.reject(new Error());
      if (this instanceof AudioContext) formats.add(format);
      return decodeAudioData.call(this, bytes);
    };"""
    engine.script = lambda: [Text("Hum."), tone(1.01)]
    with visitor.tab.context.new_page() as tab:
        tab.add_init_script(note_formats)
        for expected in ("OggS", "RIFF"):
            with opened(tab, visitor.tab.url) as listener:
                listener.ask("Hum")
                listener.wait_for_speech(1.01)
                assert tab.evaluate("[...formats]") == [expected]
                steepest = 0.3 * 2 * math.pi * 220 / 44_100  # of the tone, from sample to sample
                sounds = listener.sounds()
                assert all(0.25 < sound["peak"] < 0.35 for sound in sounds)
                assert all(
                    abs(b["first"] - a["last"]) < 1.5 * steepest for a, b in pairwise(sounds)
                )
                tab.wait_for_function("sounds.every((sound) => 'endedAt' in sound)")
                tab.evaluate("sessionStorage.clear(), sessionStorage.noOpus = 1")


def test_recording_a_voice_note_silences_the_answer_and_esc_discards_it(visitor, engine):
    engine.script = endless
    visitor.page.evaluate(WATCH_DEVICES)
    visitor.send("Go on")
    visitor.page.wait_for_function("sounds.length > 12")
    visitor.press("Record a voice note")
    visitor.assert_cut_off()
    assert engine.running
    visitor.page.keyboard.press("Escape")
    assert_nothing_was_attached(visitor)


def assert_nothing_was_attached(visitor):
    visitor.page.wait_for_function("streams.every((stream) => !stream.active)")
    visitor.attach(VOICE)  # which would wait behind it
    expect(visitor.chips).to_have_text([re.compile(VOICE.name)])


def test_double_clicks_open_one_camera_and_take_one_photo(visitor):
    visitor.page.evaluate(WATCH_DEVICES)
    visitor.button("Use the camera").dblclick()
    visitor.button("Take a photo").dblclick()
    expect(visitor.chips).to_have_count(1)
    for button in ("Use the camera", "Take a photo"):  # two taps, which count as single clicks
        visitor.button(button).evaluate("(button) => (button.click(), button.click())")
    visitor.page.wait_for_function("streams.every((stream) => !stream.active)")
    expect(visitor.chips).to_have_count(2)
    expect(visitor.page.locator("#uploads .chip")).to_have_count(0)
    assert visitor.page.evaluate("streams.length") == visitor.chips.count() == 2


def test_esc_during_a_clip_discards_it(visitor):
    visitor.page.evaluate(WATCH_DEVICES)
    visitor.press("Use the camera")
    visitor.press("Record a clip")
    expect(visitor.button("Record a clip")).to_contain_text(re.compile("[1-9] s"))
    visitor.page.keyboard.press("Escape")
    assert_nothing_was_attached(visitor)


def test_without_the_microphone_a_clip_is_silent_and_the_complaint_goes_once_it_is_allowed(
    browser, server, engine
):
    with visiting(browser, server.url, permissions=["camera"]) as visitor:
        visitor.press("Use the camera")
        visitor.press("Record a clip")
        expect(visitor.page.locator("#camera")).to_contain_text("This clip has no sound")
        expect(visitor.button("Record a clip")).to_contain_text(re.compile("[2-9] s"))
        visitor.press("Record a clip")
        visitor.ask("What is this?")
        (clip,) = engine.asked[-1][0].turns[-1].media
        assert clip.soundtrack is None
        visitor.press("Record a voice note")
        expect(visitor.errors).to_contain_text("The microphone is blocked")
        visitor.tab.context.grant_permissions(["camera", "microphone"])
        expect(visitor.errors).to_be_empty()
