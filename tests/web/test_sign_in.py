import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from tests.web.browser import PHOTO, Visitor, new_tab
from tests.web.line import connected, live_socket
from tests.web.servers import in_thread

USER, PASSWORD = "ada", "pass:wörd"
KEY = "sk-secret"
BEARER = {"Authorization": f"Bearer {KEY}"}
FOR_PROGRAMS = ["v1/models", "v1/chat/completions", "metrics"]


@pytest.fixture(scope="module")
def locked():
    with in_thread(auth=(USER, PASSWORD)) as server:
        yield server


@pytest.fixture(scope="module")
def keyed():
    with in_thread(api_key=KEY) as server:
        yield server


@pytest.fixture(params=["locked", "keyed"])
def closed(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("auth", [None, (USER, "wrong"), ("", "")])
def test_a_sign_in_or_a_key_covers_every_route_but_health(closed, auth):
    paths = ["", "config", "theme.css", "page/main.js", "files/x", "cover", "attachments"]
    paths += [
        "conversation",
        "gradio_api/info",
        "health/",
        "healthy",
        "login/x",
        "v1/models",
        "metrics",
    ]
    with httpx.Client(base_url=closed.url, auth=auth) as client:
        statuses = {client.request(how, p).status_code for p in paths for how in ("GET", "POST")}
        assert statuses == {401}
        assert client.get("health").status_code == 200


@pytest.mark.parametrize("headers", [{}, {"Cookie": "omni-ticket=wrong"}])
def test_a_sign_in_or_a_key_covers_the_socket(closed, headers):
    with pytest.raises(InvalidStatus, match="403"), live_socket(closed, additional_headers=headers):
        pass


def test_only_a_sign_in_gives_the_cookie_that_opens_the_socket(locked):
    assert not httpx.get(locked.url).cookies
    assert not httpx.get(f"{locked.url}health").cookies
    ticket = httpx.get(locked.url, auth=(USER, PASSWORD)).cookies["omni-ticket"]
    with connected(locked, headers={"Cookie": f"omni-ticket={ticket}"}) as line:
        assert line.key


@pytest.mark.slow
def test_the_form_signs_in_and_a_new_password_signs_out(locked):
    login = f"{locked.url}login"
    wrong = httpx.post(login, data={"username": USER, "password": "wrong"})
    assert (wrong.status_code, dict(wrong.cookies)) == (401, {})
    assert "is wrong" in wrong.text
    right = httpx.post(f"{login}?preset=a b", data={"username": USER, "password": PASSWORD})
    assert right.headers["refresh"] == "0; url=./?preset=a+b"
    for password, status in [(PASSWORD, 200), ("another", 401)]:
        with in_thread(auth=(USER, password)) as restarted:
            assert httpx.get(restarted.url, cookies=right.cookies).status_code == status


def test_the_form_works_where_a_proxy_uses_the_authorization_header(locked):
    with httpx.Client(base_url=locked.url, headers={"Authorization": "Bearer its-own"}) as client:
        client.post("login", data={"username": USER, "password": PASSWORD})
        assert client.get("page/main.js").status_code == 200


def test_the_address_that_a_wrong_password_leaves_leads_back_to_the_form(closed):
    response = httpx.get(f"{closed.url}login?preset=a", follow_redirects=True)
    assert (str(response.url), response.status_code) == (f"{closed.url}?preset=a", 401)
    assert "<form" in response.text


def test_a_page_that_is_signed_out_raises_no_prompt(locked):
    url = f"{locked.url}gradio_api/queue/join"
    assert "Basic" in httpx.post(url).headers["www-authenticate"]
    from_page = httpx.post(url, headers={"Referer": locked.url})
    assert (from_page.status_code, from_page.headers.get("www-authenticate")) == (401, None)


def test_a_frame_gets_the_form_and_no_prompt(locked):
    assert "Basic" in httpx.get(locked.url).headers["www-authenticate"]
    framed = httpx.get(locked.url, headers={"Sec-Fetch-Dest": "iframe"})
    assert "www-authenticate" not in framed.headers
    assert "its own tab" in framed.text


def refused(server, paths, **options):
    return [path for path in paths if httpx.get(server.url + path, **options).status_code == 401]


def test_the_api_is_open_with_neither_a_key_nor_a_sign_in(server):
    assert refused(server, FOR_PROGRAMS) == []


@pytest.mark.slow
def test_the_page_asks_for_the_key_once_and_then_works(browser, keyed):
    with new_tab(browser) as tab:
        tab.goto(keyed.url)
        tab.get_by_label("API key").fill("wrong")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("alert")).to_have_text("The key is wrong.")
        tab.get_by_label("API key").fill(f"{KEY} ")  # as pasted
        tab.keyboard.press("Enter")
        visitor = Visitor(tab)
        visitor.wait_for_connection()
        visitor.ask("What is this?", PHOTO)
        expect(tab.locator(".question img")).not_to_have_js_property("naturalWidth", 0)
        assert KEY not in str(tab.context.cookies())


@pytest.mark.slow
def test_an_open_page_asks_again_when_the_password_changes_and_keeps_its_draft(browser):
    def sign_in(password):
        tab.get_by_label("User name").fill(USER, timeout=120_000)
        tab.get_by_label("Password").fill(password)
        tab.keyboard.press("Enter")

    declined = {"username": "", "password": ""}  # the browser's own prompt, which leaves the form
    with (
        in_thread(auth=(USER, PASSWORD)) as server,
        new_tab(browser, http_credentials=declined) as tab,
    ):
        tab.goto(server.url)
        sign_in(PASSWORD)
        visitor = Visitor(tab)
        visitor.wait_for_connection()
        visitor.box.fill("Half a thought")
        server.demo.close()
        port = httpx.URL(server.url).port
        server.demo.launch(auth=(USER, "new"), server_port=port, prevent_thread_lock=True)
        sign_in(PASSWORD)
        expect(tab.get_by_role("alert")).to_contain_text("is wrong")
        tab.goto(tab.url)  # as Enter in the address bar, or a restored tab, asks for it
        sign_in("new")
        visitor.wait_for_connection()
        expect(visitor.box).to_have_value("Half a thought")
        visitor.ask("Hello")


def test_the_key_as_a_bearer_opens_the_page_too(keyed):
    assert refused(keyed, [*FOR_PROGRAMS, "", "page/main.js"], headers=BEARER) == []


def test_an_open_page_leaves_the_key_on_the_api():
    with in_thread(api_key=KEY, open_page=True) as server, connected(server):
        for wrong in ("", "Bearer", "Bearer wrong", KEY, f"Basic {KEY}", "Bearer é".encode()):
            assert refused(server, FOR_PROGRAMS, headers={"Authorization": wrong}) == FOR_PROGRAMS
        for right in (f"Bearer {KEY}", f"bearer  {KEY}"):
            assert refused(server, FOR_PROGRAMS, headers={"Authorization": right}) == []
        assert refused(server, ["", "config", "health"]) == []


def test_with_a_sign_in_alone_the_api_takes_basic_and_no_bearer(locked):
    assert refused(locked, FOR_PROGRAMS, auth=(USER, PASSWORD)) == []
    for key in (KEY, PASSWORD, "None"):
        headers = {"Authorization": f"Bearer {key}".encode()}
        assert refused(locked, FOR_PROGRAMS, headers=headers) == FOR_PROGRAMS


def test_with_both_either_opens_the_api_and_the_key_opens_no_page():
    with in_thread(auth=(USER, PASSWORD), api_key=KEY, open_page=True) as server:
        assert refused(server, FOR_PROGRAMS) == FOR_PROGRAMS
        assert refused(server, [*FOR_PROGRAMS, ""], auth=(USER, PASSWORD)) == []
        assert refused(server, [*FOR_PROGRAMS, "", "cover"], headers=BEARER) == ["", "cover"]


@pytest.mark.parametrize(
    ("headers", "status", "code"),
    [({}, 401, "invalid_api_key"), ({"Origin": "https://other.example"}, 403, None)],
)
def test_a_refusal_under_v1_is_an_openai_error_object(locked, headers, status, code):
    response = httpx.get(f"{locked.url}v1/models", headers=headers)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code)
    assert set(error) == {"message", "type", "param", "code"}
