import pytest

from omni_demo.errors import InputError
from omni_demo.measure.bench import rows
from omni_demo.profiles import RemoteProfile, load_profile

GRANITE = load_profile("granite-speech-3.3-2b")
REMOTE = RemoteProfile.model_construct(engine="remote")


@pytest.mark.parametrize("profile", [GRANITE, REMOTE], ids=["granite", "remote"])
def test_an_engine_with_no_benchmark_says_so(profile):
    with pytest.raises(InputError, match=f"no benchmark for the {profile.engine} engine"):
        rows(profile, print)


@pytest.fixture
def briefly(monkeypatch):
    from omni_demo.measure import live_turn, omni

    small = {"LONG_REPLY": 4, "SHORT_REPLY": 2, "CONVERSATIONS": 2, "RUNS": 1, "QUICK_RUNS": 1}
    for name, value in (small | {"VIDEO_SECONDS": 4}).items():
        monkeypatch.setattr(omni, name, value)
    monkeypatch.setattr(live_turn, "COUNTRIES", live_turn.COUNTRIES[:4])


@pytest.mark.slow
def test_qwen3_has_its_rows(tiny_qwen3_folder, briefly, monkeypatch):
    from omni_demo.measure import qwen3_speech
    from tests.engines.omni.answers import unload

    pytest.importorskip("vllm")
    unload()
    monkeypatch.setattr(qwen3_speech, "REAL_SIZE", qwen3_speech.SMALL_SIZE)
    profile = load_profile(tiny_qwen3_folder / "qwen3.yaml")
    measured = {row.name: row.ratio for row in rows(profile, print)}
    assert all(measured[f"qwen3-{name}"] > 0 for name in ("first-sound", "throughput", "code2wav"))


@pytest.mark.slow
def test_omni_has_a_row_for_each_host_and_one_without_code2wav(tiny_folder, briefly):
    from tests.engines.omni.answers import changed

    profile = load_profile(tiny_folder / "omni.yaml")
    profile = changed(profile, host="torch", code2wav={"solver": "euler", "steps": 1})
    measured = {row.name: row.ratio for row in rows(profile, print, with_code2wav=False)}
    assert measured["omni-torch-first-sound"] > 0 < measured["omni-thinker-talker"]
    assert measured["live-turn"] > 0
    assert not [name for name in measured if name.startswith("code2wav")]
