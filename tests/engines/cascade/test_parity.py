"""The converted SmolVLM against transformers, on the real weights."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.cascade.onnx_writer import labels
from omni_demo.engines.cascade.prompt import View, Wording
from omni_demo.engines.cascade.smolvlm import KVCache
from omni_demo.measure.cascade_baseline import Baseline
from omni_demo.media import Clip
from tests.engines.cascade.asking import ASSETS, PROFILE, chat, read

WORDING = Wording("", PROFILE.instruction, {})
REPLY = " A red and white lighthouse stands on a rock by the sea, under a blue sky."
MOST_DIVERGENCE = 0.01  # Kullback-Leibler, in nats a token


@pytest.fixture(scope="module")
def baseline():
    return Baseline(PROFILE)


@pytest.fixture(scope="module")
def photo():
    return read(ASSETS / "lighthouse.jpg")


def test_the_prompt_is_the_processors_token_for_token(pipeline, baseline, photo):
    frames = (photo.pixels[:64, :64], photo.pixels[64:128, :64])
    clip = Clip("clip", frames, (1.5, 70.2), 75.0, 64, 64)
    turns = (Turn.question("What is it?", [photo]), Turn.reply("Red."), Turn.question("Sure?"))
    for conversation in (chat("Add 12 and 30."), Conversation(turns), chat("And this?", clip)):
        ours = pipeline.writer.layout.positions(conversation, WORDING)
        ids = [p if isinstance(p, int) else baseline.model.config.image_token_id for p in ours]
        assert ids == baseline.inputs(conversation)["input_ids"][0].tolist()


@pytest.mark.slow
def test_the_baseline_speaks_its_first_sentence_before_it_has_written_the_rest(baseline):
    with patch.object(baseline._voice, "synthesize", wraps=baseline._voice.synthesize) as say:
        assert baseline.first_sound_s(chat("What is the capital of France?"), 500) > 0
    assert say.call_args.args[0].strip().endswith("Paris.")


@pytest.fixture(scope="module")
def divergence(pipeline, baseline, photo):
    """How far our next-token distributions are from transformers', along one reply."""
    writer, conversation = pipeline.writer, chat("Describe this.", photo)
    reply = writer.layout.tokenizer.encode(REPLY).ids
    inputs = baseline.inputs(conversation)
    ids = torch.cat([inputs["input_ids"], torch.tensor([reply])], dim=1)
    with torch.inference_mode():
        logits = baseline.model(ids, pixel_values=inputs["pixel_values"]).logits
    expected = logits[0, -len(reply) - 1 :].log_softmax(-1)  # (steps, vocabulary)

    def measure(pixels=photo.pixels, spoil=lambda kv: kv):
        prompt = writer.layout.positions(conversation, WORDING)
        prompt = [p if isinstance(p, int) else (View.of(pixels), p[1]) for p in prompt]
        kv = KVCache(writer.model, len(prompt) + len(reply))
        steps = [finish(writer.read(kv, prompt))]
        assert kv.labels == labels(prompt)
        kv = spoil(kv)
        steps += [kv.read([token], writer.model.embeddings[[token]]) for token in reply]
        ours = torch.from_numpy(np.stack(steps)).log_softmax(-1)
        return float((expected.exp() * (expected - ours)).sum(-1).mean())

    return measure


def finish(steps):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def test_next_token_distributions_match_transformers(divergence):
    assert divergence() < MOST_DIVERGENCE


def test_they_still_match_from_copied_keys_and_values(divergence, pipeline):
    def copied(kv):
        copy = KVCache(pipeline.writer.model, 300)
        copy.resume(kv.labels, kv.memory)
        return copy

    assert divergence(spoil=copied) < MOST_DIVERGENCE


def test_control_swapped_colour_channels_do_not_match(divergence, photo):
    assert divergence(pixels=photo.pixels[..., ::-1].copy()) > MOST_DIVERGENCE


def test_control_keys_one_position_late_do_not_match(divergence):
    def shifted(kv):
        kv.memory[::2] = np.roll(kv.memory[::2], 1, axis=-2)
        return kv

    assert divergence(spoil=shifted) > MOST_DIVERGENCE


@pytest.mark.slow
def test_whisper_hears_what_transformers_hears(pipeline, baseline):
    sound, other = read(ASSETS / "dictation.mp3"), read(ASSETS / "question.mp3")
    ours = pipeline.transcriber.transcribe(sound).text
    assert ours == baseline.transcribe(sound) != baseline.transcribe(other)
