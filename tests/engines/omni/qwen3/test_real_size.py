"""The published model without its weights: its tensors, its memory plans, and its GPU code."""

import json
import math
from functools import cache

import pytest
import torch
from transformers import Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

from omni_demo.engines.choosing import UNTRIED
from omni_demo.engines.omni.qwen3.code2wav import CHUNK_FRAMES, Code2Wav
from omni_demo.engines.omni.qwen3.code_predictor import CodePredictor
from omni_demo.engines.omni.qwen3.memory import Qwen3Parts
from omni_demo.engines.omni.sources import Source, Stored
from omni_demo.engines.omni.weights import check_places, stored_places
from omni_demo.errors import EngineError
from omni_demo.hosts.memory import GB, fitted_plan, smallest_plan
from omni_demo.measure import qwen3_speech
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import changed
from tests.engines.omni.test_memory import card
from tests.fake_cuda import fake_cuda_with_streams
from tests.shared import SHARED, needs_shared

pytestmark = [pytest.mark.slow, needs_shared]

PUBLISHED = SHARED / "qwen3-omni-30b-a3b"
BF16, FP8 = UNTRIED


@cache
def model():
    with torch.device("meta"):
        return Qwen3OmniMoeForConditionalGeneration(Qwen3OmniMoeConfig.from_pretrained(PUBLISHED))


@cache
def index():
    return json.loads((PUBLISHED / "model.safetensors.index.json").read_bytes())


@cache
def sized(name, text_only=False):
    profile = changed(load_profile(name), text_only=text_only)
    return profile, Qwen3Parts(model().config, profile)


def published(prefix):
    """The published tensors under `prefix`, in the shapes of their places and with no memory."""
    places = stored_places(model())
    return {
        name.removeprefix(prefix): torch.zeros(()).expand(places[name].shape)
        for name in index()["weight_map"]
        if name.startswith(prefix)
    }


def test_each_published_tensor_has_a_place_and_their_shapes_add_up_to_the_published_size():
    """The index gives names and totals, and no shapes."""
    places, totals = stored_places(model()), index()["metadata"]
    assert len(places) == 28_010
    assert places.keys() == index()["weight_map"].keys()
    values = sum(place.numel() for place in places.values())
    assert (values, 2 * values) == (totals["total_parameters"], totals["total_size"])


def test_the_loader_takes_the_published_index_and_refuses_another_shape_or_a_missing_expert():
    source, files = Source(str(PUBLISHED)), index()["weight_map"]
    source.files |= set(files.values())
    located = {name: (source, stored) for name, stored in source.tensors.items()}
    assert located.keys() == files.keys()
    check_places(located, model(), {"": source})

    name = "talker.model.layers.19.mlp.experts.127.down_proj.weight"
    turned = Stored(files[name], name, (384, 1024))
    with pytest.raises(EngineError, match=r"calls for \(1024, 384\)"):
        check_places(located | {name: (source, turned)}, model(), {"": source})
    del located[name]
    with pytest.raises(EngineError, match="lacks 1 weights"):
        check_places(located, model(), {"": source})


@pytest.mark.parametrize("text_only", [False, True])
@pytest.mark.parametrize("name", UNTRIED)
def test_a_profile_states_the_size_of_its_smallest_plan(name, text_only):
    profile, parts = sized(name, text_only)
    tenths = math.ceil(10 * smallest_plan(profile, parts).total_bytes / GB)
    assert profile.least_gigabytes == tenths / 10


@pytest.mark.parametrize(
    ("gigabytes", "name", "answers", "cache_tokens"),
    [
        (47.6, FP8, 1, 24_576),  # an L40S
        (80, FP8, 16, 131_072),
        (96, BF16, 16, 116_736),
        (141, BF16, 16, 131_072),
    ],
)
def test_each_card_gets_a_plan_that_fits(gigabytes, name, answers, cache_tokens):
    plan = fitted_plan(*sized(name), card(gigabytes))
    assert (plan.answers_at_once, plan.cache_tokens) == (answers, cache_tokens)
    assert plan.total_bytes <= gigabytes * GB


def test_a_card_that_is_too_small_is_told_what_is_needed():
    with pytest.raises(EngineError, match=r"needs 78\.4 GB, and the card has 48\.0 GB free"):
        fitted_plan(*sized(BF16), card(48))


def test_the_parts_have_their_known_sizes():
    whole, rounded = (smallest_plan(*sized(name)).parts for name in UNTRIED)
    assert whole["thinker KV cache"] == 32_768 * 48 * 2 * 4 * 128 * 2
    assert whole["talker KV cache"] == 32_768 * 20 * 2 * 2 * 128 * 2
    code2wav = sum(2 * weight.numel() for weight in model().code2wav.parameters())
    copied_embedding = 3072 * 1024 * 2
    held = whole["thinker weights"] + whole["talker weights"] + code2wav - copied_embedding
    assert held == index()["metadata"]["total_size"]
    # fp8 saves a byte on each weight of attention and of the experts, and adds a scale to each row.
    values = 48 * (2048 * (2 * 4096 + 2 * 512) + 128 * 3 * 768 * 2048)
    rows = 48 * (4096 + 2 * 512 + 2048 + 128 * (2 * 768 + 2048))
    assert whole["thinker weights"] - rounded["thinker weights"] == values - 4 * rows


def test_the_sizes_that_the_benchmarks_time_are_the_published_ones():
    with torch.device("meta"):
        timed = qwen3_speech.their_predictor(qwen3_speech.REAL_SIZE)
        code2wav = qwen3_speech.their_code2wav(qwen3_speech.REAL_SIZE)
    for ours, theirs in [(timed, model().talker.code_predictor), (code2wav, model().code2wav)]:
        shapes = [{n: w.shape for n, w in one.state_dict().items()} for one in (ours, theirs)]
        assert shapes[0] == shapes[1]
    assert code2wav.config.sliding_window == model().code2wav.config.sliding_window


def test_the_code_predictor_never_waits_for_the_device():
    options = {"device": "cuda", "dtype": torch.bfloat16, "max_batch": 2, "temperature": 0.9}
    weights = published("talker.")
    with fake_cuda_with_streams() as cuda:
        predictor = CodePredictor(model().config.talker_config, weights, **options)
        del predictor._transformer._layers[1:]  # they are alike, and fake tensors are slow
        cuda.waits.clear()
        first = torch.zeros(2, dtype=torch.int64, device="cuda")
        codes, rest = predictor(torch.zeros(2, 1024, device="cuda"), first)
    assert (codes.shape, rest.shape, rest.dtype) == ((2, 16), (2, 1024), torch.bfloat16)
    assert not cuda.waits


def test_code2wav_takes_every_tensor_and_waits_only_for_its_samples():
    weights = published("code2wav.")
    with fake_cuda_with_streams() as cuda:
        config = model().config.code2wav_config
        code2wav = Code2Wav(config, weights, device="cuda", dtype=torch.bfloat16)
        streams = [code2wav.open(), code2wav.open()]
        for stream in streams:
            stream.feed([[1] * 16] * sum(CHUNK_FRAMES))
        for samples in (1920 - 555, 1920):
            cuda.waits.clear()
            sounds = code2wav.step(streams)
            assert [(len(one), one.dtype) for one in sounds] == [(samples, torch.float32)] * 2
            assert len(cuda.waits) == 1
    planned = [sized(FP8)[1](4096, answers)["code2wav"] for answers in (2, 3)]
    past_bytes = streams[0].progress.past.nbytes
    assert past_bytes <= planned[1] - planned[0] < 1.05 * past_bytes
