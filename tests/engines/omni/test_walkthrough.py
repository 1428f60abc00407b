"""docs/walkthrough.md stays true: its files, its names and its shapes."""

import ast
import re
from pathlib import Path
from unittest.mock import patch

import pytest
from transformers import Qwen2_5OmniConfig, Qwen2_5OmniProcessor

from omni_demo.engines.omni.qwen2_5.layout import Qwen25Prompter
from omni_demo.media import Reader
from omni_demo.profiles import load_profile
from tests.engines.omni.answers import answer
from tests.engines.omni.inputs import asking, clip
from tests.engines.omni.published import PUBLISHED, real_size_config
from tests.shared import needs_shared

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/walkthrough.md").read_text()
PROFILE = load_profile("qwen2.5-omni-7b")
REPLY = 9


def stated_shapes(**sizes):
    rows = re.findall(r"^\| `(\w+)` \| (\(.*?\)) \|", PAGE, re.MULTILINE)
    return {name: eval(shape, sizes) for name, shape in rows}


@pytest.fixture(scope="module")
def video():
    return Reader(PROFILE.media, PROFILE.limits).read(ROOT / "assets/rocket.mp4")


def prompt_for(video, folder):
    prompter = Qwen25Prompter(Qwen2_5OmniProcessor.from_pretrained(folder), PROFILE)
    return prompter, prompter.build(asking(video, text="What happens?"), "")


def test_every_link_leads_to_a_file_that_holds_what_it_names():
    links = re.findall(r"\[`(.+?)`\]\((.+?)\)", PAGE)
    assert len(links) > 30
    for name, target in links:
        source = (ROOT / "docs" / target).read_text()
        if name.endswith(".py"):
            assert target.endswith(f"/{name}")
        elif "." in name:
            owner, method = name.split(".")
            classes = {getattr(node, "name", ""): node for node in ast.parse(source).body}
            assert method in {getattr(node, "name", "") for node in classes[owner].body}, name
        else:
            assert re.search(rf"\b{name}\b", source), name


async def test_the_shapes_are_those_that_flow(engine, tiny_folder, video):
    """Media as the 7B takes it. The stages run at tiny size, where only a row's width differs."""
    prompter, prompt = prompt_for(video, tiny_folder / "omni")
    features, piece = prompter.items.features(video), prompt.pieces[0]
    heard = sum(piece.inputs["is_sound"].sum() for piece in prompt.pieces)
    seen = sum(piece.length for piece in prompt.pieces) - heard
    assert f"{seen} tokens of picture, and {heard} of sound" in PAGE
    assert len(prompt.pieces) == 3

    talker, code2wav = engine.pipeline.talker, engine.pipeline.code2wav
    with (
        patch.object(talker.host, "add", wraps=talker.host.add) as added,
        patch.object(talker.host, "supply", wraps=talker.host.supply) as supplied,
        patch.object(talker, "take_rows", wraps=talker.take_rows) as taken,
        patch.object(code2wav, "take_codes", wraps=code2wav.take_codes) as handed,
        patch.object(code2wav.model, "_vocode", wraps=code2wav.model._vocode) as vocoded,
    ):
        got = await answer(engine, asking(clip(sound_seed=1)), REPLY)
    config = Qwen2_5OmniConfig.from_dict(real_size_config("qwen2.5-omni-7b"))
    assert f"own width of {config.talker_config.hidden_size}" in PAGE

    tiny_width = (
        Qwen2_5OmniConfig.from_pretrained(tiny_folder / "omni").get_text_config().hidden_size
    )

    def widened(shape):
        assert shape[1] == tiny_width
        return shape[0], config.get_text_config().hidden_size

    before_the_stages = {
        "frames": (len(video.frames), *video.frames[0].shape),
        "samples": video.soundtrack.samples.shape,
        "patches": features.patches.shape,
        "mels": features.mels.shape,
        "piece_patches": piece.inputs["patches"].shape,
        "piece_mels": piece.inputs["mels"].shape,
        "tokens": prompt.tokens.shape,
        "positions": prompt.positions.shape,
    }
    in_the_stages = {
        "step_rows": widened(taken.call_args.args[1].shape),
        "rows": widened(got.trace("thinker").rows.shape),
        "talker_tokens": added.call_args.args[0].prompt.tokens.shape,
        "talker_inputs": widened(
            (sum(len(one.args[1]) for one in supplied.mock_calls), tiny_width)
        ),
        "codes": (len(handed.call_args_list[0].args[1]),),
        "first_mel": vocoded.call_args_list[0].args[0].shape,
        "first_sound": got.speech[0].samples.shape,
    }
    for shapes, tokens in (before_the_stages, len(prompt)), (in_the_stages, got.done.prompt_tokens):
        stated = stated_shapes(P=tokens, R=REPLY)
        assert {name: stated[name] for name in shapes} == shapes
    assert stated.keys() == before_the_stages.keys() | in_the_stages.keys()


@needs_shared
@pytest.mark.slow
def test_the_prompt_has_the_stated_length_with_the_published_tokenizer(video):
    assert f"in the prompt, {len(prompt_for(video, PUBLISHED)[1])} here" in PAGE
