"""Fixtures import what they need themselves: code2wav's tests, below, run with torch alone."""

from contextlib import closing

import pytest


@pytest.fixture(scope="session")
def profile(tiny_folder):
    from omni_demo.profiles import load_profile

    return load_profile(tiny_folder / "omni.yaml")


@pytest.fixture(scope="session")
def reference(profile):
    from tests.engines.omni.answers import reference_for

    return reference_for(profile)


@pytest.fixture(scope="package")
def load_shared():
    from tests.engines.omni.answers import shared_engine, unload

    yield shared_engine
    unload()


@pytest.fixture
def engine(load_shared, profile):
    pytest.importorskip("vllm")
    return load_shared(profile)


@pytest.fixture(scope="module")
def torch_engine(profile):
    """It shares no state with vLLM, so both can be open."""
    from omni_demo.engines.loading import load_engine

    with closing(load_engine(profile.model_copy(update={"host": "torch"}))) as engine:
        yield engine


@pytest.fixture(params=["vllm", pytest.param("torch", marks=pytest.mark.slow)])
def hosted(request):
    return request.getfixturevalue({"vllm": "engine", "torch": "torch_engine"}[request.param])


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """At tiny size a second thread only waits, and on a busy machine it waits for long."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
