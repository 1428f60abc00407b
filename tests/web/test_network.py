"""The page behind a network that delays, throttles, stalls and drops."""

import re
from functools import partial
from itertools import chain, pairwise
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Speech, Text
from omni_demo.media import SAMPLE_RATE
from omni_demo.playback import PLAYER_BUFFER_S
from omni_demo.web.ui import visit
from tests.web.browser import PHOTO, VOICE, hurried, recording_of, visiting
from tests.web.relay import relayed
from tests.web.scripted import EndlessRead, endless, tone, waiting_for
from tests.web.servers import eventually, in_thread
from tests.web.test_past_chats import wait_until_kept

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def far_tab(browser, shared_server):
    with relayed(shared_server) as far, hurried(browser, far.url) as visitor:
        yield visitor, far.relay


@pytest.fixture
def far(far_tab, shared_server):
    """A visitor in a new chat, and the network between them and the server."""
    visitor, relay = far_tab
    shared_server.engine.reset()
    yield far_tab
    relay.resume()
    relay.delay_s, relay.bytes_per_s = 0.0, float("inf")
    if visitor.exchanges.count():
        visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    visitor.page.evaluate("sounds.length = 0")


@pytest.fixture
def engine(shared_server):
    """The `server` fixture would cut the shared tab off."""
    return shared_server.engine


@pytest.mark.parametrize("fault", ["stall", "freeze", "drop", "die unseen"])
def test_a_break_in_mid_answer_loses_no_text_and_no_speech(far, engine, fault):
    (visitor, relay), broken = far, []
    rest = [step for word in range(5) for step in (Text(f" {word}"), tone(0.3), 0.2)]
    engine.script = lambda: chain([Text("Begun"), tone(0.5)], waiting_for(broken), rest)
    debugger = visitor.tab.context.new_cdp_session(visitor.tab)
    debugger.send("Debugger.enable")
    start, end = {
        "stall": (relay.stall, relay.resume),
        "freeze": [partial(debugger.send, f"Debugger.{verb}") for verb in ("pause", "resume")],
        "drop": (lambda: (relay.stall(), relay.drop()), relay.resume),
        "die unseen": (relay.forget, lambda: (visitor.lose_patience(), relay.reset_forgotten())),
    }[fault]
    visitor.send("Go on")
    visitor.wait_for_speech(0.5)
    start()
    broken.append(True)
    eventually(lambda: not engine.running)  # a second later
    end()
    debugger.detach()
    visitor.wait_for_answers(1)
    expect(visitor.answer).to_have_text("Begun 0 1 2 3 4")
    visitor.wait_for_speech(2.0)
    expect(visitor.page.locator(".interrupted, .error")).to_have_count(0)


def test_a_page_that_stays_away_loses_its_answer_and_is_told(far, shared_server, monkeypatch):
    (visitor, relay), engine = far, shared_server.engine
    engine.script = endless
    visitor.send("Go on")
    visitor.wait_for_sound()
    (away,) = (each for each in list(shared_server.site.visits.values()) if each.chat.busy)
    with monkeypatch.context() as patch:
        patch.setattr(visit, "GRACE_SECONDS", 4)
        seen_at = away.seen_at
        eventually(lambda: away.seen_at > seen_at)
        relay.stall()
        eventually(lambda: not engine.running, 20)
    relay.resume()
    expect(visitor.errors).to_have_text(visit.CUT_OFF)
    expect(visitor.answer).to_contain_text("and on")
    expect(visitor.page.get_by_label("The spoken answer")).to_be_visible()


def test_stop_is_silent_and_cancels_without_waiting_for_the_link(far, engine):
    visitor, relay = far
    engine.script = endless
    visitor.send("Go on")
    visitor.page.wait_for_function("sounds.length > 12")
    relay.down = False
    visitor.press("Stop")
    visitor.assert_cut_off()
    eventually(lambda: not engine.running, 20)  # well short of the 30 s
    heard = len(visitor.sounds())
    relay.resume()
    expect(visitor.page.locator(".interrupted")).to_be_visible()
    assert len(visitor.sounds()) == heard


def test_speech_plays_with_no_gap_at_200_kbit_and_downloads_make_way_for_it(far, engine):
    visitor, relay = far
    speech = np.tile(recording_of(VOICE), 4)[: 8 * SAMPLE_RATE]
    words = [step for _ in range(100) for step in (Text("some more words "), 0.03)]
    engine.script = lambda: [Speech(speech, SAMPLE_RATE), *words]
    relay.delay_s, relay.bytes_per_s = 0.05, 200_000 / 8
    visitor.tab.route("**/answer.wav", lambda route: None)  # a download that never ends
    relay.carried_down.clear()
    with visitor.tab.expect_request("**/answer.wav"):
        visitor.ask("Go on")
    visitor.wait_for_speech(8)
    # By the bytes that went before each piece: the clock would tell of a busy machine too.
    first, *later = re.finditer(rb'start\\*": ?(\d+),', bytes(relay.carried_down))
    assert len(later) > 15
    for piece in later:
        arrives_s = (piece.start() - first.start()) / relay.bytes_per_s
        assert arrives_s < int(piece[1]) / SAMPLE_RATE + PLAYER_BUFFER_S
    pauses = [b["when"] - a["when"] - a["seconds"] for a, b in pairwise(visitor.sounds())]
    print("Gaps by the clock, in seconds:", [pause for pause in pauses if pause > 1e-6])

    with visitor.tab.expect_event("requestfailed", lambda request: ".wav" in request.url):
        visitor.send("Again")
    visitor.tab.unroute_all(behavior="ignoreErrors")
    relay.bytes_per_s = float("inf")
    expect(visitor.page.locator("#messages audio[src^=blob]")).to_have_count(2)


def test_a_voice_note_whose_upload_fails_is_sent_again_and_arrives_once(far, engine):
    visitor, relay = far
    visitor.press("Record a voice note")
    expect(visitor.button("Record a voice note")).to_contain_text(re.compile("[1-9] s"))
    relay.down = False  # it arrives, and the page never hears so
    visitor.send("What is this?")
    eventually(lambda: engine.prepared)
    chip = visitor.page.locator("#uploads")
    eventually(lambda: relay.drop() or "Trying again" in chip.inner_text())  # Chromium tries too
    relay.resume()
    visitor.wait_for_answers(1)
    assert [media.name for media in engine.asked[-1][0].turns[-1].media] == ["voice-note.webm"]


def test_an_upload_that_the_link_kills_unseen_is_sent_again(far, shared_server, monkeypatch):
    visitor, relay = far
    monkeypatch.setattr(shared_server.site.reader, "read_all", read := EndlessRead())
    visitor.choose("Attach files", PHOTO)
    eventually(lambda: read.running)
    relay.forget()
    monkeypatch.undo()
    visitor.lose_patience()
    expect(visitor.chips).to_have_count(1, timeout=90_000)
    eventually(lambda: not read.running)
    relay.reset_forgotten()
    visitor.press("Remove sign.jpg")


def test_an_upload_can_be_cancelled_and_the_next_goes_on(far, shared_server, monkeypatch):
    visitor, _ = far
    monkeypatch.setattr(shared_server.site.reader, "read_all", read := EndlessRead())
    visitor.choose("Attach files", PHOTO, VOICE)
    eventually(lambda: read.running)
    monkeypatch.undo()
    leaving = "dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    assert not visitor.page.evaluate(leaving)  # the browser would ask, and this visitor stays
    visitor.press("Cancel sign.jpg")
    expect(visitor.chips).to_have_text([re.compile("question.mp3")])
    eventually(lambda: not read.running)
    expect(visitor.page.locator("#uploads .chip, .error")).to_have_count(0)
    visitor.press("Remove question.mp3")


def test_a_restart_in_mid_answer_keeps_the_chat_and_the_recording_that_was_on_its_way(browser):
    with in_thread() as first, relayed(first) as far, visiting(browser, far.url) as visitor:
        first.engine.script = lambda: [Text("Begun"), 600.0]
        visitor.attach(PHOTO)
        visitor.send("Hello")
        wait_until_kept(visitor, "Begun")
        far.relay.stall()
        visitor.choose("Attach files", VOICE)
        with in_thread() as second:
            far.relay.port = urlsplit(second.url).port
            far.relay.drop()
            far.relay.resume()
            expect(visitor.page.locator(".interrupted")).to_be_visible(timeout=90_000)
            expect(visitor.chips).to_have_count(1, timeout=90_000)
            visitor.ask("Go on")
            turns = second.engine.asked[-1][0].turns
            assert [turn.text for turn in turns] == ["Hello", "Begun", "Go on"]
            assert [len(turn.media) for turn in turns] == [1, 0, 1]
            wait_until_kept(visitor, "A short answer.")
