"""The whole product, and the rules of access, under each way of starting."""

import re
import shutil
import socket
from contextlib import contextmanager

import httpx
import pytest
import soundfile
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.headers import build_authorization_basic
from websockets.sync.client import connect

from tests.web.browser import PHOTO, VIDEO, VOICE, visiting
from tests.web.line import connected
from tests.web.openai.calling import png
from tests.web.openai.realtime.talking import picture, talking, words_of
from tests.web.servers import eventually, stop
from tests.web.ways import WAYS, started

pytestmark = pytest.mark.slow

# Any other route of Gradio's, such as one that a new release adds, must be closed.
OPEN = re.compile(
    r"/(config|login|theme.css|favicon.ico|manifest.json|(assets|static|svelte)/.*)?"
    r"|/gradio_api/(info/?|openapi.json|app_id|upload|cancel|reset|queue/(join|data)"
    r"|(call|heartbeat|custom_component)/.*)"
)


@pytest.fixture(scope="module", params=WAYS)
def running(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp(request.param)) as server:
        eventually(lambda: httpx.get(f"{server.url}health", timeout=60).status_code == 200)
        yield server
        # An open page or call keeps no way of starting from stopping, and no file is left.
        with person(server) as client:
            cookies = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
        headers = {"Cookie": cookies}
        with connected(server, headers=headers), talking(server, additional_headers=headers):
            stop(server.process)
        assert "engine closed" in server.output()
        assert "Traceback" not in server.output()
        assert not list(server.temporary.glob("omni-*"))


@contextmanager
def person(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        user, password = server.auth
        client.post("login", data={"username": user, "password": password}).raise_for_status()
        client.get("config").raise_for_status()
        yield client


def try_every_route(server, client, fill="x", kinds=("gradio", "ours"), **headers):
    """The response to each, with `fill` for the parameters of its path; a socket's if refused."""
    responses = {}
    for method, route in {tuple(pair) for kind in kinds for pair in server.routes[kind]}:
        url = server.url + re.sub(r"\{[^}]*\}", fill, route)[1:]
        if method == "SOCKET":
            cookies = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
            try:
                with connect(f"ws{url[4:]}", additional_headers={"Cookie": cookies, **headers}):
                    responses[method, route] = httpx.Response(101)
            except InvalidStatus as refusal:
                responses[method, route] = refusal.response
        else:
            with client.stream(method, url, headers=headers) as responses[method, route]:
                if "event-stream" not in responses[method, route].headers.get("content-type", ""):
                    responses[method, route].read()
    return responses


def routes_not_answering(responses, *statuses):
    return {route for (_, route), got in responses.items() if got.status_code not in statuses}


def test_every_route_but_health_is_behind_the_one_sign_in(running):
    assert len(running.routes["gradio"]) > 70
    assert "SOCKET" in dict(running.routes["ours"])
    with httpx.Client(timeout=60, auth=(running.auth[0], "wrong")) as stranger:
        responses = try_every_route(running, stranger)
    assert routes_not_answering(responses, 401, 403) == {"/health", "/login"}
    assert not stranger.cookies


def test_every_route_but_health_refuses_another_origin_though_signed_in(running):
    origin = {"Origin": "http://localhost:1"}  # which Gradio by itself would let in
    with person(running) as client:
        responses = try_every_route(running, client, **origin)
        asking = {"Access-Control-Request-Method": "POST", **origin}
        responses["OPTIONS", "join"] = client.options("gradio_api/queue/join", headers=asking)
    assert routes_not_answering(responses, 403) == {"/health"}
    assert not [got for got in responses.values() if "access-control-allow-origin" in got.headers]


def test_gradios_other_routes_are_closed_and_none_crashes(running):
    with person(running) as client:
        responses = try_every_route(running, client, kinds=["gradio"])
    answering = routes_not_answering(responses, 404, 405)
    expected = {"/gradio_api/dev/reload"} if running.way == "reload" else set()
    assert {route for route in answering if not OPEN.fullmatch(route)} == expected
    assert {"/", "/gradio_api/queue/join"} <= answering
    assert max(got.status_code for got in responses.values()) < 500


def test_no_address_is_fetched_or_passed_on_for_a_visitor(running):
    with socket.create_server(("127.0.0.1", 0)) as bait, person(running) as client:
        address = f"http://127.0.0.1:{bait.getsockname()[1]}/bait.jpg"
        for got in try_every_route(running, client, fill=address).values():
            assert "bait" not in got.headers.get("location", "")
        program = Client(running.url, auth=running.auth, verbose=False)
        with pytest.raises(AppError, match="fetches no URL"):
            program.predict("What is this?", [handle_file(address)], api_name="/ask")
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_no_route_gives_one_person_the_file_of_another_or_of_the_server(running):
    secret = PHOTO.read_bytes()
    (private := running.temporary / "private.jpg").write_bytes(secret)
    with person(running) as owner, person(running) as other:
        (upload,) = owner.post("gradio_api/upload", files={"files": ("a.jpg", secret)}).json()
        assert owner.get(f"gradio_api/file={upload}").content == secret
        for path in (upload, str(private)):
            for got in try_every_route(running, other, fill=path).values():
                assert got.headers.get("content-length") != str(len(secret))
            file = {"path": path, "meta": {"_type": "gradio.FileData"}}
            call = other.post("gradio_api/call/v2/ask", json={"question": "", "files": [file]})
            result = f"gradio_api/call/ask/{call.json()['event_id']}"
            assert "not uploaded by you" in other.get(result).text


def test_the_apis_are_all_there(running, tmp_path):
    question = {"model": "omni-demo", "messages": [{"role": "user", "content": "Hello"}]}
    with httpx.Client(base_url=running.url, auth=running.auth, timeout=60) as client:
        assert "A short answer." in client.post("v1/chat/completions", json=question).text
        assert "omni_answers_total" in client.get("metrics").text
    with talking(
        running, additional_headers={"Authorization": build_authorization_basic(*running.auth)}
    ) as talk:
        assert words_of(talk.ask("Hello?", picture(png()))) == "A short answer."
    program = Client(running.url, auth=running.auth, verbose=False, download_files=tmp_path)
    text, wav, _ = program.predict("What is this?", [handle_file(PHOTO)], api_name="/ask")
    assert (text, soundfile.info(wav).duration) == ("A short answer.", 0.2)


def signed_in_visitor(browser, server):
    credentials = dict(zip(("username", "password"), server.auth, strict=True))
    return visiting(browser, server.url, http_credentials=credentials)


def test_a_photo_a_video_and_a_voice_note_get_a_spoken_answer_in_chromium(browser, running):
    heard = []

    def listen(socket):
        socket.on("framereceived", lambda frame: heard.append(frame))

    with signed_in_visitor(browser, running) as visitor:
        visitor.ask("What are these?", PHOTO, VIDEO, VOICE, seconds=120)
        expect(visitor.answer).to_have_text("A short answer.")
        visitor.wait_for_speech(0.2)
        assert max(sound["peak"] for sound in visitor.sounds()) > 0.1
        visitor.tab.on("websocket", listen)
        visitor.press("Live talk")
        eventually(lambda: visitor.tab.wait_for_timeout(50) or heard, 60)
        visitor.page.get_by_text("Use via API").click()
        docs = visitor.page.locator(".api-docs")
        expect(docs).to_contain_text(f'Client("{running.url.rstrip("/")}')
        expect(docs).to_contain_text("1 API endpoint")
        expect(docs).to_contain_text('api_name="/ask"')
        origin = re.match(r"http://[^/]+", running.url)[0]
        assert not [url for url in visitor.requests if url[:4] == "http" and origin not in url]


@pytest.mark.parametrize("running", ["mount"], indirect=True)
def test_a_mount_leaves_the_owners_routes_alone(running):
    response = httpx.get(running.owners_url, headers={"Origin": "https://other.example"})
    assert (response.status_code, response.json()) == (200, {"hello": "world"})
    assert not {"content-security-policy", "set-cookie"} & set(response.headers)
    assert httpx.get(f"{running.owners_url}/v1/models").status_code == 404


def edit(file, old, new, noticed):
    """In one step, as the watcher may look at any moment."""
    (draft := file.with_suffix(".draft")).write_text(file.read_text().replace(old, new, 1))
    if not noticed:
        shutil.copystat(file, draft)
    draft.replace(file)


@pytest.mark.parametrize("running", ["reload"], indirect=True)
def test_a_reload_shows_the_edits_on_the_same_engine_behind_the_same_sign_in(browser, running):
    app, demo = running.project / "app.py", running.project / "omni_demo/web/demo.py"
    control = 'import gradio\nwith demo:\n    gradio.Button("Added")\n\nif __name__ =='
    with signed_in_visitor(browser, running) as visitor:
        edit(demo, "title=", 'title="Edited " + ', noticed=False)  # so that there is one reload
        edit(app, "\nif __name__ ==", control, noticed=True)
        expect(visitor.page.get_by_text("Added")).to_be_visible(timeout=120_000)
        assert visitor.tab.title().startswith("Edited")
    with signed_in_visitor(browser, running) as visitor:
        visitor.ask("What is this?", PHOTO, seconds=120)
        expect(visitor.answer).to_have_text("A short answer.")
    assert running.output().count("Loaded, with") == 1
    assert httpx.get(running.url).status_code == 401
