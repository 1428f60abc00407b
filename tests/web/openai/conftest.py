import pytest

from tests.web.openai.calling import client_of


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client
