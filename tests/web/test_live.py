import io
import json
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from omni_demo.conversation import Text
from omni_demo.errors import BusyError
from omni_demo.media import SAMPLE_RATE, Clip, Picture, Sound, write_wav
from omni_demo.web.ui.live import FRAME, MU_LAW, SOUND, SOUND_OVER_ANSWER
from tests.web.browser import (
    PHONE,
    PHOTO,
    VOICE,
    chromium,
    microphone_saying,
    recording_of,
    visiting,
)
from tests.web.line import connected, live_socket
from tests.web.relay import relayed
from tests.web.scripted import endless, tone
from tests.web.servers import eventually

QUESTION = recording_of(VOICE)[round(0.4 * SAMPLE_RATE) : round(2.2 * SAMPLE_RATE)]  # no silence
QUESTION_S = len(QUESTION) / SAMPLE_RATE
SYLLABLES = QUESTION[: SAMPLE_RATE // 2]

WATCH = """() => {
  window.states = [];
  const panel = document.querySelector("#live");
  new MutationObserver(() => states.push(panel.dataset.state))
    .observe(panel, { attributeFilter: ["data-state"] });
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.streams = [];
  navigator.mediaDevices.getUserMedia = async (wanted) =>
    streams[streams.push(await open(wanted)) - 1];
}"""


def messages_of(*parts, kind=SOUND):
    """Each part is samples, or so many seconds of silence."""
    samples = np.concatenate([recording_of(each) if np.isscalar(each) else each for each in parts])
    codes = np.searchsorted((MU_LAW[1:] + MU_LAW[:-1]) / 2, samples).astype(np.uint8)
    return [kind + codes[start : start + 512].tobytes() for start in range(0, len(codes), 512)]


class Caller:
    def __init__(self, socket, sent):
        self.socket, self.sent = socket, sent

    def send(self, *messages):
        for message in messages:
            self.socket.send(message)
        self.sent += len(messages)

    def say(self, *parts, kind=SOUND):
        """The server's receipt, once it has acted on all of it."""
        self.send(*messages_of(*parts, kind=kind))
        said = self.sent

        def receipt():
            self.send(*[kind] * 4)  # which calls for one
            while (news := json.loads(self.socket.recv(30)))["received"] <= self.sent - 4:
                pass
            return news["heard"] >= said and news

        return eventually(receipt)


@contextmanager
def calling(line, name="call", first=0):
    with live_socket(line.server, max_queue=None) as socket:
        socket.send(json.dumps({"key": line.key, "call": name, "first": first}))
        socket.recv(30)
        yield Caller(socket, first)


def jpeg(shade):
    file = io.BytesIO()
    Image.new("L", (65, 49), shade).save(file, "JPEG")
    return file.getvalue()


def questions(engine):
    return [asked.turns for asked, settings in engine.asked if settings.task == "answer"]


def files_of(line):
    return [[file.kind for file in past.question.attachments] for past in line.exchanges]


def test_the_answer_starts_unseen_at_a_pause_and_is_dropped_if_the_speaker_goes_on(server, engine):
    engine.script, engine.transcript = endless, "What is the capital of"
    with connected(server) as line, calling(line) as call:
        call.say(QUESTION, 2)
        eventually(lambda: engine.running)
        assert (line.exchanges, line.speech) == ([], [])
        call.say(SYLLABLES)
        eventually(lambda: not engine.running)

        call.say(QUESTION[len(SYLLABLES) :], 1)
        eventually(lambda: len(questions(engine)) == 2)
        call.say(3)
        line.wait_for("speech")
        assert files_of(line) == [["sound"]]
        assert len(questions(engine)) == 2  # so the early answer is the one that is heard


def test_going_on_before_any_answer_makes_one_question_with_the_photo_in_the_box(server, engine):
    engine.script = lambda: [600.0]
    with connected(server) as line, calling(line) as call:
        line.upload(PHOTO.read_bytes())
        call.say(QUESTION, 4, QUESTION, 4)
        assert (files_of(line), line.visit.draft) == ([["picture", "sound"]], [])
        assert line.exchanges[0].question.attachments[1].seconds > 1.6 * QUESTION_S
        eventually(lambda: questions(engine))
        assert [type(media) for media in questions(engine)[-1][0].media] == [Picture, Sound]


@pytest.mark.slow
@pytest.mark.parametrize("giving_up", ["stop", "hang up"])
def test_a_question_that_was_given_up_is_not_joined_to_the_next(server, engine, giving_up):
    engine.script = lambda: [600.0]
    with connected(server) as line, ExitStack() as calls:
        (call := calls.enter_context(calling(line))).say(QUESTION, 4)
        if giving_up == "stop":
            line.do("stop")
        else:
            call = calls.enter_context(calling(line, "another"))
        call.say(QUESTION, 4)
        assert files_of(line) == [["sound"], ["sound"]]


@pytest.mark.slow
def test_a_question_that_failed_is_not_asked_again_with_the_next(server, engine):
    engine.script = lambda: [BusyError("Full.")]
    with connected(server) as line, calling(line) as call:
        call.say(QUESTION, 4)
        line.wait_for("error", text="Full.")
        engine.script = endless
        call.say(QUESTION, 4)
        assert files_of(line) == [["sound"]]


@pytest.mark.parametrize(("heard", "stops"), [("Mm-hm.", False), ("Wait.", True)])
def test_only_words_stop_the_answer(server, engine, heard, stops):
    engine.script = endless
    with connected(server) as line, calling(line) as call:
        call.say(QUESTION, 4)
        line.wait_for("speech")
        engine.transcript = heard
        receipt = call.say(SYLLABLES, 4, kind=SOUND_OVER_ANSWER)
        first = line.exchanges[0]
        assert (first.interrupted, len(line.exchanges)) == (stops, 1 + stops)
        assert (receipt["hearing"], receipt["cut"]) == (False, first.number * stops)


@pytest.mark.slow
@pytest.mark.parametrize(("heard", "exchanges"), [("Japan?", 1), ("Stop.", 2)])
def test_a_last_word_over_an_answer_that_came_too_soon_joins_its_question(
    server, engine, heard, exchanges
):
    engine.script, engine.transcript = endless, "What is the capital love?"
    with connected(server) as line, calling(line) as call:
        call.say(QUESTION, 2)
        line.wait_for("speech")
        engine.transcript = heard
        call.say(SYLLABLES, 4, kind=SOUND_OVER_ANSWER)
        assert len(line.exchanges) == exchanges
        assert (line.exchanges[-1].question.attachments[0].seconds > QUESTION_S) == (exchanges == 1)


def test_what_is_sent_again_after_a_dropout_is_heard_once(server, engine):
    messages = messages_of(QUESTION)
    with connected(server) as line:
        with calling(line) as call:
            call.send(*messages[:40])
            call.socket.close(4000)
        with calling(line, first=10) as call:
            call.send(*messages[10:])
            call.say(4)
        with connected(server) as unbroken, calling(unbroken) as call:
            call.send(*messages)
            call.say(4)
        (resent,), (whole,) = (questions(engine)[place][0].media for place in (0, -1))
        assert len(line.exchanges) == len(unbroken.exchanges) == 1
        assert resent.seconds > QUESTION_S - 0.1 and resent.digest == whole.digest


@pytest.mark.slow
def test_only_frames_from_while_the_person_spoke_go_along_and_a_bad_one_is_told(server, engine):
    with connected(server) as line, calling(line) as call:
        call.send(FRAME + jpeg(0))
        call.say(2, SYLLABLES)
        for bad in (b"not a picture", jpeg(0) + bytes(200_000)):
            call.send(FRAME + bad)
            line.wait_for("error")
        call.send(FRAME + jpeg(128))
        call.say(QUESTION[len(SYLLABLES) :], 4)
        line.wait_for("speech")
    clip, _ = questions(engine)[-1][0].media
    assert [frame.mean() for frame in clip.frames] == pytest.approx([128] * len(clip.frames), abs=3)
    assert clip.seconds == pytest.approx(QUESTION_S + 0.4, abs=0.6)


@contextmanager
def in_live_talk(playwright, url, microphone):
    """With little to draw: on a busy machine, the page would fall behind its microphone."""
    with (
        chromium(playwright, microphone, "--use-fake-device-for-media-stream=fps=4") as browser,
        visiting(browser, url, viewport=PHONE, reduced_motion="reduce") as visitor,
    ):
        visitor.page.evaluate(WATCH)
        yield visitor


@pytest.mark.slow
def test_speaking_over_an_answer_interrupts_it_and_the_camera_goes_along(
    playwright, server, engine, tmp_path
):
    engine.script = lambda: [Text("At length."), tone(60), 600.0]
    microphone = microphone_saying(tmp_path, 4, VOICE, 10, VOICE, 2)
    with in_live_talk(playwright, server.url, microphone) as visitor:
        visitor.attach(PHOTO)
        visitor.press("Live talk")
        expect(visitor.chips).to_be_visible()
        visitor.press("Show the camera")
        visitor.wait_for_sound()
        expect(visitor.page.locator("#live-state")).to_have_text("Speaking")
        assert visitor.page.evaluate("streams[0].getTracks()[0].getSettings().echoCancellation")

        visitor.page.wait_for_function("sounds.some((s) => s.endedAt < s.when)")  # it never played
        expect(visitor.page.get_by_text("Interrupted")).to_be_visible()
        expect(visitor.exchanges).to_have_count(2)
        visitor.wait_for_sound()
        first, reply, _ = questions(engine)[-1]
        assert [type(media) for media in first.media] == [Picture, Clip, Sound]
        assert reply.role == "assistant"
        states = iter(visitor.page.evaluate("states"))
        assert all(s in states for s in ("listening", "hearing", "speaking", "hearing"))

        visitor.page.evaluate("streams[1].getTracks()[0].dispatchEvent(new Event('ended'))")
        expect(visitor.errors).to_contain_text("The camera was unplugged")
        visitor.page.evaluate("streams[0].getTracks()[0].dispatchEvent(new Event('ended'))")
        expect(visitor.errors).to_contain_text("the microphone was unplugged")
        expect(visitor.box).to_be_visible()
        assert visitor.page.evaluate("streams.map((stream) => stream.active)") == [False, False]


@pytest.mark.slow
def test_the_page_itself_pauses_for_a_murmur_and_goes_on_from_where_it_was(
    playwright, server, engine, tmp_path
):
    engine.script, engine.transcript = lambda: [Text("Hum."), tone(60)], "Mm-hm."
    write_wav(murmur := tmp_path / "murmur.wav", [SYLLABLES], SAMPLE_RATE)
    microphone = microphone_saying(tmp_path, 4, murmur, 1)
    with relayed(server) as far, in_live_talk(playwright, far.url, microphone) as visitor:
        visitor.send("Hum for me")
        visitor.wait_for_sound()
        visitor.press("Live talk")
        eventually(lambda: len(engine.asked) == 2)  # the call has begun, by warming Whisper up
        far.relay.up = False  # so the server cannot be who pauses it
        visitor.page.wait_for_function("loudness() === 0", polling=10)
        assert "hearing" not in visitor.page.evaluate("states")
        expect(visitor.button("Turn the sound on")).to_be_hidden()
        far.relay.resume()
        eventually(lambda: len(engine.asked) == 3)
        visitor.wait_for_sound()
        sounds = visitor.sounds()
        assert not [sound for sound in sounds if sound.get("endedAt", np.inf) < sound["when"]]
        expect(visitor.exchanges).to_have_count(1)
        expect(visitor.page.get_by_text("Interrupted")).to_be_hidden()


@pytest.mark.slow
def test_a_slow_link_that_drops_in_mid_question_loses_none_of_it(
    playwright, server, engine, tmp_path
):
    microphone = microphone_saying(tmp_path, 5, VOICE, 2)
    with relayed(server) as far, in_live_talk(playwright, far.url, microphone) as visitor:
        far.relay.delay_s, far.relay.bytes_per_s = 0.2, 50_000
        visitor.press("Live talk")
        visitor.press("Show the camera")
        visitor.page.wait_for_function("states.includes('hearing')")
        far.relay.drop()
        expect(visitor.answer).to_have_text("A short answer.")
        assert "broken" in visitor.page.evaluate("states")
        expect(visitor.errors).to_contain_text("fewer and smaller pictures")
        expect(visitor.page.locator("#live-state")).to_have_text("Listening")
    ((clip, voice),) = (turn.media for turn in questions(engine)[-1])
    assert isinstance(clip, Clip)
    assert voice.seconds == pytest.approx(QUESTION_S + 0.4, abs=0.5)
