"""The names that the server answers to, where nothing else keeps a stranger out."""

import socket
from urllib.parse import urlsplit

import httpx
import pytest
from typer.testing import CliRunner
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from omni_demo.cli import app
from tests.web.line import connected
from tests.web.servers import in_thread

OTHER = {"Host": "other.example:7860"}


def status(server, path, headers, **options):
    return httpx.get(server.url + path, headers=headers, timeout=60, **options).status_code


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost.:7860", "192.0.2.7:7860", "[::1]:7860", "[2001:db8::1]"]
)
def test_localhost_and_ip_addresses_are_taken(server, host):
    assert status(server, "metrics", {"Host": host}) == 200


@pytest.mark.parametrize(
    "headers",
    [
        OTHER,
        {"Host": "127.0.0.1.other.example"},
        {"Host": "localhost.other.example"},
        {**OTHER, "X-Forwarded-Host": "localhost"},
        {"X-Forwarded-Host": "localhost, other.example"},
    ],
)
def test_another_name_is_refused_with_the_flag_everywhere_but_health(server, headers):
    with httpx.Client(base_url=server.url, headers=headers) as client:
        for path in ("", "login", "config", "attachments", "metrics", "v1/models"):
            response = client.get(path)
            assert (response.status_code, "--allow-host" in response.text) == (403, True)
        assert "status" in client.get("health").json()


def test_another_name_opens_no_socket(server, caplog):
    with (
        socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as line,
        pytest.raises(InvalidStatus, match="403") as refusal,
        connect("ws://other.example/live", sock=line, origin="http://other.example"),
    ):
        pass
    assert b"--allow-host other.example" in refusal.value.response.body
    assert not caplog.text


def test_whoever_has_the_secret_may_use_any_name():
    with in_thread(auth=("ada", "secret"), api_key="sesame") as server:
        assert status(server, "", OTHER) == 401
        assert status(server, "", OTHER, auth=("ada", "secret")) == 200
        assert status(server, "metrics", OTHER | {"Authorization": "Bearer sesame"}) == 200


def test_an_open_page_takes_the_spaces_names_and_the_allowed_ones_as_people_type_them():
    env = {
        "SPACE_HOST": "ada-omni.hf.space,omni.example",
        "OMNI_ALLOW_HOST": "https://Demo.Example:8443/omni/, *.tunnel.example",
        "OMNI_API_KEY": "sesame",
        "OMNI_OPEN_PAGE": "1",
    }
    chosen = []
    result = CliRunner().invoke(app, ["serve", "--model=cpu"], env=env, obj=chosen.append)
    assert result.exit_code == 0
    with in_thread(**vars(chosen[0].access)) as server:
        for name in ("ada-omni.hf.space", "omni.example", "demo.example:1", "a.tunnel.example"):
            assert status(server, "", {"Host": name}) == 200
        proxied = {"X-Forwarded-Host": "demo.example"}
        with connected(server, headers={"Origin": "https://demo.example", **proxied}) as line:
            assert line.key
        assert status(server, "", OTHER) == 403
        assert status(server, "metrics", {}) == 401
        assert status(server, "metrics", OTHER | {"Authorization": "Bearer sesame"}) == 200
