"""The engine against transformers with peft, on the tiny checkpoint."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from omni_demo.conversation import Trace, Turn
from omni_demo.engines.granite.decoder import Generation
from omni_demo.engines.granite.transcriber import cut
from omni_demo.engines.granite.wording import TRANSCRIBE, WRITING_SYSTEM
from omni_demo.hosts.protocol import Prompt
from omni_demo.measure.granite_reference import GraniteReference
from tests.engines.granite.answers import (
    DIRECTIONS,
    QUESTION,
    VOICEMAIL,
    ask,
    batches,
    chat,
    unheard,
    with_sound,
)
from tests.engines.omni.answers import LOGPROB_BOUND


@pytest.fixture(scope="module")
def reference(profile):
    return GraniteReference(profile)


def errors(reference, answer, **options):
    """The largest difference in log-probability, for each trace."""
    traces = answer.all(Trace)
    scores = reference.score(answer.done.given, traces, **options)
    return [
        np.abs(np.subtract(trace.logprobs, score.logprobs)).max()
        if list(trace.tokens) == score.favourites
        else np.inf
        for trace, score in zip(traces, scores, strict=True)
    ]


def decoded(engine, prompt, tokens=12):
    return list(engine.decoder.submit(Generation(prompt, tokens, threading.Event())))


@pytest.mark.parametrize(
    ("conversation", "stages"),
    [
        (chat("What is the capital of Peru?"), "write"),
        (chat("", QUESTION), "listen write"),
        (chat("Compare these.", DIRECTIONS, QUESTION), "listen listen write"),
        pytest.param(
            chat("Sum it up.", unheard(VOICEMAIL, 40)),
            "listen listen write",
            marks=pytest.mark.slow,
        ),
        (chat("Translate this into French.", DIRECTIONS), "listen translate"),
        (
            chat("", QUESTION).then(Turn.reply("Blue.")).then(Turn.question("And?", [VOICEMAIL])),
            "listen listen write",
        ),
    ],
    ids=["text", "sound", "two recordings", "long", "translation", "second turn"],
)
async def test_both_passes_match_and_the_other_adapter_setting_does_not(
    engine, reference, conversation, stages
):
    answer = await ask(engine, conversation, trace=True, max_tokens=64)
    assert [trace.stage for trace in answer.all(Trace)] == stages.split()
    assert max(errors(reference, answer)) < LOGPROB_BOUND
    assert min(errors(reference, answer, swap_adapter=True)) == np.inf  # other tokens


async def test_a_persona_reaches_the_second_pass(engine, reference):
    answer = await ask(engine, chat("", QUESTION), trace=True, persona="Be a pirate.")
    assert max(errors(reference, answer, persona="Be a pirate.")) < LOGPROB_BOUND
    assert errors(reference, answer)[-1] > 100 * LOGPROB_BOUND


async def test_generate_chooses_the_same_tokens_and_the_same_adapter_setting(engine, reference):
    ((speech, _),) = cut(QUESTION)
    messages = [("system", WRITING_SYSTEM), ("user", "Hello.")]
    for inputs, conversation in [
        (reference.listening(speech), chat("", QUESTION)),
        (reference.inputs(messages), chat("Hello.")),
    ]:
        tokens = (await ask(engine, conversation, trace=True)).all(Trace)[0].tokens
        theirs = reference.model.generate(**inputs, max_new_tokens=len(tokens), do_sample=False)
        assert theirs[0, inputs["input_ids"].shape[1] :].tolist() == list(tokens)


async def test_unequal_recordings_and_text_in_one_batch_give_what_they_give_alone(
    engine, reference
):
    conversations = [chat("", unheard(VOICEMAIL, seconds)) for seconds in (2, 3.3, 7)]
    with batches(engine, together=4) as steps:
        answers = await asyncio.gather(
            *(ask(engine, one, trace=True) for one in [*conversations, chat("Name a bird.")])
        )
    mixed = max(steps, key=len)
    assert len({one.prompt.pieces[0].length for one in with_sound([mixed])}) == 3
    assert len(mixed) == 4
    for answer in answers:
        assert max(errors(reference, answer)) < LOGPROB_BOUND


@torch.inference_mode()
def test_the_encoder_ignores_its_neighbours_where_the_stock_one_hears_their_padding(engine):
    model = engine.decoder.host.model
    audios = [
        engine.prompter.listening(one.samples.copy(), "").pieces[0] for one in (QUESTION, VOICEMAIL)
    ]
    features = [audio.inputs["features"].to(model.projector.query.device) for audio in audios]
    (alone,) = model.embed_multimodal(features=features[:1])
    torch.testing.assert_close(model.embed_multimodal(features=features)[0], alone)
    stock = super(type(model), model).embed_multimodal(
        input_features=features, audio_embed_sizes=torch.tensor([one.length for one in audios])
    )
    assert (stock[0] - alone).abs().max() > 0.01


def test_the_prefix_cache_serves_each_adapter_setting_only_its_own(engine, reference):
    prompt = engine.prompter.listening(unheard(QUESTION).samples, TRANSCRIBE)
    same_opening = Prompt(prompt.tokens[: prompt.pieces[0].offset])
    decoded(engine, prompt)
    with batches(engine) as steps:
        without = decoded(engine, same_opening)
    assert steps[0][0][1] <= 32  # the one block that every prompt without sound begins with
    with batches(engine) as steps:
        decoded(engine, engine.prompter.listening(unheard(QUESTION).samples, TRANSCRIBE))
    assert steps[0][0][1] >= 128

    inputs = {"input_ids": torch.tensor(same_opening.tokens)[None], "attention_mask": None}
    score = reference._forced(inputs, [one.id for one in without], adapter=False)
    np.testing.assert_allclose([one.logprob for one in without], score.logprobs, atol=LOGPROB_BOUND)


def test_other_sound_of_the_same_length_misses_the_caches(engine):
    first, second = (
        engine.prompter.listening(sound.samples[:32000].copy(), TRANSCRIBE)
        for sound in (QUESTION, DIRECTIONS)
    )
    assert np.array_equal(first.tokens, second.tokens)
    tokens = [[one.id for one in decoded(engine, prompt)] for prompt in (first, second)]
    assert tokens[0] != tokens[1]
    same_key = replace(second, pieces=(replace(second.pieces[0], key=first.pieces[0].key),))
    assert [one.id for one in decoded(engine, same_key)] == tokens[0]
