"""Chats are kept in the visitor's browser, whatever becomes of the tab or the server."""

import io
import re
import zipfile
from itertools import chain

import pytest
from playwright.sync_api import expect

from omni_demo.conversation import Text
from tests.shared import SHARED, needs_shared
from tests.web.browser import PHOTO, VOICE, new_tab, opened
from tests.web.line import connected, give_up_on
from tests.web.scripted import brief, tone, waiting_for
from tests.web.servers import eventually
from tests.web.test_saved import archive_of, index_of

pytestmark = pytest.mark.slow
STORE = "(await import(new URL('page/chat-store.js', document.baseURI)))"


def wait_until_kept(visitor, *answers):
    """Until the store holds chats with these last answers, and all of their files."""
    last_answers = f"""async () => {{
      const chats = await {STORE}.all();
      if ((await {STORE}.missingFrom(chats)).length) return;
      return chats.map((chat) => chat.exchanges.at(-1).answer).sort();
    }}"""
    eventually(lambda: visitor.page.evaluate(last_answers) == sorted(answers))


def listed(visitor):
    visitor.press("Past chats")
    return visitor.page.locator("#past-chats li")


def open_chat(visitor, words):
    listed(visitor).filter(has_text=words).locator("button").first.click()


def forget_all(server):
    """As a restart does, or an hour's sleep."""
    visits = list(server.site.visits.values())
    server.site.visits.clear()
    give_up_on(server, *visits)


def saved_files(visitor):
    with zipfile.ZipFile(visitor.download("Save the conversation")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def answer_with(engine, words):
    engine.script = lambda: [Text(words), tone(0.1 + len(words) / 100)]


def test_a_chat_that_the_server_has_lost_comes_back_whole_and_goes_on(visitor, server, engine):
    for question, files in (("First", [PHOTO, VOICE]), ("Second", [])):
        answer_with(engine, f"{question} answer")
        visitor.ask(question, *files)
    wait_until_kept(visitor, "Second answer")
    before = saved_files(visitor)
    forget_all(server)
    eventually(lambda: any(visit.chat.exchanges for visit in list(server.site.visits.values())))
    answer_with(engine, "Last")
    visitor.wait_for_answers(2)
    assert saved_files(visitor) == before
    visitor.ask("Third")
    assert [media.name for media in engine.asked[-1][0].turns[0].media] == [PHOTO.name, VOICE.name]
    wait_until_kept(visitor, "Last")
    expect(visitor.errors).to_be_empty()


def test_each_file_comes_down_once_and_an_upload_never(visitor, engine):
    for words in ("One", "Second", "The third"):
        answer_with(engine, words)
        visitor.ask(words, *[PHOTO] * (words == "One"))
        wait_until_kept(visitor, words)
    files = [url.rpartition("/")[2] for url in visitor.requests if "/files/" in url]
    assert sorted(files) == ["answer.wav"] * 3 + ["thumbnail.jpg"]


def test_an_edit_and_a_new_chat_leave_what_they_replace_in_the_list(visitor, server, engine):
    title = "<img src=x> & <b>one</b>"
    for question in (title, "Two", "Three"):
        answer_with(engine, f"After {len(question)}")
        visitor.ask(question)
    answer_with(engine, "Retried")
    visitor.press("Retry")
    expect(visitor.answer).to_have_text("Retried")
    engine.script = lambda: [Text("Cut short"), tone(0.5), 600.0]
    visitor.page.get_by_role("button", name="Edit the question").first.click()
    visitor.page.get_by_label("Your edited question").first.fill("Edited")
    visitor.page.keyboard.press("Enter")
    expect(visitor.answer).to_have_text("Cut short")
    visitor.press("New chat")
    wait_until_kept(visitor, "Retried", "Cut short")
    expect(listed(visitor).locator("strong")).to_have_text(["Edited", title])
    expect(visitor.page.locator("#past-chats time").last).to_have_text(re.compile(r"20\d\d.*3 q"))
    visitor.page.keyboard.press("Escape")

    open_chat(visitor, "Edited")
    expect(visitor.page.get_by_label("The spoken answer")).to_have_count(1)
    open_chat(visitor, "Three")
    expect(visitor.page.locator(".words")).to_have_text([title, "Two", "Three"])
    wait_until_kept(visitor, "Retried", "Cut short")

    for name in (title, "Edited"):  # the one that is open, and then another
        listed(visitor)
        visitor.press(f"Delete {name}")
        visitor.press("Delete for good")
        expect(visitor.button(f"Delete {name}")).to_have_count(0)
        visitor.press("Close the past chats")
        expect(visitor.exchanges).to_have_count(0)
    wait_until_kept(visitor)
    assert visitor.page.evaluate(FILES_STORED) == 0
    eventually(lambda: not any(any(v.folder.path.iterdir()) for v in open_visits(server)))


FILES_STORED = """() => new Promise((resolve) => {
  indexedDB.open("omni-demo /").onsuccess = ({ target: { result } }) => {
    const count = result.transaction("files").objectStore("files").count();
    count.onsuccess = () => resolve(count.result);
  };
})"""


def open_visits(server):
    return [visit for visit in list(server.site.visits.values()) if visit.connection]


def test_a_tab_closed_in_mid_answer_and_two_tabs_on_one_chat_lose_nothing(visitor, server, engine):
    closed = []
    engine.script = lambda: chain([Text("Begun")], waiting_for(closed), brief())
    with visitor.tab.context.new_page() as tab, opened(tab, server.url) as other:
        other.send("Hello")
        wait_until_kept(other, "Begun")
    closed.append(True)
    listed(visitor)
    wait_until_kept(visitor, "BegunA short answer.")
    visitor.press("Close the past chats")

    with visitor.tab.context.new_page() as tab, opened(tab, server.url) as other:
        for each in (visitor, other):
            open_chat(each, "Hello")
            expect(each.page.get_by_label("The spoken answer")).to_be_visible()
            expect(each.page.locator(".interrupted")).to_have_count(0)
        for each, words in ((visitor, "Here"), (other, "There")):
            answer_with(engine, words)
            each.ask("And then?")
        wait_until_kept(other, "Here", "There")


@needs_shared
def test_a_file_of_the_first_release_is_kept_whole(visitor):
    released = SHARED / "released" / "conversation.zip"
    exchanges = index_of(released.read_bytes())["exchanges"]
    visitor.choose("Open a saved conversation", released)
    wait_until_kept(visitor, exchanges[-1]["answer"])
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    open_chat(visitor, "question")
    visitor.wait_for_answers(len(exchanges))
    with zipfile.ZipFile(released) as original:
        assert saved_files(visitor) == {name: original.read(name) for name in original.namelist()}


FULL = """const { put } = IDBObjectStore.prototype;
IDBObjectStore.prototype.put = function (value, key) {
  if (!(value instanceof Blob)) return put.call(this, value, key);
  const error = new DOMException("", "QuotaExceededError");
  Object.defineProperty(this.transaction, "error", { value: error });
  queueMicrotask(() => this.transaction.abort());
};"""
DENIED = "IDBFactory.prototype.open = () => { throw new DOMException('', 'SecurityError'); };"


def test_a_full_storage_is_told_and_keeps_the_words(visitor):
    visitor.page.evaluate(f"() => {{ {FULL} }}")
    visitor.ask("Hello", PHOTO)
    expect(visitor.errors).to_contain_text("its storage is full")
    visitor.press("New chat")
    expect(visitor.exchanges).to_have_count(0)
    open_chat(visitor, "Hello")
    expect(visitor.page.locator("#messages")).to_contain_text("sign.jpg could not be kept")


def test_a_denied_storage_is_told_and_so_is_the_chat_that_it_costs(browser, server):
    with new_tab(browser) as tab:
        tab.add_init_script(DENIED)
        with opened(tab, server.url) as visitor:
            visitor.ask("Hello")
            expect(visitor.errors).to_contain_text("denies this page storage")
            forget_all(server)
            expect(visitor.errors).to_contain_text("no longer has the earlier chat")


def test_a_presets_settings_are_saved_with_its_questions(server, engine):
    exchange = {"question": "Hi", "answer": "Arr.", "settings": {"persona": "A pirate"}}
    with connected(server) as line:
        line.upload(archive_of({"format": 1, "exchanges": [exchange]}), route="conversation")
        eventually(lambda: line.state["chat"]["exchanges"])
        number = line.state["chat"]["latest"]
        with zipfile.ZipFile(io.BytesIO(line.get(f"preset.zip?number={number}").content)) as saved:
            assert b"persona: A pirate" in saved.read(saved.namelist()[0])
        line.ask("Go on")
        kept = line.get("versions?since=0&known=0").json()["versions"][-1]["exchanges"]
    assert engine.asked[-1][1].persona == "A pirate"
    assert [past["settings"]["persona"] for past in kept] == ["A pirate"] * 2
