"""What a machine lacks is said before any download, and a failure to start is logged whole."""

from contextlib import closing

import pytest

from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni import engine
from omni_demo.engines.omni.thinker import Thinker
from omni_demo.errors import EngineError
from omni_demo.hosts import machine
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import answer, changed
from tests.engines.omni.inputs import asking
from tests.nvidia import pretend_gpu

H100 = "NVIDIA H100, 81000, 9.0, 580.65.06"


def refusal(monkeypatch):
    monkeypatch.setattr(engine, "open_checkpoint", lambda *_: pytest.fail("a download began"))
    with pytest.raises(EngineError, match=r"^[^\n]*$") as refused:
        load_engine(changed(load_profile("qwen2.5-omni-7b"), host="vllm"))
    return str(refused.value)


@pytest.mark.parametrize(("missing", "remedy"), [("gcc", "install gcc"), ("Python.h", "-dev")])
def test_what_triton_lacks_refuses_vllm_and_leaves_the_torch_host(
    tmp_path, monkeypatch, missing, remedy
):
    pytest.importorskip("vllm")
    pretend_gpu(H100, tmp_path, monkeypatch)
    assert machine.check_machine(load_profile("qwen2.5-omni-7b"))[0].host == "vllm"
    (tmp_path / missing).unlink()
    assert remedy in refusal(monkeypatch)
    profile, remarks = profile_for(None)
    assert machine.check_machine(profile)[0].host == "torch"
    assert remedy in " ".join(remarks)


@pytest.mark.parametrize(
    ("report", "said"),
    [
        ("NVIDIA H100, 81000, 9.0, 550.54.15", "driver is 550, and PyTorch needs 580 or later"),
        ("NVIDIA H100, 9000, 9.0, 580.65.06", "H100 has 9.4 GB free"),
    ],
)
def test_an_old_driver_or_a_full_card_is_named(tmp_path, monkeypatch, report, said):
    pretend_gpu(report, tmp_path, monkeypatch)
    assert said in refusal(monkeypatch)


def test_a_container_with_too_little_ram_is_named(tmp_path, monkeypatch):
    least = machine.LEAST_RAM_BYTES
    pretend_gpu(H100, tmp_path, monkeypatch)
    (limit := tmp_path / "memory.max").write_text("300000000\n")
    (tmp_path / "memory.stat").write_text("anon 200000000\nfile 90000000\n")
    monkeypatch.setattr(machine, "MEMORY_LIMIT", limit)
    monkeypatch.setattr(machine, "LEAST_RAM_BYTES", least)
    assert "6 GB of RAM, and 0.1 GB is free (close other programs" in refusal(monkeypatch)


async def test_a_failures_words_are_logged_while_warming_up_and_never_later(
    profile, monkeypatch, caplog
):
    words = "the words of the failure"

    def fail(*_):
        raise RuntimeError(words)

    profile = changed(profile, host="torch", text_only=True)
    with closing(load_engine(profile)) as started:
        monkeypatch.setattr(Thinker, "step", fail)
        with pytest.raises(EngineError):
            await answer(started, asking())
    assert "RuntimeError" in caplog.text and words not in caplog.text

    with pytest.raises(EngineError, match=r"could not start \(RuntimeError\)"):
        load_engine(profile)
    assert words in caplog.text
