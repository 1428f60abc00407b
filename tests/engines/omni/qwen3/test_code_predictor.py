"""The code predictor against transformers' own `generate`."""

from copy import deepcopy

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper
from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
    Qwen3OmniMoeTalkerCodePredictorModelForConditionalGeneration as Reference,
)

from omni_demo.engines.omni.qwen3.code_predictor import (
    FIRST_EMBEDDING,
    TOP_K,
    CodePredictor,
    sample,
)
from omni_demo.hosts.graphs import Graphed
from tests.engines.omni.qwen3.parts import read_part
from tests.traced_graphs import record_a_trace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def talker(tiny_qwen3_folder):
    config, weights = read_part(tiny_qwen3_folder, "talker.")
    return config.talker_config, weights


@pytest.fixture(scope="module")
def inputs(talker):
    hidden = torch.randn(5, talker[0].text_config.hidden_size, generator=torch.manual_seed(0))
    return hidden, torch.tensor([0, 7, 2047, 300, 7])


@pytest.fixture(scope="module")
@torch.no_grad()
def expected(talker, inputs):
    (config, weights), (hidden, first) = talker, inputs
    model = Reference(config.code_predictor_config).eval()
    model.load_state_dict({name: weights[f"code_predictor.{name}"] for name in model.state_dict()})
    opening = torch.stack([hidden, weights[FIRST_EMBEDDING][first]], dim=1)
    codes = model.generate(inputs_embeds=opening, max_new_tokens=15, do_sample=False)
    tables = model.get_input_embeddings()
    embedded = sum(table(column) for table, column in zip(tables, codes.T, strict=True))
    return torch.cat([first[:, None], codes], dim=1), embedded


def build(talker, temperature=0, changed=()):
    config, weights = talker
    options = {"device": "cpu", "dtype": torch.float32, "max_batch": 2}
    return CodePredictor(config, weights | dict(changed), temperature=temperature, **options)


def test_greedy_codes_and_embeddings_equal_those_of_transformers(talker, inputs, expected):
    predictor, (hidden, first) = build(talker), inputs
    for rows in [slice(None), slice(2, 3)]:
        codes, embedded = predictor(hidden[rows], first[rows])
        assert codes.tolist() == expected[0][rows].tolist()
        torch.testing.assert_close(embedded, expected[1][rows])


def test_control_without_positions_or_head_norms_the_codes_differ(talker, inputs, expected):
    unplaced = build(talker)
    unplaced._positions = torch.zeros_like(unplaced._positions)
    name = "code_predictor.model.layers.0.self_attn.k_norm.weight"
    unscaled = build(talker, changed={name: torch.ones_like(talker[1][name])})
    for predictor in [unplaced, unscaled]:
        assert predictor(*inputs)[0].tolist() != expected[0].tolist()


def test_a_frame_is_one_replay_and_each_replay_samples_afresh(talker, inputs, monkeypatch):
    monkeypatch.setattr(Graphed, "_record", record_a_trace)
    config = deepcopy(talker[0])  # cut down, since tracing is slow
    config.num_code_groups, config.code_predictor_config.num_hidden_layers = 5, 1
    graphed, plain = (build((config, talker[1]), temperature=0.9) for _ in range(2))
    graphed._max_batch = 1
    graphed._capture_graphs()
    graphed._predict._function = None  # every frame must be a replay

    def frames(predictor):
        torch.manual_seed(0)
        return [predictor(*(x[[row]] for x in inputs))[0].tolist() for row in [0, 0, 3]]

    replayed = frames(graphed)
    assert replayed == frames(plain)
    assert replayed[0] != replayed[1]


def test_codes_are_drawn_as_often_as_transformers_would_draw_them():
    logits = 1.5 * torch.randn(1, 100, generator=torch.manual_seed(0))
    top_k = TopKLogitsWarper(50)(None, logits)
    chances = TopPLogitsWarper(0.8)(None, top_k).softmax(-1)[0]
    draws = 20_000
    drawn = sample(logits.expand(draws, -1), torch.empty(draws, TOP_K).exponential_())
    shares = drawn.bincount(minlength=100) / draws
    assert torch.equal(shares > 0, chances > 0)
    assert (shares - chances).abs().max() < 0.01 < (shares - top_k.softmax(-1)).abs().max()
