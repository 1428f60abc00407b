"""The connection between the page and the server, when it is slow, stalls or dies."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed

from omni_demo.conversation import Text
from omni_demo.web import screen
from omni_demo.web.pulse import REMEMBERED, Pulse
from omni_demo.web.session import CUT_OFF
from tests.web.browser import PHOTO, hurried, visiting
from tests.web.line import connected
from tests.web.relay import relayed
from tests.web.scripted import brief, endless, tone
from tests.web.servers import eventually

pytestmark = pytest.mark.slow
SOONER_THAN_A_PING_SECONDS = 12  # the socket's own would take 20 s or more


def thinking():
    return [Text("and on "), 600.0]


def test_a_dropped_socket_frees_the_answer_and_its_text_waits_for_the_visitor(server, engine):
    engine.script = endless
    with connected(server) as line:
        line.send("ask", text="Go on")
        line.wait_for("reply")
        line.socket.socket.shutdown(socket.SHUT_RDWR)
        eventually(lambda: engine.running == 0)
    with connected(server, line.key) as again:
        html = again.wait_for("exchange")["html"]
        assert again.wait_for("error")["text"] == CUT_OFF
        again.ask("Go on" * 100_000)
        eventually(lambda: not again.chat.untold)  # and so is not told a second time
    assert "and on" in html
    assert "Interrupted" in html


@pytest.mark.parametrize(("script", "direction"), [(endless, "down"), (thinking, "up")])
def test_a_link_that_stalls_loses_its_answer_and_holds_up_nobody(server, engine, script, direction):
    engine.script = script
    with relayed(server) as far, connected(far) as stalled:
        stalled.send("ask", text="Go on")
        stalled.wait_for("reply")
        setattr(far.relay, direction, False)
        eventually(lambda: engine.running == 0, SOONER_THAN_A_PING_SECONDS)
        engine.script = brief
        with connected(server) as other:
            other.ask("Hello")
            assert len(other.speech) == 2
        far.relay.resume()
        assert stalled.wait_for("error")["text"] == CUT_OFF


@pytest.mark.parametrize("link", [{"delay_s": 0.6}, {"bytes_per_s": 20_000}])
def test_a_distant_or_narrow_link_gets_its_whole_answer(server, engine, link):
    engine.script = lambda: [Text("A slow "), 1.5, tone(1), 2.5, Text("answer.")]
    with relayed(server, **link) as far, connected(far) as line:
        line.ask("Hello")
        (exchange,) = line.chat.exchanges
    assert (exchange.reply, exchange.interrupted) == ("A slow answer.", False)
    assert sum(len(piece) - 8 for piece in line.speech) == 2 * len(tone(1).samples)


def test_a_stall_between_answers_costs_nothing(server):
    with relayed(server) as far, connected(far) as line:
        line.ask("First")
        far.relay.stall()
        time.sleep(4)  # past an idle ping, and its grace
        far.relay.resume()
        line.ask("Second")
        assert [exchange.interrupted for exchange in line.chat.exchanges] == [False, False]


def test_a_link_that_has_come_back_from_a_hiccup_is_allowed_the_next():
    pulse = Pulse()

    async def hiccup(seconds):
        await pulse.sending("ping")
        overdue = pulse.overdue_after(seconds)
        pulse.heard()
        pulse.arrived()
        return overdue

    async def overdue(*hiccups):
        return [seconds for seconds in hiccups if await hiccup(seconds)]

    steady = [0.1] * 2 * REMEMBERED
    with ThreadPoolExecutor() as thread:  # Playwright may hold this thread's loop
        given_up = thread.submit(asyncio.run, overdue(*steady, 1, *steady, 2, 60, 10)).result()
    assert given_up == [1, 60, 10]


def test_a_reader_that_falls_too_far_behind_is_let_go(server, engine, monkeypatch):
    monkeypatch.setattr(screen, "MAX_UNSENT_BYTES", 100_000)
    engine.script = lambda: [tone(5), 600.0]
    with connected(server) as line:
        with pytest.raises(ConnectionClosed):
            line.ask("Go on")
        assert engine.running == 0


def test_a_page_that_is_only_busy_keeps_its_answer(visitor, engine):
    engine.script = endless
    visitor.send("Go on")
    visitor.wait_for_sound()
    visitor.page.evaluate("() => { for (const end = Date.now() + 2000; Date.now() < end; ); }")
    assert engine.running == 1


def test_a_visitor_whose_link_hiccups_loses_nothing_and_is_told(browser, server, engine):
    with relayed(server) as far, visiting(browser, far.url) as visitor:
        engine.script = endless
        visitor.attach(PHOTO)
        visitor.send("Go on")
        expect(visitor.answer).to_contain_text("and on")
        visitor.box.fill("My next question")
        far.relay.stall()
        eventually(lambda: engine.running == 0, SOONER_THAN_A_PING_SECONDS)
        far.relay.resume()
        expect(visitor.errors).to_have_text(CUT_OFF)
        expect(visitor.answer).to_contain_text("and on")
        expect(visitor.page.get_by_label("The spoken answer")).to_be_visible()
        expect(visitor.box).to_have_value("My next question")
        engine.script = brief
        visitor.press("Retry")
        expect(visitor.answer).to_have_text("A short answer.")
        assert engine.asked[-1][0].turns[-1].media[0].name == PHOTO.name


def test_the_page_leaves_a_dead_link_and_gets_back_what_it_sent_into_it(browser, server, engine):
    with relayed(server) as far, hurried(browser, far.url) as visitor:
        engine.script = thinking
        visitor.send("First")
        expect(visitor.answer).to_contain_text("and on")
        far.relay.forget()
        visitor.send("Second")
        eventually(lambda: engine.running == 0, SOONER_THAN_A_PING_SECONDS)
        visitor.lose_patience()
        expect(visitor.page.locator("#status")).to_contain_text("connection was lost")
        expect(visitor.errors.locator("p")).to_contain_text(["back in the box", CUT_OFF])
        expect(visitor.page.locator("#status")).to_be_hidden()
        expect(visitor.box).to_have_value("Second")
        engine.script = brief
        visitor.press("Send")
        expect(visitor.page.locator(".answer")).to_have_text(["and on", "A short answer."])
