import pytest

from omni_demo.engines.choosing import estimated_code_ms, profile_for
from omni_demo.hosts.gpu import Gpu
from omni_demo.profiles import load_profile
from tests.nvidia import pretend_gpu


@pytest.mark.parametrize(
    ("report", "name", "reason"),
    [
        ("NVIDIA H100, 81000, 9.0, 580.65.06", "qwen2.5-omni-7b", "H100 has 84.9 GB free"),
        ("NVIDIA A100-SXM4-40GB, 40000, 8.0, 595.10", "qwen2.5-omni-7b", "should keep up"),
        ("NVIDIA L40S, 45400, 8.9, 595.10", "qwen2.5-omni-7b-fp8", "should keep up"),
        ("NVIDIA GeForce RTX 4090, 24000, 8.9, 595.10", "qwen2.5-omni-7b-fp8", "should keep up"),
        ("NVIDIA A10G, 22500, 8.6, 580.65.06", "qwen2.5-omni-7b-awq", "should keep up"),
        ("NVIDIA L4, 22500, 8.9, 580.65.06", "qwen2.5-omni-7b-awq", "may still pause"),
        ("NVIDIA Z9, 45400, 13.0, 595.10", "qwen2.5-omni-7b", "by memory alone"),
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


@pytest.mark.parametrize(
    ("card", "name", "code_ms"),
    [
        ("NVIDIA H100 80GB HBM3", "qwen2.5-omni-7b", pytest.approx(12, abs=1)),
        ("NVIDIA GeForce RTX 4090", "qwen2.5-omni-7b-fp8", pytest.approx(16, abs=1)),
        ("NVIDIA L40S", "qwen2.5-omni-7b", pytest.approx(27, abs=1.5)),
        ("NVIDIA L4", "qwen2.5-omni-7b-fp8", pytest.approx(38, abs=6)),
        ("NVIDIA RTX A4000", "qwen2.5-omni-3b", None),  # no A40
        ("NVIDIA GeForce RTX 5090 Laptop GPU", "qwen2.5-omni-7b-fp8", None),
        ("NVIDIA L4", "cpu", None),
    ],
)
def test_the_time_of_a_code_is_estimated_for_known_cards_alone(card, name, code_ms):
    assert estimated_code_ms(name, Gpu(card, 0, 9.0, 580)) == code_ms


@pytest.mark.parametrize(
    ("report", "host", "named"),
    [
        ("NVIDIA H200, 143000, 9.0, 580.65.06", None, "qwen3-omni-30b or qwen3-omni-30b-fp8"),
        ("NVIDIA L40S, 45400, 8.9, 595.10", None, "qwen3-omni-30b-fp8"),
        ("NVIDIA A100-SXM4-40GB, 40000, 8.0, 595.10", None, None),
        ("NVIDIA H200, 143000, 9.0, 580.65.06", "torch", None),
    ],
)
def test_qwen3_is_named_where_it_fits_and_never_picked(tmp_path, monkeypatch, report, host, named):
    pretend_gpu(report, tmp_path, monkeypatch)
    profile, remarks = profile_for(None, host=host)
    assert profile.model == "Qwen/Qwen2.5-Omni-7B"
    tips = [remark.partition("--model ")[2] for remark in remarks if "Qwen3" in remark]
    assert tips == ([f"{named}."] if named else [])


def test_a_gpu_whose_free_memory_is_unknown_is_named(tmp_path, monkeypatch, caplog):
    pretend_gpu("NVIDIA A100, [N/A], 8.0, 580.65.06", tmp_path, monkeypatch)
    assert profile_for(None)[0] == load_profile("cpu")
    assert "NVIDIA A100, [N/A]" in caplog.text


def test_text_only_fits_a_larger_model(tmp_path, monkeypatch):
    pretend_gpu("NVIDIA A10G, 22500, 8.6, 580.65.06", tmp_path, monkeypatch)
    profile, _ = profile_for(None, text_only=True)
    assert (profile.title, profile.text_only) == ("Qwen2.5-Omni-7B", True)
