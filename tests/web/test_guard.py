import json
import shutil

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from omni_demo.conversation import Heard, Notice, Text
from tests.web.browser import PHOTO, visiting
from tests.web.line import connected, live_socket
from tests.web.scripted import endless
from tests.web.servers import eventually, in_thread


@pytest.mark.parametrize("origin", ["https://other.example", "http://127.0.0.1:1", "null"])
def test_another_origin_can_open_no_socket_and_upload_nothing(server, origin):
    with pytest.raises(InvalidStatus, match="403"), live_socket(server, origin=origin):
        pass
    assert httpx.post(f"{server.url}attachments", headers={"Origin": origin}).status_code == 403


def test_nobody_can_hear_read_or_cancel_the_answer_of_another(server, engine):
    engine.script = endless
    with connected(server) as owner, connected(server, "a guessed key") as other:
        assert other.key not in ("a guessed key", owner.key)
        owner.upload(PHOTO.read_bytes())
        owner.send("ask", text="Private")
        eventually(lambda: engine.running)
        (exchange,) = owner.exchanges
        other.send("stop", unheard=[exchange.number])
        other.send("undo", index=0)
        other.send("clear")
        other.send("edit", number=exchange.number, text="Mine")
        assert "no longer" in other.wait_for("error")["text"]
        assert "no longer" in other.get(f"preset.zip?number={exchange.number}").text
        assert b"Private" not in other.get("conversation.zip").content
        assert other.speech == []
        assert (engine.running, exchange.running, exchange.interrupted) == (1, True, False)
        assert owner.key not in exchange.folder.url


def test_an_address_that_is_handed_on_gives_no_file(server):
    with connected(server) as owner, connected(server) as other:
        owner.upload(PHOTO.read_bytes())
        owner.ask("Private")
        (exchange,) = owner.exchanges
        assert httpx.get(f"{server.url}conversation.zip").status_code == 404
        paths = [f"{exchange.folder.url}/answer.wav"]
        paths += [f"{exchange.question.attachments[0].folder.url}/thumbnail.jpg"]
        for path in paths:
            mine = owner.get(path)
            assert (mine.status_code, mine.headers["cache-control"]) == (200, "no-store")
            assert httpx.get(server.url + path).status_code == 404
            assert other.get(path).status_code == 404
            sideways = path.replace("files", f"{other.visit.folder.url}/%2e%2e")
            assert other.get(sideways).status_code == 404


def test_no_route_serves_or_attaches_a_file_by_its_path(server, engine):
    private = shutil.copy(PHOTO, server.site.files.path.parent / "private.jpg")
    paths = [f"gradio_api/file={private}", f"file={private}", "files/%2e%2e/private.jpg"]
    paths += [f"files/{private}", f"cover?preset={private}&file=0"]
    with connected(server) as line:
        mine = line.visit.folder.url
        for path in [*paths, f"{mine}/{private}", f"{mine}/%2e%2e/%2e%2e/private.jpg"]:
            assert line.get(path).content != PHOTO.read_bytes()
        assert "empty" in line.upload(b"", name=str(private)).json()["detail"]
        line.do("ask", text="Hello", files=[str(private)])
    assert engine.asked[-1][0].turns[-1].media == ()


@pytest.mark.slow
def test_text_from_anywhere_stays_text(browser, tmp_path):
    markup = (
        "</script><img src=bait onerror=window.ran=1><style>*{background:url(bait)}</style>"
        "\"'${window.ran=1}{{value}}"
    )
    preset = {"name": markup, "title": markup, "prompt": markup, "files": [str(PHOTO)]}
    gallery = {"format": 1, "title": markup, "presets": [preset]}
    (tmp_path / "a.yaml").write_text(json.dumps(gallery))
    reply = f"{markup}\n\n![a](bait) [b](javascript:window.ran=1) $\\text{{<img src=bait>}}$"
    with in_thread(galleries=[tmp_path]) as server, visiting(browser, server.url) as visitor:
        server.engine.script = lambda: [Heard(markup, markup), Notice(markup), Text(reply)]
        page = visitor.page
        expect(page.get_by_role("tab")).to_have_text(markup)
        expect(page.locator(".card strong")).to_have_text(markup)
        page.locator(".card").click()
        visitor.wait_for_answers(1)
        for content in (b"unreadable", PHOTO.read_bytes()):
            file = {"name": markup, "mimeType": "text/html", "buffer": content}
            page.set_input_files("#pick-files", file)
            expect(page.locator("#errors .error, #draft .name")).to_contain_text([markup])
        visitor.ask(markup)
        expect(page.locator(".words").last).to_have_text(markup)
        expect(visitor.answer).to_contain_text("<img src=bait onerror")
        expect(page.locator("#app a[href^=javascript], #app img[src=bait]")).to_have_count(0)
        assert page.evaluate("window.ran") is None
        assert [url for url in visitor.requests if url.endswith("/bait")] == []


@pytest.mark.slow
def test_the_policy_stops_injected_html_even_if_escaping_were_to_fail(visitor, server):
    elsewhere = server.url.replace("127.0.0.1", "localhost")  # this server, as another origin
    visitor.page.evaluate(
        """(url) => {
          window.refused = [];
          addEventListener("securitypolicyviolation", (e) => refused.push(e.effectiveDirective));
          document.querySelector("#errors").innerHTML = `<img src="${url}" onerror="ran = 1">`;
        }""",
        f"{elsewhere}page/icon.svg",
    )
    visitor.page.wait_for_function("refused.length === 2")
    assert sorted(visitor.page.evaluate("refused")) == ["img-src", "script-src-attr"]


def test_an_upload_is_never_served_as_a_page(server):
    with connected(server) as line:
        line.upload(PHOTO.read_bytes(), name="page.html")
        response = line.get(f"{line.visit.draft[0].folder.url}/original")
    assert response.status_code == 200
    assert "html" not in response.headers["content-type"]
    assert response.headers["x-content-type-options"] == "nosniff"
