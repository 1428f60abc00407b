import pytest

from omni_demo.engines.choosing import profile_for
from omni_demo.profiles import load_profile
from tests.nvidia import pretend_gpu


@pytest.mark.parametrize(
    ("report", "name", "reason"),
    [
        ("NVIDIA H100, 81000, 9.0, 580.65.06", "qwen2.5-omni-7b", "H100 has 84.9 GB free"),
        ("NVIDIA L40S, 45400, 8.9, 595.10", "qwen2.5-omni-7b", "needs 29.5 GB"),
        ("NVIDIA A10G, 22500, 8.6, 580.65.06", "qwen2.5-omni-7b-fp8", "best that fits"),
        ("NVIDIA A10G, 19000, 8.6, 580.65.06", "qwen2.5-omni-7b-awq", "19.9 GB free"),
        ("RTX 4080, 15800, 8.9, 580.65.06", "qwen2.5-omni-3b", "non-commercial"),
        ("RTX 3060, 11800, 8.6, 580.65.06", "cpu", "needs 16.4 GB, and the RTX 3060 has 12.3 GB"),
        ("RTX 8000, 48000, 7.5, 580.65.06", "cpu", "too old for bf16"),
        ("NVIDIA H100, 81000, 9.0, 550.54.15", "cpu", "driver is 550"),
        ("No devices were found", "cpu", "no NVIDIA GPU"),
    ],
)
def test_the_profile_follows_the_gpu(tmp_path, monkeypatch, report, name, reason):
    pretend_gpu(report, tmp_path, monkeypatch)
    profile, remarks = profile_for(None)
    assert profile == load_profile(name)
    assert reason in " ".join(remarks)


def test_a_gpu_whose_free_memory_is_unknown_is_named(tmp_path, monkeypatch, caplog):
    pretend_gpu("NVIDIA A100, [N/A], 8.0, 580.65.06", tmp_path, monkeypatch)
    assert profile_for(None)[0] == load_profile("cpu")
    assert "NVIDIA A100, [N/A]" in caplog.text


def test_text_only_fits_a_larger_model(tmp_path, monkeypatch):
    pretend_gpu("NVIDIA A10G, 22500, 8.6, 580.65.06", tmp_path, monkeypatch)
    profile, _ = profile_for(None, text_only=True)
    assert (profile.title, profile.text_only) == ("Qwen2.5-Omni-7B", True)
