"""A checkpoint whose thinker and talker stop by themselves."""

import pytest

from omni_demo.conversation import Speech
from omni_demo.measure.random_omni.checkpoint import IDS
from tests.engines.omni.answers import answer, assert_matches, changed, emptied, reference_for
from tests.engines.omni.inputs import asking, picture
from tests.tiny.omni import write_omni

pytestmark = pytest.mark.slow

QUESTION = asking(picture())


def newest(tokens):
    """The token whose first appearance is the latest."""
    return list(dict.fromkeys(tokens))[-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reference):
    """Each stop token's logit is made a little higher than that of a token known to come up."""
    tokens = reference.think(QUESTION, 14).reply.tokens
    thought = reference.think(QUESTION, tokens.index(newest(tokens)))
    codes = reference.talk(thought, "Chelsie").tokens[:-4]

    def add_stops(weights):
        text, speech = weights["thinker.lm_head.weight"], weights["talker.codec_head.weight"]
        text[IDS["<|im_end|>"]] = 1.001 * text[newest(tokens)]
        speech[8294] = 1.001 * speech[newest(codes)]

    folder = tmp_path_factory.mktemp("ending")
    write_omni(folder, add_stops)
    return folder


@pytest.fixture(scope="module", params=["vllm", "torch"])
def engine(load_shared, profile, folder, request):
    pytest.importorskip(request.param)
    return load_shared(changed(profile, model=str(folder / "omni"), host=request.param))


async def test_text_and_speech_end_where_the_reference_does(engine, folder, profile):
    got = await answer(engine, QUESTION, 100)
    assert_matches(got, reference_for(changed(profile, model=str(folder / "omni"))), QUESTION, 100)
    written, spoken = got.done.reply_tokens, len(got.trace("talker").tokens)
    assert got.done.finish == "stop"
    assert 1 < written < spoken < profile.talker.max_codes(written)
    assert len(got.samples) == 480 * spoken
    assert not got.told
    await emptied(engine)


async def test_an_empty_reply_ends_without_speech(engine, monkeypatch):
    first = (await answer(engine, QUESTION, 1)).trace("thinker").tokens[0]
    monkeypatch.setattr(engine._prompter, "stop_tokens", (first,))
    got = await answer(engine, QUESTION)
    assert (got.text, got.all(Speech), got.done.finish) == ("", [], "stop")
    await emptied(engine)


async def test_a_voice_that_stops_at_once_leaves_the_text_whole(engine, monkeypatch):
    whole = await answer(engine, QUESTION, 100)
    monkeypatch.setattr(engine.pipeline.talker, "_stop_codes", whole.trace("talker").tokens[:1])
    got = await answer(engine, QUESTION, 100)
    assert (got.text, got.speech) == (whole.text, [])
    assert "stopped before the end" in got.told
    await emptied(engine)
