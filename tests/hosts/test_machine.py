"""Which host a profile gets."""

import pytest
from typer.testing import CliRunner

from omni_demo.cli import app
from omni_demo.engines import choosing
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.errors import EngineError
from omni_demo.hosts import machine
from omni_demo.profiles import BUILT_IN, load_profile
from tests.nvidia import pretend_gpu

H100, A10G = "NVIDIA H100, 81000, 9.0, 580.65.06", "NVIDIA A10G, 22500, 8.6, 580.65.06"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    def pretend(report, has_vllm=True, cuda=13):
        pretend_gpu(report, tmp_path, monkeypatch)
        monkeypatch.setattr(machine, "find_spec", lambda name: has_vllm)
        monkeypatch.setattr(machine, "_cuda_of_torch", lambda: cuda)

    return pretend


@pytest.mark.parametrize(
    ("report", "has_vllm", "asked", "title", "host"),
    [
        (H100, True, None, "Qwen2.5-Omni-7B", "vllm"),
        (H100, True, "torch", "Qwen2.5-Omni-7B", "torch"),
        (H100, False, None, "Qwen2.5-Omni-7B", "torch"),
        (A10G, True, "torch", "Qwen2.5-Omni-3B", "torch"),  # and not a quantized 7B
        (A10G, False, None, "Qwen2.5-Omni-3B", "torch"),
    ],
)
def test_vllm_is_the_default_where_it_can_run(pretend, report, has_vllm, asked, title, host):
    pretend(report, has_vllm)
    profile, remarks = profile_for(None, host=asked)
    assert (profile.title, machine.check_machine(profile)[0].host) == (title, host)
    told = [remark for remark in remarks if "torch host" in remark and "not installed" in remark]
    assert len(told) == (not has_vllm)


def test_a_host_that_was_asked_for_is_never_swapped(pretend):
    pretend(H100, has_vllm=False)
    with pytest.raises(EngineError, match=r"vLLM .* is not installed"):
        machine.check_machine(profile_for("qwen2.5-omni-7b", host="vllm")[0])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("qwen2.5-omni-7b-fp8", "only unquantized weights"),
        ("qwen2.5-omni-7b-awq", "only unquantized weights"),
        ("granite-speech-3.3-2b", "only Qwen2.5-Omni"),
    ],
)
def test_what_the_torch_host_cannot_run_is_refused_before_any_download(pretend, name, cause):
    pretend(H100)
    with pytest.raises(EngineError, match=cause):
        load_engine(profile_for(name, host="torch")[0])


@pytest.mark.parametrize(
    ("cuda", "cause"), [(12, None), (13, "driver is 550"), (None, "built without CUDA")]
)
def test_the_driver_must_suit_the_torch_that_is_installed(pretend, cuda, cause):
    pretend("NVIDIA H100, 81000, 9.0, 550.54.15", has_vllm=False, cuda=cuda)
    obstacle = machine.obstacle(load_profile("qwen2.5-omni-7b"), machine.find_gpu())
    assert cause in obstacle if cause else obstacle is None


def test_apple_silicon_is_only_on_request_and_marked_as_never_run(pretend, tmp_path):
    pretend("No devices were found", has_vllm=False, cuda=None)
    assert profile_for(None)[0].engine == "cascade"
    path = tmp_path / "mac.yaml"
    path.write_text(BUILT_IN["qwen2.5-omni-3b"].read_text() + "device: mps\n")
    profile, remarks = profile_for(str(path))
    assert machine.check_machine(profile)[0].host == "torch"
    assert "never been run" in " ".join(remarks)


@pytest.mark.parametrize("command", ["serve", "ask Hello", "check", "bench", "models"])
@pytest.mark.parametrize("by_variable", [False, True])
def test_every_command_passes_on_the_choice_of_host(monkeypatch, command, by_variable):
    def loaded(model, text_only, host):
        raise LookupError(host)

    monkeypatch.setattr(choosing, "_loaded", loaded)
    flag, variable = ("", "torch") if by_variable else (" --host-engine torch", None)
    result = CliRunner().invoke(app, command + flag, env={"OMNI_HOST_ENGINE": variable})
    assert repr(result.exception) == "LookupError('torch')"
