"""The Blocks as someone who knows Gradio uses it: added controls, `launch` and `close`."""

import json
import re

import gradio as gr
import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import omni_demo
from omni_demo.cli import serve
from omni_demo.errors import InputError
from tests.web.browser import PHOTO
from tests.web.scripted import ScriptedEngine, endless
from tests.web.servers import ask_message, eventually, in_thread

KEY = {"Authorization": "Bearer sesame"}


def add_controls(demo):
    def refuse(text):
        raise InputError(f"Not {text}.")

    count, text = gr.State(0), gr.Textbox()
    gr.Button().click(lambda file: file, gr.File(), gr.File(), api_name="echo")
    gr.Button().click(lambda n: (n + 1, n + 1), count, [count, gr.Number()], api_name="count")
    gr.Button().click(refuse, text, api_name="refuse")
    gr.Image(PHOTO, elem_id="everybodys")


@pytest.fixture(scope="module")
def shared_server():
    with in_thread(add=add_controls, api_key="sesame", open_page=True) as server:
        yield server


@pytest.fixture
def connect(server):
    return lambda **options: Client(server.url, verbose=False, download_files=False, **options)


def test_an_added_control_keeps_each_visitors_files_to_that_visitor(server, connect):
    owner, other = connect(), connect()
    path = owner.predict(handle_file(PHOTO), api_name="/echo")["path"]
    assert other.predict(handle_file(PHOTO), api_name="/echo")["path"] != path
    url = f"{server.url}gradio_api/file={path}"
    assert httpx.get(url, cookies=owner.cookies).content == PHOTO.read_bytes()
    for cookies in (other.cookies, None):
        assert httpx.get(url, cookies=cookies).status_code == 404
    with pytest.raises(AppError, match="not uploaded by you"):
        other.predict({"path": path}, api_name="/echo")


def test_a_file_of_the_layout_is_everybodys(server, connect):
    props = (each["props"] for each in connect().config["components"])
    (image,) = (each["value"] for each in props if each.get("elem_id") == "everybodys")
    assert image["url"].startswith(server.url)
    assert httpx.get(image["url"]).content == PHOTO.read_bytes()


def test_an_upload_is_never_served_as_a_page_nor_to_a_client_with_no_cookie(server, connect):
    for cookies, status in [(connect().cookies, 200), (None, 404)]:
        with httpx.Client(base_url=f"{server.url}gradio_api", cookies=cookies) as client:
            (path,) = client.post("upload", files={"files": ("../a.html", b"<script>")}).json()
            response = client.get(f"file={path}")
        assert path.startswith(str(server.site.files.path))
        assert response.status_code == status
        assert "html" not in response.headers["content-type"]


def test_uploads_count_towards_the_bound_on_the_disk(server, monkeypatch):
    before = server.site.files.size_bytes()
    monkeypatch.setattr(server.site.disk, "limit_bytes", before + 1_500_000)
    url, form = f"{server.url}gradio_api/upload", {"files": bytes(1_000_000)}
    assert httpx.post(url, files=form).is_success
    assert "files together are at the limit" in httpx.post(url, files=form).text
    assert server.site.files.size_bytes() == before + 1_000_000


def test_the_session_hash_of_another_gives_neither_its_state_nor_its_results(server, connect):
    owner, other = connect(headers=KEY), connect(headers=KEY)
    other.session_hash = owner.session_hash
    assert [each.predict(api_name="/count") for each in (owner, owner, other)] == [1, 2, 1]
    server.engine.script = endless
    job = owner.submit("Private", api_name="/ask")
    event_id = eventually(lambda: server.engine.running and job.communicator.event_id)
    with httpx.Client(base_url=f"{server.url}gradio_api", cookies=other.cookies) as client:
        call = {**ask_message(server, session=owner.session_hash), "event_id": event_id}
        assert client.post("cancel", json=call).status_code == 404
        assert client.get(f"call/ask/{event_id}").status_code == 404
    assert (server.engine.running, job.done()) == (1, False)
    job.cancel()


def test_a_handlers_refusal_is_shown_as_text(connect):
    with pytest.raises(AppError, match="Not &lt;b&gt;"):
        connect().predict("<b>", api_name="/refuse")


def test_on_an_open_page_every_road_to_ask_needs_the_key(server):
    call = ask_message(server, "Hello")
    roads = [
        ("queue/join", call),
        ("queue/join", call | {"fn_index": float(call["fn_index"])}),
        ("call/ask", {"data": call["data"]}),
        ("call/v2/ask", {"question": "Hello"}),
    ]
    with httpx.Client(base_url=f"{server.url}gradio_api", timeout=60) as client:
        assert [client.post(path, json=body).status_code for path, body in roads] == [401] * 4
        as_text = call | {"fn_index": str(call["fn_index"])}
        assert client.post("queue/join", json=as_text).status_code == 400
        assert server.engine.asked == []
        # As the curl example of "Use via API" has it.
        event_id = client.post("call/v2/ask", json=roads[-1][1], headers=KEY).json()["event_id"]
        events = client.get(f"call/ask/{event_id}").text
        text, wav, _ = json.loads(re.search("complete\ndata: (.*)", events)[1])
        assert (text, client.get(wav["url"]).content[:4]) == ("A short answer.", b"RIFF")


@pytest.fixture
def loads(monkeypatch):
    """The engines that `create_demo`'s apps have loaded."""
    engines = []

    def load(*_, **__):
        engines.append(ScriptedEngine())
        return engines[-1]

    monkeypatch.setattr(serve, "load", load)
    return engines


@pytest.mark.slow
def test_launch_takes_gradios_arguments_and_works_again_after_close(loads, monkeypatch, capsys):
    shared = []
    monkeypatch.setattr(
        "gradio.networking.setup_tunnel", lambda **to: shared.append(to) or "https://localhost"
    )
    demo = omni_demo.create_demo(["--model", "cpu"])
    assert loads == []
    with pytest.raises(InputError, match="auth takes one"):
        demo.launch(auth=lambda *_: True, server_port=0, prevent_thread_lock=True)
    for launches, options in enumerate([{"auth": ("ada", "x")}, {}], 1):
        _, url, _ = demo.queue().launch(
            server_port=0, prevent_thread_lock=True, share=True, **options
        )
        try:
            made_up = re.search(r"as (\S+), with the password (\S{16})", capsys.readouterr().err)
            assert bool(made_up) == ("auth" not in options)
            assert httpx.get(url).status_code == 401
            page = httpx.get(url, auth=options.get("auth") or made_up.groups())
            assert 'src="./assets/' in page.text  # and not from Gradio's CDN
            eventually(lambda url=url: httpx.get(f"{url}health").is_success)
            assert len(loads) == launches
        finally:
            demo.close()
    assert len(shared) == 2


@pytest.mark.slow
def test_gradios_own_mount_which_would_leave_out_the_guard_is_refused(loads):
    app = gr.mount_gradio_app(FastAPI(), omni_demo.create_demo(["--model", "cpu"]), "/omni")
    with pytest.raises(InputError, match=r"omni_demo\.mount"), TestClient(app):
        pass
