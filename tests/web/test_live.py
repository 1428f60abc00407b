import io
from contextlib import ExitStack

import numpy as np
import pytest
import soxr
from PIL import Image
from playwright.sync_api import expect

from omni_demo.media import SAMPLE_RATE, Clip, Sound
from omni_demo.web.ui import live
from omni_demo.web.ui.live import CAMERA, MICROPHONE, Began, LiveTalk, Utterance
from tests.web.browser import VOICE, chromium, microphone_saying, recording_of, visiting
from tests.web.line import connected
from tests.web.scripted import endless
from tests.web.servers import eventually

WATCH_STATES = """() => {
  window.states = [];
  const panel = document.querySelector("#live");
  new MutationObserver(() => states.push(panel.dataset.state))
    .observe(panel, { attributeFilter: ["data-state"] });
}"""


def messages_of(samples, sample_rate=SAMPLE_RATE):
    pcm = (soxr.resample(samples, SAMPLE_RATE, sample_rate).clip(-1, 1) * 32767).astype("<i2")
    return [MICROPHONE + pcm[start : start + 1024].tobytes() for start in range(0, len(pcm), 1024)]


def events_of(talk, messages):
    return [event for message in messages for event in talk.feed(message)]


def jpeg(shade):
    file = io.BytesIO()
    Image.new("L", (65, 49), shade).save(file, "JPEG")
    return file.getvalue()


@pytest.mark.parametrize("sample_rate", [16_000, 44_100, 48_000])
def test_each_question_is_cut_out_whole(sample_rate):
    question = recording_of(VOICE)
    stream = messages_of(recording_of(3, VOICE, 3, VOICE, 3), sample_rate)
    events = events_of(LiveTalk(sample_rate), stream)
    assert [type(event) for event in events] == [Began, Utterance] * 2
    for utterance in events[1::2]:
        assert np.square(utterance.samples).sum() == pytest.approx(np.square(question).sum(), 0.05)
        assert len(utterance.samples) < len(question) + 1.2 * SAMPLE_RATE


def test_noise_is_not_a_question():
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * SAMPLE_RATE).astype(np.float32)
    assert events_of(LiveTalk(SAMPLE_RATE), messages_of(noise)) == []


def test_somebody_who_never_pauses_is_cut_into_bounded_pieces(monkeypatch):
    monkeypatch.setattr(live, "LONGEST_SECONDS", 1)
    events = events_of(LiveTalk(SAMPLE_RATE), messages_of(recording_of(VOICE, VOICE, 1)))
    pieces = [event.samples for event in events if isinstance(event, Utterance)]
    assert len(pieces) >= 3
    assert max(map(len, pieces)) < 1.1 * SAMPLE_RATE


def test_only_frames_from_while_the_person_spoke_go_with_the_question():
    before, during, after = (CAMERA + jpeg(shade) for shade in (0, 128, 255))
    stream = [before, *messages_of(recording_of(1, VOICE)), during, *messages_of(recording_of(2))]
    _, utterance = events_of(LiveTalk(SAMPLE_RATE), [*stream, after])
    assert utterance.frames == (jpeg(128),)


def ask_aloud(call, engine):
    before = len(engine.asked)
    for message in messages_of(recording_of(0.5, VOICE, 1.5)):
        call.send(message)
    eventually(lambda: len(engine.asked) == before + 1)


def test_a_pause_for_breath_makes_one_question_of_both_halves(server, engine):
    engine.script = lambda: [600.0]
    with connected(server) as line, line.talking(SAMPLE_RATE) as call:
        ask_aloud(call, engine)
        ask_aloud(call, engine)
    (turn,) = engine.asked[-1][0].turns
    assert [type(media) for media in turn.media] == [Sound, Sound]


@pytest.mark.parametrize("giving_up", ["stop", "hang up"])
def test_a_question_that_was_given_up_is_not_joined_to_the_next(server, engine, giving_up):
    engine.script = lambda: [600.0]
    with connected(server) as line, ExitStack() as calls:
        ask_aloud(call := calls.enter_context(line.talking(SAMPLE_RATE)), engine)
        if giving_up == "stop":
            line.do("stop")
        else:
            call = calls.enter_context(line.talking(SAMPLE_RATE))
        ask_aloud(call, engine)
    assert len(engine.asked[-1][0].turns[-1].media) == 1


@pytest.mark.slow
def test_speaking_over_an_answer_interrupts_it_and_the_camera_goes_along(
    playwright, server, engine, tmp_path
):
    engine.script = lambda: [0.3, *(step for step, _ in zip(endless(), range(3000), strict=False))]
    microphone = microphone_saying(tmp_path, 4, VOICE, 6, VOICE, 2)
    with chromium(playwright, microphone) as browser, visiting(browser, server.url) as visitor:
        visitor.page.evaluate(WATCH_STATES)
        visitor.page.evaluate(
            """() => {
              const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
              window.streams = [];
              navigator.mediaDevices.getUserMedia = async (wanted) =>
                streams[streams.push(await open(wanted)) - 1];
            }"""
        )
        visitor.press("Live talk")
        visitor.press("Show the camera")
        visitor.wait_for_sound()
        expect(visitor.page.locator("#live-state")).to_have_text("Speaking")
        assert visitor.page.evaluate("streams[0].getTracks()[0].getSettings().echoCancellation")

        visitor.assert_cut_off()
        expect(visitor.page.get_by_text("Interrupted")).to_be_visible()
        expect(visitor.exchanges).to_have_count(2)
        visitor.wait_for_sound()
        first, reply, _ = engine.asked[-1][0].turns
        assert [type(media) for media in first.media] == [Clip, Sound]
        assert reply.role == "assistant"
        states = iter(visitor.page.evaluate("states"))
        assert all(s in states for s in ("listening", "hearing", "thinking", "speaking", "hearing"))

        visitor.press("End live talk")
        expect(visitor.box).to_be_visible()
        assert visitor.page.evaluate("streams.map((stream) => stream.active)") == [False, False]
        eventually(lambda: engine.running == 0)
