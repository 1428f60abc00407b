"""Fixtures import what they need themselves: code2wav's tests, below, run with torch alone."""

import pytest


@pytest.fixture(scope="session")
def profile(tiny_folder):
    from omni_demo.profiles import load_profile

    return load_profile(tiny_folder / "omni.yaml")


@pytest.fixture(scope="session")
def reference(tiny_folder, profile):
    from omni_demo.measure.omni_reference import OmniReference

    return OmniReference(tiny_folder / "omni", profile)


@pytest.fixture(scope="package")
def load_shared():
    from tests.engines.omni.answers import shared_engine, unload

    yield shared_engine
    unload()


@pytest.fixture
def engine(load_shared, profile):
    return load_shared(profile)


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """At tiny size a second thread only waits, and on a busy machine it waits for long."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
