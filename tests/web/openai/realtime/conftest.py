import pytest

from tests.web.openai.realtime.talking import talking


@pytest.fixture
def talk(server):
    with talking(server) as talk:
        yield talk
