"""The converted writers against transformers."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers as tf

from omni_demo.conversation import Conversation, Turn
from omni_demo.engines.cascade.decoder import Decoder, KVCache
from omni_demo.engines.cascade.onnx_writer import converter_for
from omni_demo.engines.cascade.prompt import BREAK, Wording
from omni_demo.engines.cascade.torch_writer import TorchWriter
from omni_demo.engines.small_models.checkpoints import fetch_checkpoint
from omni_demo.engines.small_models.convert.decoder import convert_decoder
from omni_demo.engines.small_models.devices import Device
from omni_demo.measure.cascade_baseline import Baseline
from tests.engines.cascade.asking import ASSETS, PROFILE, chat, finish, positions, quiet, read

pytestmark = pytest.mark.slow

WORDING = Wording("", "", {})
REPLY = " A red and white lighthouse stands on a rock by the sea, under a blue sky."
MOST_DIVERGENCE = 0.01  # Kullback-Leibler, in nats a token


def divergence(expected, ours):
    """Of logits along a reply: (steps, vocabulary)."""
    expected, ours = (torch.as_tensor(np.stack(each)).log_softmax(-1) for each in (expected, ours))
    return float((expected.exp() * (expected - ours)).sum(-1).mean())


def along(writer, conversation, reply):
    messages = WORDING.messages(conversation, writer.sees)
    draft = finish(writer.lay_out(messages).read(len(reply)))
    return [draft.logits, *map(draft.read_token, reply)]


@pytest.fixture(scope="module")
def baseline():
    return Baseline(PROFILE)


@pytest.fixture(scope="module")
def photo():
    return read(ASSETS / "lighthouse.jpg")


def test_the_prompt_is_the_processors_token_for_token(pipeline, baseline, photo):
    turns = (Turn.question("What is it?", [photo]), Turn.reply("Red."), Turn.question("Sure?"))
    for conversation in (chat("Add 12 and 30."), Conversation(turns)):
        ours = positions(pipeline.vision_model, conversation, WORDING)
        ids = [p if isinstance(p, int) else baseline.model.config.image_token_id for p in ours]
        assert ids == baseline.inputs(conversation)["input_ids"][0].tolist()


def test_the_baseline_speaks_its_first_sentence_before_it_has_written_the_rest(baseline, photo):
    with patch.object(baseline._voice, "synthesize", wraps=baseline._voice.synthesize) as say:
        assert baseline.first_sound_s(chat("What is the capital of France?"), 500) > 0
    assert say.call_args.args[0].strip().endswith("Paris.")


@pytest.fixture(scope="module")
def seen(pipeline, baseline, photo):
    """How far our next-token distributions are from transformers', along one reply."""
    reply = pipeline.vision_model.tokenizer.encode(REPLY).ids
    inputs = baseline.inputs(chat("Describe this.", photo))
    ids = torch.cat([inputs["input_ids"], torch.tensor([reply])], dim=1)
    with torch.inference_mode():
        logits = baseline.model(ids, pixel_values=inputs["pixel_values"]).logits
    expected = logits[0, -len(reply) - 1 :].numpy()
    return lambda photo: divergence(
        expected, along(pipeline.vision_model, chat("Describe this.", photo), reply)
    )


def test_next_token_distributions_match_transformers(seen, photo):
    assert seen(photo) < MOST_DIVERGENCE


def test_control_swapped_colour_channels_do_not_match(seen, photo):
    assert seen(replace(photo, pixels=photo.pixels[..., ::-1].copy())) > MOST_DIVERGENCE


def test_control_cached_keys_one_position_late_do_not_match(seen, photo, monkeypatch):
    def shifted(self, memory):
        memory = memory.copy()
        memory[::2] = np.roll(memory[::2], 1, axis=-2)
        extend(self, memory)

    seen(photo)
    extend = KVCache.extend
    monkeypatch.setattr(KVCache, "extend", shifted)
    monkeypatch.setattr("omni_demo.engines.cascade.decoder.PrefixCache.keep", lambda *_: None)
    assert seen(photo) > MOST_DIVERGENCE


def test_the_language_model_matches_transformers_and_runs_on_it_too(pipeline):
    checkpoint = fetch_checkpoint(PROFILE.language_model, quiet)
    plain, ours = (
        TorchWriter(checkpoint, False, Device("cpu", "", "float32"), 2),
        pipeline.language_model,
    )
    asked = chat("Hi!").then(Turn.reply("Hello.")).then(Turn.question("Describe a lighthouse."))
    messages = [
        {"role": message.role, "content": message.pieces[0].replace(BREAK, "")}
        for message in WORDING.messages(asked, sees=False)
    ]
    prompt = plain.template.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert positions(ours, asked, WORDING) == prompt["input_ids"]

    reply = ours.tokenizer.encode(REPLY.strip()).ids
    with torch.inference_mode():
        logits = plain.model(torch.tensor([prompt["input_ids"] + reply])).logits
    expected = logits[0, -len(reply) - 1 :].numpy()
    assert divergence(expected, along(ours, asked, reply)) < MOST_DIVERGENCE
    assert divergence(expected[:2], along(plain, asked, reply[:1])) < 1e-5
    assert (
        divergence(expected[:3], along(ours, chat("Describe a harbour."), reply[:2]))
        > MOST_DIVERGENCE
    )


@pytest.mark.parametrize("family", [tf.LlamaConfig, tf.SmolLM3Config])
def test_other_decoders_match_transformers(tmp_path, family):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
    config = family(**sizes, **heads, pad_token_id=0, initializer_range=0.15)
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path)
    assert converter_for(tmp_path, sees=False) == "decoder"
    tokens = list(range(10, 40))
    with torch.inference_mode():
        expected = model(torch.tensor([tokens])).logits[0, -10:].numpy()

    def converted():
        convert_decoder(tmp_path, config, "model", tmp_path)
        decoder = Decoder(tmp_path, 1)
        kv = KVCache(decoder, len(tokens))
        kv.read(decoder.embeddings[tokens[:-10]])
        return [kv.read(decoder.embeddings[[token]]) for token in tokens[-10:]]

    assert divergence(expected, converted()) < MOST_DIVERGENCE
    config.no_rope_layers = [1, 1, 1, 1] if family is tf.SmolLM3Config else [1, 1, 1, 0]  # control
    assert divergence(expected, converted()) > MOST_DIVERGENCE


def test_whisper_hears_what_transformers_hears(pipeline, baseline):
    sound, other = read(ASSETS / "dictation.mp3"), read(ASSETS / "question.mp3")
    ours = pipeline.transcriber.transcribe(sound).text
    assert ours == baseline.transcribe(sound) != baseline.transcribe(other)
