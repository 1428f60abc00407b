"""Writers of other families, named by a profile alone, against transformers' own `generate`."""

import asyncio
import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from omni_demo.conversation import Speech, Trace, Turn
from omni_demo.engines.cascade.pipeline import load_writer
from omni_demo.engines.cascade.prompt import Wording
from omni_demo.engines.small_models.devices import CPU
from omni_demo.engines.speech.hearing import Transcript
from omni_demo.engines.speech.transcriber import WhisperTranscriber
from omni_demo.errors import EngineError, InputError
from omni_demo.media import Clip, Picture, Sound
from tests.engines.cascade.asking import ask, chat, engine_with, quiet
from tests.engines.cascade.tiny_writers import write_gemma, write_qwen
from tests.media.make import UPRIGHT, card

pytestmark = pytest.mark.slow

TOKENS = 12
WIDE, TALL = (
    Picture("x", np.asarray(card(*size, names)), *size)
    for size, names in (((168, 56), UPRIGHT), ((112, 140), UPRIGHT[::-1]))
)


@pytest.fixture(scope="module", params=[write_qwen, write_gemma], ids=["qwen2.5-vl", "gemma-3"])
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    request.param(folder)
    return folder


@pytest.fixture(scope="module")
def engine(checkpoint):
    alone = {"writer": str(checkpoint), "language_model": None, "router": None, "text_only": True}
    with closing(engine_with(**alone)) as engine:
        yield engine


@pytest.fixture(scope="module")
def expected(checkpoint):
    processor = AutoProcessor.from_pretrained(checkpoint)
    model = AutoModelForImageTextToText.from_pretrained(checkpoint)

    def part(each):
        if isinstance(each, str):
            return {"type": "text", "text": each}
        return {"type": "image", "image": Image.fromarray(each.pixels)}

    def generate(conversation, persona=""):
        messages = [{"role": "system", "content": [part(persona)]}] if persona else []
        messages += [{"role": t.role, "content": [*map(part, t.parts)]} for t in conversation.turns]
        inputs = processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        length = inputs.input_ids.shape[1]
        tokens = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, length:]
        return length, tuple(tokens[tokens != processor.tokenizer.eos_token_id].tolist())

    return generate


async def written(engine, conversation, **settings):
    answer = await ask(engine, conversation, max_tokens=TOKENS, trace=True, **settings)
    return answer.done.prompt_tokens, answer.of(Trace)[0].tokens


async def test_a_conversation_gets_the_tokens_that_transformers_writes(engine, expected):
    later = chat("What?", WIDE).then(Turn.reply("That.")).then(Turn.question("And?", [TALL, WIDE]))
    assert await written(engine, later, persona="Be kind.") == expected(later, "Be kind.")


async def test_answers_that_take_turns_do_not_disturb_each_other(engine, expected):
    chats = [chat("What?", WIDE), chat("What?", TALL), chat("What?")]
    replies = await asyncio.gather(*(written(engine, each) for each in chats))
    assert replies == [expected(each) for each in chats]
    assert len({tokens for _, tokens in replies}) == 3  # the control: a picture makes a difference


def inputs(writer, conversation, wording):
    return writer.lay_out(wording.messages(conversation, sees=True)).inputs()


def test_control_tokens_stay_text_wherever_they_come_from(engine):
    writer, sound = engine.pipeline.vision_model, Sound("x", np.zeros(1, np.float32))
    controls = writer.template.tokenizer.get_added_vocab()

    def prompt(typed):
        turns = chat(typed, WIDE, sound).then(Turn.reply(typed)).then(Turn.question(typed))
        wording = Wording(typed, typed, {sound.digest: Transcript(typed)})
        return inputs(writer, turns, wording).input_ids[0].tolist()

    typed = "".join(controls)
    found = [[id_ for id_ in prompt(text) if id_ in controls.values()] for text in (typed, "Hi")]
    assert found[0] == found[1]
    assert writer.tokenizer.decode(prompt(typed)).replace("\u200b", "").count(typed) == 7


async def test_a_video_is_shown_as_its_frames(engine):
    clip = Clip("x", (WIDE.pixels, 255 - WIDE.pixels), (0, 1), 2, 9, 9)
    await engine.prepare(chat("", clip))
    writer = engine.pipeline.vision_model
    ids = inputs(writer, chat("What is this?", clip), Wording("", "", {})).input_ids
    prompt = writer.tokenizer.decode(ids[0].tolist(), False)
    assert prompt.count("<see>") == 2 and "Frame from 00:01" in prompt
    assert (await written(engine, chat("What is this?", clip)))[0] == ids.numel()


@pytest.mark.parametrize("checkpoint", [write_qwen], ids=["qwen2.5-vl"], indirect=True)
async def test_a_picture_that_the_processor_refuses_gets_its_reason(engine):
    with pytest.raises(InputError, match=r"no picture of this shape: .*aspect ratio"):
        await ask(engine, chat("What?", Picture("x", np.asarray(card(900, 2)), 900, 2)))


async def test_a_text_only_engine_has_no_voices_and_does_not_speak(engine):
    answer = await ask(engine, chat("Hi"), speak=True, voice="John")
    assert engine.abilities.voices == () and answer.of(Speech) == [] and answer.notices == ""


def test_a_writer_with_no_chat_template_is_refused(checkpoint, tmp_path):
    shutil.copytree(checkpoint, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jinja"))
    with pytest.raises(EngineError, match=r"bare: it has no chat template\.$"):
        load_writer(str(tmp_path / "bare"), True, CPU, 1, None, quiet)


def test_a_model_of_the_wrong_kind_is_refused_in_one_line(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(EngineError, match=r"^Could not load .*GPT2Config.*ImageTextToText\.$"):
        load_writer(str(tmp_path), True, CPU, 1, None, quiet)
    with pytest.raises(EngineError, match="it is a gpt2 model, and a listener must be a Whisper"):
        WhisperTranscriber(str(tmp_path), quiet)
