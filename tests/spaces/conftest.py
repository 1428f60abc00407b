import socket
from functools import cache, partial
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from omni_demo.spaces import contents, location
from tests.spaces.mock_hub import TOKEN, running_hub
from tests.test_cli import run as run_command

SECRETS = {"OMNI_AUTH": "ada:hunter2", "OMNI_API_KEY": "0123abcd"}
without_location = cache(location.without_location)


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


def only_to(hub, look_up, host, port, *rest):
    assert (host, port) == hub.server_address
    return look_up(host, port, *rest)


@pytest.fixture
def little_to_upload(monkeypatch):
    """For tests that are not about the package or the built-in galleries, which take time."""
    monkeypatch.setattr(contents, "PACKAGE_FILES", ["__init__.py"])
    monkeypatch.setattr(contents, "SHIPPED_GALLERIES", [])


@pytest.fixture
def deploy(hub, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contents, "without_location", without_location)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(socket, "getaddrinfo", partial(only_to, hub, socket.getaddrinfo))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)

    def run(*arguments, token=TOKEN, secrets=SECRETS):
        monkeypatch.setenv("HF_TOKEN", token)
        for name in SECRETS:
            monkeypatch.setenv(name, secrets.get(name, ""))
        status, out, err = run_command(capsys, "deploy", *arguments)
        assert not [secret for secret in SECRETS.values() if secret in out + err]
        return SimpleNamespace(returncode=status, stdout=out, stderr=err)

    return run
