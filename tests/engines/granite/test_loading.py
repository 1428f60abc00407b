"""Checkpoints, profiles and the memory plan."""

import copy
import math
import shutil

import pytest
from safetensors.torch import load_file, save_file
from transformers import GraniteSpeechConfig

from omni_demo.conversation import Speech
from omni_demo.engines.granite import checkpoint
from omni_demo.engines.granite.memory import granite_parts
from omni_demo.engines.loading import load_engine
from omni_demo.errors import EngineError
from omni_demo.hosts import machine
from omni_demo.hosts.gpu import Gpu
from omni_demo.hosts.memory import GB, fitted_plan, smallest_plan
from omni_demo.media import Clip
from omni_demo.media.sampling import fitted, sample_times
from omni_demo.profiles import load_profile
from tests.engines.granite.answers import QUESTION, ask, chat
from tests.engines.omni.answers import changed, running
from tests.tiny.granite import CONFIG

SHARD = "model-00001-of-00001.safetensors"
PUBLISHED_WIDTHS = {"2b": (2048, 8192), "8b": (4096, 12800)}


def published(size):
    """A built-in profile, and its parts at the sizes in the published config.json."""
    config = copy.deepcopy(CONFIG)
    config["encoder_config"] = {"num_layers": 16, "output_dim": 256}
    config["projector_config"] |= {
        "hidden_size": 1024,
        "encoder_hidden_size": 1024,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    }
    hidden, intermediate = PUBLISHED_WIDTHS[size]
    config["text_config"] |= {
        "vocab_size": 49160,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": 40,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }
    profile = load_profile(f"granite-speech-3.3-{size}")
    return profile, granite_parts(GraniteSpeechConfig(**config), 64, profile)


def card(gibibytes):
    return Gpu("card", int(0.95 * gibibytes * 2**30), capability=8.9, driver=580)


def rewritten(profile, tmp_path, file, change):
    folder = shutil.copytree(profile.model, tmp_path / "granite")
    save_file(change(load_file(folder / file)), folder / file)
    return str(folder)


def test_the_2b_s_weights_are_as_many_as_the_hub_counts():
    statistics = 16 * 2 * 2048  # of batch normalization, which the hub counts too
    assert published("2b")[1](1, 1)["weights"] / 2 + statistics == 3_009_285_376


@pytest.mark.parametrize("size", PUBLISHED_WIDTHS)
def test_a_profile_asks_for_the_memory_of_its_smallest_plan(size):
    profile, parts = published(size)
    needed = smallest_plan(profile, parts).total_bytes / GB
    assert profile.gpu_gigabytes == math.ceil(10 * needed) / 10


@pytest.mark.parametrize(
    ("size", "gibibytes", "answers"),
    [("2b", 16, 16), ("8b", 24, 8), ("8b", 48, 16), ("8b", 80, 16)],
)
def test_the_plan_fills_a_card_without_overflowing_it(size, gibibytes, answers):
    profile, parts = published(size)
    plan = fitted_plan(profile, parts, card(gibibytes))
    assert plan.total_bytes <= card(gibibytes).free_bytes
    assert plan.cache_tokens >= profile.context_tokens and plan.answers_at_once >= answers


@pytest.mark.parametrize("size", PUBLISHED_WIDTHS)
def test_no_notice_speaks_of_frames_that_the_model_never_sees(size):
    profile = load_profile(f"granite-speech-3.3-{size}")
    for seconds in (0.1, profile.limits.recording_seconds):
        times = sample_times(seconds, profile.media)
        assert len(times) <= 2
        assert not fitted(
            Clip("", (None,) * len(times), times, seconds, 1, 1), profile.media
        ).notices


def test_a_card_that_is_too_small_is_refused_before_any_download(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: card(16))
    with pytest.raises(EngineError, match=r"it needs 22.1 GB, and the card has 16.3 GB free"):
        load_engine(load_profile("granite-speech-3.3-8b"))


def test_only_the_shards_that_the_index_names_are_fetched(profile, monkeypatch):
    fetch, patterns = checkpoint.fetch, []
    monkeypatch.setattr(checkpoint, "fetch", lambda *args: patterns.extend(args[1]) or fetch(*args))
    folder = checkpoint.Checkpoint(profile.model, print).folder
    fetched = {file.name for pattern in patterns for file in folder.glob(pattern)}
    assert {file.name for file in folder.iterdir()} - fetched == {
        "model-00001-of-00002.safetensors"
    }


@pytest.mark.parametrize("file", [checkpoint.ADAPTER, SHARD])
def test_a_missing_file_is_named(profile, tmp_path, file):
    folder = shutil.copytree(profile.model, tmp_path / "granite")
    (folder / file).unlink()
    with pytest.raises(EngineError, match=f"it has no {file}"):
        load_engine(changed(profile, model=str(folder)))


@pytest.mark.slow
def test_an_adapter_that_would_do_nothing_is_refused(profile, tmp_path):
    def renamed(weights):
        return {name.removeprefix("language_model."): value for name, value in weights.items()}

    with (
        pytest.raises(EngineError, match="match none of the model's layers"),
        running(profile, model=rewritten(profile, tmp_path, checkpoint.ADAPTER, renamed)),
    ):
        pass


@pytest.mark.slow
async def test_text_only_loads_no_voice_and_an_adapter_may_have_peft_s_prefix(profile, tmp_path):
    def prefixed(weights):
        return {f"base_model.model.{name}": value for name, value in weights.items()}

    model = rewritten(profile, tmp_path, checkpoint.ADAPTER, prefixed)
    with running(profile, model=model, text_only=True, voices={"model": "absent"}) as engine:
        answer = await ask(engine, chat("", QUESTION), speak=True)
    assert engine.abilities.voices == () and answer.text and not answer.all(Speech)
    with pytest.raises(EngineError, match="has stopped"):
        await ask(engine, chat("Hello."))


@pytest.mark.slow
def test_a_missing_weight_is_named(profile, tmp_path):
    def incomplete(weights):
        del weights["encoder.layers.1.ff1.up_proj.weight"]
        return weights

    with (
        pytest.raises(EngineError, match=r"such as encoder.layers.1.ff1.up_proj.weight"),
        running(profile, model=rewritten(profile, tmp_path, SHARD, incomplete)),
    ):
        pass
