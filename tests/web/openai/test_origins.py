"""Clients that run in another site's page."""

import httpx
import pytest

from tests.web.browser import new_tab
from tests.web.servers import eventually, in_thread

AUTH, KEY = ("ada", "secret"), "sesame"
ORIGIN = {"Origin": "https://other.example"}
PREFLIGHT = {**ORIGIN, "Access-Control-Request-Method": "POST"}
CALL = """async ([url, key]) => {
  const response = await fetch(url, {
    method: "POST",
    headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json", "X-Sdk": "1" },
    body: JSON.stringify({ messages: [{ role: "user", content: "Hi" }], stream: true }),
  });
  return [response.status, await response.text()];
}"""


@pytest.fixture(scope="module")
def locked():
    with in_thread(auth=AUTH, api_key=KEY) as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


@pytest.mark.slow
def test_another_sites_page_gets_in_with_the_key_and_can_read_a_refusal(browser, locked, server):
    url = f"{locked.url}v1/chat/completions"
    with new_tab(browser, bypass_csp=True) as tab:
        tab.goto(f"{server.url}health")  # another port is another origin
        status, text = tab.evaluate(CALL, [url, KEY])
        assert (status, "[DONE]" in text) == (200, True)
        status, text = tab.evaluate(CALL, [url, "wrong"])
        assert (status, "invalid_api_key" in text) == (401, True)


def test_a_sign_in_admits_no_other_site(locked):
    cookie = {"Cookie": httpx.get(locked.url, auth=AUTH).headers["set-cookie"].partition(";")[0]}
    url = f"{locked.url}v1/models"
    assert httpx.get(url, headers=cookie).status_code == 200
    for options, status in [
        ({"headers": ORIGIN, "auth": AUTH}, 403),
        ({"headers": ORIGIN | cookie}, 403),
        ({"headers": ORIGIN | cookie | {"Authorization": "Bearer wrong"}}, 401),
    ]:
        response = httpx.get(url, **options)
        assert response.status_code == status
        assert "access-control-allow-credentials" not in response.headers


@pytest.mark.parametrize("path", ["metrics", "config", "gradio_api/info", "attachments"])
def test_the_key_opens_nothing_else_to_another_site(locked, path):
    headers = {**ORIGIN, "Authorization": f"Bearer {KEY}"}
    assert httpx.get(locked.url + path, headers=headers).status_code == 403
    assert httpx.options(locked.url + path, headers=PREFLIGHT).status_code == 403


def test_with_no_key_set_other_sites_are_refused(server):
    url = f"{server.url}v1/models"
    for response in (
        httpx.options(url, headers=PREFLIGHT),
        httpx.get(url, headers={**ORIGIN, "Authorization": "Bearer any"}),
    ):
        assert response.status_code == 403
        assert "--api-key" in response.json()["error"]["message"]
        assert "access-control-allow-origin" not in response.headers
