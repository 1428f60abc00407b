import pytest

from omni_demo.measure.random_omni.token2wav import random_token2wav, random_voice
from tests.engines.omni.code2wav.speech import build


@pytest.fixture(scope="package")
def token2wav():
    return random_token2wav()


@pytest.fixture(scope="package")
def code2wav(token2wav):
    return build(token2wav)


@pytest.fixture(scope="package")
def quick(token2wav):
    """For tests of bookkeeping, to which the solver makes no difference."""
    return build(token2wav, solver="euler", steps=2, max_batch=3)


@pytest.fixture(scope="package")
def speaker():
    return random_voice(0)
