"""Fixtures import what they need themselves: code2wav's tests run with torch alone."""

from importlib.util import find_spec

import pytest

if not find_spec("vllm"):  # as on a Mac
    ON_VLLM = ("loading", "memory", "pressure", "quantized", "vllm_*", "walkthrough")
    collect_ignore_glob = [
        "engines/granite/test_*",
        *(f"*/qwen3/test_{name}.py" for name in ("engine", "real_size", "sources", "vllm_*")),
        *(f"*/omni/test_{name}.py" for name in ON_VLLM),
    ]

FIRST_PROCESS = ("engines/omni", "engines/granite", "engines/cluster", "hosts", "measure")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Two halves of about equal length, so that few engines are loaded in both processes."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            is_first = item.nodeid.removeprefix("tests/").startswith(FIRST_PROCESS)
            item.add_marker(pytest.mark.xdist_group("first" if is_first else "second"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """What `python -m tests.tiny DIR` writes."""
    from tests.tiny.omni import write_omni

    folder = tmp_path_factory.mktemp("tiny")
    write_omni(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_qwen3_folder(tmp_path_factory):
    """Holds qwen3/ and qwen3.yaml."""
    from tests.tiny.omni import write_qwen3

    folder = tmp_path_factory.mktemp("tiny-qwen3")
    write_qwen3(folder)
    return folder


@pytest.fixture(scope="session")
def cpu_engine():
    """The CPU default, on its real weights."""
    from omni_demo.engines.loading import load_engine
    from omni_demo.profiles import load_profile

    engine = load_engine(load_profile("cpu").model_copy(update={"device": "cpu"}))
    yield engine
    engine.close()
