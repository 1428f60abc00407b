"""An answer belongs to its chat, and a page follows it from where it had got to."""

import contextvars

import numpy as np
import pytest
from gradio.context import LocalContext
from playwright.sync_api import expect

from omni_demo.conversation import Answer, Text
from omni_demo.web.ui import feed, visit
from tests.web.browser import hurried
from tests.web.line import connected
from tests.web.relay import relayed
from tests.web.scripted import SPEECH_RATE, endless, in_two_halves, tone
from tests.web.servers import eventually

pytestmark = pytest.mark.slow
HIDE = """(hidden) => {
  const visibilityState = hidden ? "hidden" : "visible";
  for (const [name, value] of Object.entries({ hidden, visibilityState })) {
    Object.defineProperty(document, name, { value, configurable: true });
  }
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_an_answer_goes_on_with_no_page_and_the_next_gets_just_the_rest(server, engine):
    go_on = in_two_halves(engine)
    with connected(server, for_good=False) as line:
        line.send("ask", text="Go on")
        number, piece = (eventually(lambda: line.speech)[0][name] for name in ("number", "piece"))
    go_on.set()
    eventually(lambda: not engine.running)
    with connected(server, line.key, number=number, position=piece["end"]) as again:
        again.wait_to_see("One half, and the other.")
        eventually(lambda: len(again.samples()) == 2 * SPEECH_RATE - piece["end"])
        whole = 32767 * np.tile(tone(1).samples, 2)
        assert again.samples() == pytest.approx(whole[piece["end"] :], abs=3)
        assert not again.exchanges[0].interrupted


def test_a_page_that_stays_away_loses_its_answer_and_is_told_once(server, engine, monkeypatch):
    assert visit.GRACE_SECONDS > 30 + feed.PING_SECONDS
    engine.script = endless
    with connected(server, for_good=False) as line:
        line.send("ask", text="Go on")
        line.wait_to_see("and on")
        monkeypatch.setattr(visit, "GRACE_SECONDS", 0.2)
        line.say_here()
    eventually(lambda: not engine.running)
    monkeypatch.undo()
    with connected(server, line.key) as again:
        told = again.wait_for("error")
        assert told["text"] == visit.CUT_OFF
        again.wait_to_see("Interrupted")
    with connected(server, line.key, serial=told["serial"]) as once_more:
        assert "error" not in once_more.state


def test_an_event_that_is_sent_twice_acts_once(server):
    with connected(server) as line:
        for text, command in [("First", "a"), ("First", "a"), ("Second", "b")]:
            line.send("ask", command, text=text)
            line.wait_to_see(text)
        assert [past.question.text for past in line.exchanges] == ["First", "Second"]


def test_speech_is_kept_only_until_it_has_been_played(server):
    with connected(server) as line:
        line.ask("Hello")
        (exchange,) = line.exchanges
        line.say_here(number=exchange.number, position=100)
        assert Answer(speech=exchange.spoken).speech_seconds == pytest.approx(0.2)
        line.say_here(number=exchange.number, position=round(0.2 * SPEECH_RATE))
        assert exchange.spoken == exchange.answer.speech == []


def test_gradio_keeps_no_copy_of_a_chat_whose_page_has_gone(server):
    def copies():
        sessions = list(server.demo.app.state_holder.session_data.values())
        return [session for session in sessions if "Forget me" in str(session.config_values)]

    with connected(server) as line:
        line.ask("Forget me")
        eventually(copies)
    eventually(lambda: not copies())


def test_each_answer_runs_in_the_context_of_the_request_that_asked(server, engine):
    """ZeroGPU finds a visitor's quota there."""
    contexts = []
    engine.script = lambda: contexts.append(contextvars.copy_context()) or [Text("Yes.")]
    with connected(server) as line:
        line.do("ask", command="ask", text="Hello")
        line.do("retry", command="retry")
        line.do("edit", command="edit", number=line.exchanges[0].number, text="Hi")
        line.do("preset", command="preset", name="spoken-question")
    commands = [context[LocalContext.request].headers["x-command"] for context in contexts]
    assert list(dict.fromkeys(commands)) == ["ask", "retry", "edit", "preset"]


def test_long_answers_on_many_pages_share_one_budget_for_rendering(server, engine):
    engine.script = lambda: [Text("a" * 4000), 600.0]
    with connected(server) as one, connected(server) as other:
        pauses_s = []
        for line in (one, other):
            line.send("ask", text="Go on")
            line.wait_to_see("aaaa")
            pauses_s.append(feed.redraw_seconds(server.site, one.visit))
    assert pauses_s[0] < 0.11
    assert 2 * 4000 / pauses_s[1] <= feed.REDRAW_CHARACTERS_PER_SECOND


def test_a_reload_in_mid_answer_goes_on_from_what_was_heard(visitor, engine):
    go_on = in_two_halves(engine, first_s=8)
    visitor.send("Go on")
    visitor.page.wait_for_function("sounds.filter((sound) => sound.endedAt).length > 1")
    visitor.page.reload()
    heard_s = visitor.page.evaluate("JSON.parse(sessionStorage.omniPlace).position") / SPEECH_RATE
    assert heard_s > 0.7
    visitor.wait_for_connection()
    go_on.set()
    expect(visitor.answer).to_have_text("One half, and the other.")
    visitor.wait_for_answers(1)
    expect(visitor.page.get_by_text("Interrupted")).to_have_count(0)
    scheduled_s = "sounds.reduce((sum, sound) => sum + sound.seconds, 0)"
    visitor.page.wait_for_function(f"{scheduled_s} >= 1")
    visitor.page.wait_for_function("sounds.every((sound) => sound.endedAt)", timeout=60_000)
    assert visitor.page.evaluate(scheduled_s) == pytest.approx(9 - heard_s, abs=0.01)


def test_a_question_sent_into_a_dead_link_arrives_once_and_no_reload_comes(browser, server, engine):
    with relayed(server) as far, hurried(browser, far.url) as visitor:
        visitor.ask("First")
        visitor.page.evaluate("window.samePage = true")
        far.relay.forget()
        visitor.send("Second")
        visitor.lose_patience()
        far.relay.reset_forgotten()
        visitor.wait_for_answers(2, seconds=90)
        expect(visitor.page.locator("#status")).to_be_hidden()
        expect(visitor.box).to_have_value("")
        assert [asked.turns[-1].text for asked, _ in engine.asked] == ["First", "Second"]
        assert visitor.page.evaluate("window.samePage")


def test_words_that_a_reload_caught_unsent_are_back_in_the_box(visitor):
    visitor.ask("First")
    visitor.page.route("**/queue/join*", lambda route: route.abort())
    visitor.send("Second")
    expect(visitor.box).to_have_value("")
    visitor.page.reload()
    expect(visitor.box).to_have_value("Second")


def test_a_hidden_tab_hears_its_answer_and_then_frees_its_connection(visitor, engine):
    go_on, streams_ended = in_two_halves(engine, second_s=2), []
    visitor.send("Go on")
    visitor.wait_for_sound()
    visitor.tab.on("requestfailed", lambda r: "queue/data" in r.url and streams_ended.append(r))
    visitor.page.evaluate(HIDE, True)
    go_on.set()
    visitor.wait_for_speech(3)
    assert not streams_ended
    eventually(lambda: visitor.page.wait_for_timeout(100) or streams_ended)
    visitor.page.evaluate(HIDE, False)
    visitor.ask("Again")
