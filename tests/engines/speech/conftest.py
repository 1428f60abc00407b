import pytest

from omni_demo.engines.protocol import no_progress
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.profiles import load_profile


@pytest.fixture(scope="package")
def transcriber():
    return WhisperTranscriber(load_profile("cpu").listener, no_progress)
