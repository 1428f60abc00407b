import pytest


@pytest.fixture(scope="session")
def pipeline(cpu_engine):
    """The session's models, for tests that call them directly while the engine is idle."""
    return cpu_engine.pipeline
