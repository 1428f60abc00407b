"""What is the torch host's own: its cache and graphs, forking, and what it imports or refuses."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import weakref
from contextlib import aclosing, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from omni_demo.conversation import Settings, Speech, Text
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.engines.protocol import no_progress
from omni_demo.errors import EngineError
from omni_demo.hosts.graphs import Graphed
from omni_demo.hosts.protocol import HostRequest, Prompt, Sampling
from omni_demo.hosts.torch.host import TorchHost
from omni_demo.hosts.torch.runner import SMALLEST_SIZE
from tests.engines.omni.answers import (
    MAX_TOKENS,
    answer,
    assert_matches,
    assert_same_choices,
    changed,
    computed,
    emptied,
    first,
    held,
)
from tests.engines.omni.code2wav.test_graphs import record_a_trace
from tests.engines.omni.inputs import asking, clip, picture, sound
from tests.tiny.omni import write_omni

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
MIXED = asking(sound(), clip(4, sound_seed=5), clip(3), picture())


def on_torch(profile, **changes):
    return closing(load_engine(changed(profile, host="torch", **changes)))


@pytest.fixture
def host(torch_engine):
    """A second host on the thinker's weights, which this thread may step."""
    return TorchHost(torch_engine.pipeline.thinker.host.model, 2 * SMALLEST_SIZE, 512)


def request(name, length, max_tokens=6):
    tokens = np.random.default_rng(length).integers(0, 200, length)
    return HostRequest(name, Prompt(tokens), Sampling(max_tokens=max_tokens), wants_logprobs=True)


@torch.inference_mode()
def served(host, *requests):
    for one in requests:
        host.add(one)
    outputs = []
    while host.busy:
        outputs += host.step()
    return [output for output in outputs if output.token is not None]


def logprobs(outputs):
    return pytest.approx([output.logprob for output in outputs], abs=1e-5)


async def test_chunked_prefill_keeps_pictures_and_sound_in_their_places(profile, reference):
    small = {"step_tokens": 37}  # odd, so that chunks end inside runs of pictures and of sound
    with (
        on_torch(profile, thinker=small, talker=small) as engine,
        computed(engine.pipeline.thinker) as read,
        computed(engine.pipeline.talker) as talked,
    ):
        assert_matches(await answer(engine, MIXED), reference, MIXED)
    assert max(read) == max(talked) == 37


def test_replayed_steps_equal_eager_ones_across_two_sizes_of_cache(host, monkeypatch):
    """A trace stands in for a CUDA graph: it freezes Python's values, and reuses its outputs."""
    crossing = request("a", SMALLEST_SIZE - 3)
    eager = served(host, crossing)
    monkeypatch.setattr(Graphed, "_record", record_a_trace)
    graphed = TorchHost(host.model, 2 * SMALLEST_SIZE, 512)
    graphed.runner.capture_graphs()
    graphed.runner._decode._function = None  # every decode step must be a replay
    assert [one.logprob for one in served(graphed, crossing)] == logprobs(eager)

    # The same tokens, read in one chunk and so with no mask or size of cache.
    whole = np.append(crossing.prompt.tokens, [one.token for one in eager[:-1]])
    served(host, request("other", 5))
    read = served(host, HostRequest("b", Prompt(whole), crossing.sampling, wants_logprobs=True))
    assert [read[0].logprob] == logprobs(eager[-1:])
    assert [read[1].logprob] != logprobs(eager[-1:])


def test_requests_are_served_in_order_and_each_as_if_alone(host):
    alone = served(host, request("b", 30))
    outputs = served(host, request("a", 600), request("b", 30))
    assert [output.request_id for output in outputs] == ["a"] * 6 + ["b"] * 6
    assert [output.logprob for output in outputs[6:]] == logprobs(alone)


def test_what_a_request_computed_before_it_was_aborted_is_reused(host):
    host.add(request("a", 600))
    assert host.step(prefill=False) == []
    assert host.step()[0].computed == 512
    host.abort("a")
    assert served(host, request("b", 600))[0].computed == 600 - 512


def test_values_that_overflowed_in_one_request_do_not_reach_the_next(host):
    alone = served(host, request("a", 30))
    served(host, request("b", 100))
    host.runner.values[:, :, 50] = torch.nan
    assert [output.logprob for output in served(host, request("a", 30))] == logprobs(alone)


def test_a_reply_ends_with_the_context(host):
    outputs = served(host, request("a", 2 * SMALLEST_SIZE - 2))
    assert [output.finish for output in outputs] == [None, "length"]


@pytest.mark.parametrize("tokens", [[], [1] * 2 * SMALLEST_SIZE, [1, 10**6], [-1]])
def test_a_prompt_that_would_kill_a_gpu_is_refused_alone(host, tokens):
    with pytest.raises(ValueError, match="prompt"):
        host.add(HostRequest("bad", Prompt(np.array(tokens, int)), Sampling(max_tokens=1)))
    assert len(served(host, request("a", 5))) == 6


@pytest.mark.parametrize("after", [Text, Speech])
async def test_cancelling_frees_every_stage_for_the_answer_that_waits(
    torch_engine, reference, after
):
    long = torch_engine.answer(asking(clip(81, sound_seed=1)), Settings(max_tokens=1500))
    async with aclosing(long) as events:
        await first(events, after)
        waiting = asyncio.create_task(answer(torch_engine, asking(picture(80))))
        assert await first(events, Text)  # so sound began while the thinker still wrote
        assert held(torch_engine)
        (writing,) = torch_engine.pipeline.thinker._writing.values()
    assert_matches(await waiting, reference, asking(picture(80)))
    await emptied(torch_engine)
    assert writing.job.finish is None


async def test_bf16_with_sampling_gives_varied_answers_and_valid_codes(profile):
    # With no top-k or top-p, ids past the codebook would come up unless they were suppressed.
    talker = {"temperature": 2, "top_k": 8448, "top_p": 1}
    with on_torch(profile, dtype="bfloat16", temperature=0.9, talker=talker) as engine:
        answers = [await answer(engine, asking(picture()), 24) for _ in range(2)]
    assert answers[0].text != answers[1].text
    for got in answers:
        assert 7000 < max(got.trace("talker").tokens) < 8194
        assert got.samples.std() > 0.01


async def test_text_only_keeps_no_rows_and_closing_frees_the_weights(
    profile, reference, monkeypatch
):
    with on_torch(profile, text_only=True) as engine:
        got = await answer(engine, MIXED)
        assert engine.pipeline.thinker.host.runner.hidden is None
        weight = weakref.ref(engine.pipeline.thinker.host.model.head.weight)
        held = []  # as the device's memory is given back
        monkeypatch.setattr(torch.cuda, "empty_cache", lambda: held.append(weight()))
    assert_same_choices(got.trace("thinker"), reference.think(MIXED, MAX_TOKENS).reply)
    assert held == [None]


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda weights: weights.pop("talker.model.norm.weight"), "lacks 1 weights.*model.norm"),
        (
            lambda weights: weights.update({"thinker.odd": torch.ones(1)}),
            "no place for its thinker.odd",
        ),
        (lambda weights: weights.update({"thinker.lm_head.weight": torch.ones(1)}), "lm_head"),
    ],
)
def test_a_missing_or_misplaced_weight_is_named_before_anything_starts(
    tmp_path, profile, fault, told
):
    write_omni(tmp_path, fault)
    with pytest.raises(EngineError, match=told):
        OmniEngine(changed(profile, host="torch", model=str(tmp_path / "omni")), no_progress)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_device_that_is_not_there_is_refused_before_any_download(profile, device):
    with (
        patch.object(torch.get_device_module(device), "is_available", return_value=False),
        pytest.raises(EngineError, match=f"finds no {device} device"),
    ):
        load_engine(changed(profile, device=device, model="not/fetched"))


def test_ask_answers_a_real_video_with_sound(tiny_folder, profile, reference, capsys):
    pytest.importorskip("av")
    from omni_demo.cli import main
    from omni_demo.media import Reader

    path = ROOT / "assets/rocket.mp4"
    options = f"--model={tiny_folder}/omni.yaml", "--host-engine=torch", "--max-tokens=8", "--json"
    with (
        patch.object(TorchHost, "add", autospec=True, side_effect=TorchHost.add) as added,
        pytest.raises(SystemExit, match="0"),
    ):
        main(["ask", *options, "What is this?", str(path)])
    printed = json.loads(capsys.readouterr().out)
    thought = reference.think(asking(Reader(profile.media, profile.limits).read(path)), 8)
    assert printed["text"] == reference.processor.tokenizer.decode(thought.reply.tokens)
    assert added.called and printed["audio_seconds"] > 1


FORKS = """
import asyncio, json, os, shutil, sys, threading
from pathlib import Path

absent = "vllm", "gradio", "normt2s", "piper", "rapidocr", "pypdfium2"
sys.modules |= dict.fromkeys(absent)  # importing any of them now raises
from omni_demo.engines.omni.engine import OmniEngine
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import answer, changed
from tests.engines.omni.inputs import asking, clip

folder = Path(sys.argv[1])
profile = changed(load_profile(folder / "omni.yaml"), host="torch")
engine = OmniEngine(profile, lambda step, share: None)
assert threading.enumerate() == [threading.main_thread()] and not hasattr(engine, "pipeline")
shutil.rmtree(folder)  # starting reads nothing
for is_warmed in (False, True):
    if not (child := os.fork()):
        if is_warmed:
            engine.start()
        sampled = asyncio.run(answer(engine, asking(), 24, temperature=2, speak=False))
        got = asyncio.run(answer(engine, asking(clip(4, sound_seed=5))))
        choices = [got.trace(stage).tokens for stage in ("thinker", "talker")]
        print(json.dumps([*choices, len(got.samples), sampled.text]), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_forks_of_a_loaded_engine_answer_without_vllm_or_gradio(tiny_folder, tmp_path, reference):
    folder = shutil.copytree(tiny_folder, tmp_path / "copy")
    run = subprocess.run(
        [sys.executable, "-c", FORKS, folder],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "2"},  # OpenMP's threads are not inherited either
        stdout=subprocess.PIPE,
        timeout=300,
        check=True,
    )
    thought = reference.think(asking(clip(4, sound_seed=5)), MAX_TOKENS)
    codes = reference.talk(thought, "Chelsie").tokens
    cold, warm = map(json.loads, run.stdout.splitlines())
    assert cold[:3] == warm[:3] == [thought.reply.tokens, codes, 480 * len(codes)]
    assert cold[3] != warm[3]


@pytest.mark.release
def test_parity_and_forking_hold_on_torch_2_11_with_few_other_packages(tmp_path):
    from uv import find_uv_bin

    uv, venv = (find_uv_bin(), "--no-config"), tmp_path / "venv"  # ours overrides torch's version
    older = "torch==2.11.*", "torchvision==0.26.*", "transformers==5.17.*"
    small = "cachetools", "pillow", "psutil", "pydantic", "pyyaml", "pytest", "pytest-asyncio"
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, *older, *small], check=True)
    tests = [Path(__file__), Path(__file__).with_name("test_parity.py")]  # vLLM's cases skip
    pytest_there = venv / "bin/python", "-m", "pytest", "-m", "not release"
    subprocess.run([*pytest_there, *tests], cwd=ROOT, check=True)
