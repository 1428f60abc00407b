import pytest

from omni_demo.profiles import load_profile
from tests.engines.omni.answers import shared_engine, unload
from tests.engines.omni.conftest import one_thread  # noqa: F401 (a fixture)
from tests.tiny.granite import write_granite


@pytest.fixture(scope="package")
def profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_granite(folder)
    return load_profile(folder / "granite.yaml")


@pytest.fixture(scope="package", autouse=True)
def unloaded_at_the_end():
    yield
    unload()


@pytest.fixture
def engine(profile):
    return shared_engine(profile)
