import pytest

from tests.engines.remote.servers import other_server
from tests.web.servers import eventually, in_thread


@pytest.fixture(scope="package")
def shared_server():
    with in_thread() as server:
        eventually(lambda: server.site.engines.status.state == "ready")
        yield server


@pytest.fixture
def ours(shared_server):
    shared_server.engine.reset()
    return shared_server


@pytest.fixture
def other():
    with other_server() as server:
        yield server
