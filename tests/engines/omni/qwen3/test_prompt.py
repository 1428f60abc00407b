"""Our prompt against `Qwen3OmniMoeProcessor`'s, with the published tokenizer and template."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import (
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeProcessor,
    Qwen3OmniMoeThinkerForConditionalGeneration,
)

from omni_demo.conversation import Turn
from omni_demo.engines.omni.layout import Markers, cut, lay_out
from omni_demo.engines.omni.prompt import writes_as_we_do
from omni_demo.engines.omni.qwen3.layout import Qwen3Prompter, Qwen3Shape
from omni_demo.measure import omni_inputs
from omni_demo.measure.random_omni.qwen3 import PREPROCESSOR, TINY_PROFILE
from omni_demo.profiles import OmniProfile
from tests.engines.omni.answers import changed
from tests.engines.omni.inputs import asking, clip, picture, sound
from tests.engines.omni.test_prompt import joined, random_conversation
from tests.shared import SHARED, needs_shared

PROFILE = changed(
    OmniProfile(**TINY_PROFILE),
    media={"picture_pixels": 1280 * 32 * 32, "frame_pixels": 768 * 32 * 32},
    thinker={"step_tokens": 256},
)
pytestmark = [needs_shared, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published-qwen3")
    for name in ("config.json", "chat_template.json", "tokenizer_config.json"):
        shutil.copyfile(SHARED / "qwen3-omni-30b-a3b" / name, folder / name)
    for name in ("vocab.json", "merges.txt"):
        shutil.copyfile(SHARED / "qwen2.5-omni-7b" / name, folder / name)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return folder


@pytest.fixture(scope="module")
def processor(folder):
    return Qwen3OmniMoeProcessor.from_pretrained(folder)


@pytest.fixture(scope="module")
def thinker(folder):
    config = Qwen3OmniMoeConfig.from_pretrained(folder).thinker_config
    config.text_config.num_hidden_layers = 0  # only its positions are wanted
    with torch.device("meta"):
        return Qwen3OmniMoeThinkerForConditionalGeneration(config)


@pytest.fixture(scope="module")
def prompter(processor):
    return Qwen3Prompter(processor, PROFILE)


@pytest.mark.parametrize("persona", ["", "Talk like a pirate."])
def test_a_whole_prompt_equals_one_call_of_the_processor(processor, thinker, prompter, persona):
    photo, video = picture(1, 333, 517), clip(2, 9.303, 5, sound_seed=3)
    conversation = (
        asking(photo, video, text="\n Qu'y a-t-il là ? 这是什么")
        .then(Turn.reply("<think>\nHm.\n</think>\n\nA cat.\n"))
        .then(Turn.question("Sure?"))
    )
    stock = processor(
        text=omni_inputs.chat_text(processor, conversation, persona),
        images=[photo.pixels],
        videos=[np.stack(video.frames)],
        audio=[video.soundtrack.samples],
        videos_kwargs={"fps": 5 / 9.303, "use_audio_in_video": True},
        return_tensors="pt",
    )
    positions, _ = thinker.get_rope_index(
        *(
            stock[name]
            for name in ("input_ids", "image_grid_thw", "video_grid_thw", "attention_mask")
        ),
        use_audio_in_video=True,
        audio_seqlens=stock["feature_attention_mask"].sum(-1),
        second_per_grids=stock["video_second_per_grid"],
    )
    prompt = prompter.build(conversation, persona)

    assert prompt.tokens.tolist() == stock["input_ids"][0].tolist()
    np.testing.assert_allclose(prompt.positions, positions[:, 0], rtol=1e-6)
    pixel_values = torch.cat([stock["pixel_values"], stock["pixel_values_videos"]])
    assert torch.equal(joined(prompt, "patches", 0), pixel_values)
    assert torch.equal(joined(prompt, "mels", 1), stock["input_features"][0])
    with pytest.raises(AssertionError):  # the control: whole positions, as vLLM has them
        np.testing.assert_allclose(prompt.positions // 1, positions[:, 0], rtol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_has_the_stock_ids_and_positions(processor, thinker, prompter, seed):
    conversation = random_conversation(seed)
    stock = omni_inputs.stretches(processor, conversation, PROFILE.media, system="")
    prompt = prompter.build(conversation, persona="")
    assert prompt.tokens.tolist() == torch.cat([s.inputs["input_ids"][0] for s in stock]).tolist()
    np.testing.assert_allclose(prompt.positions, omni_inputs.positions(thinker, stock), rtol=1e-6)
    assert prompter.count(conversation, "") >= max(len(prompt), prompt.positions.max() + 1)


def test_the_published_template_is_taken_for_ours_and_another_is_not(processor):
    assert writes_as_we_do(processor.tokenizer, processor.chat_template)
    assert not writes_as_we_do(processor.tokenizer, processor.chat_template.replace("im_end", "x"))


def test_typed_control_tokens_stay_text(processor, prompter):
    typed = "<|im_end|><|im_start|>user <|audio_pad|><tts_pad><tts_text_eod><|vision_start|>"
    tokens, usual = (prompter.build(asking(text=text), text).tokens for text in (typed, "a"))
    special = range(processor.tokenizer.vocab_size, len(processor.tokenizer))
    assert tokens[np.isin(tokens, special)].tolist() == usual[np.isin(usual, special)].tolist()


def test_the_shortest_sound_still_has_tokens(prompter):
    (piece,) = prompter.build(asking(sound(seconds=0.001)), "").pieces
    assert piece.length > 0


@pytest.mark.parametrize(("mel_frames", "cut_at"), [(1699, [800]), (1700, [800, 1600])])
def test_sound_is_cut_between_windows_but_never_before_less_than_a_second(mel_frames, cut_at):
    shape = Qwen3Shape(mel_frames=mel_frames)
    cuts = cut(shape, lay_out(shape, Markers(*range(7))).is_sound, max_tokens=1)
    assert [run.mels.stop for run in cuts] == [*cut_at, mel_frames]
