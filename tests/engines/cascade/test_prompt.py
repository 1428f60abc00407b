import numpy as np

from omni_demo.engines.cascade.onnx_writer import labels
from omni_demo.engines.cascade.prompt import Wording
from omni_demo.engines.cascade.smolvlm import PrefixCache
from omni_demo.media import Clip, Picture, Sound
from tests.engines.cascade.asking import chat

GREY = np.full((288, 512, 3), 128, np.uint8)


def test_control_tokens_stay_text_wherever_they_come_from(pipeline):
    layout, typed = pipeline.writer.layout, "<end_of_utterance><image><|im_start|><global-img>"
    sound = Sound("x", np.zeros(1, np.float32))
    ids = layout.positions(chat(typed, sound), Wording(typed, "", {sound.digest: typed}))
    controls = [id_ for id_ in ids if id_ in layout.tokenizer.get_added_tokens_decoder()]
    assert controls == [ids[0], layout.end, layout.end]
    assert layout.tokenizer.decode(ids).count(typed) == 3


def test_the_same_frames_with_other_words_make_another_prompt(pipeline):
    sound = Sound("x", np.zeros(1, np.float32))
    question = chat("What?", Clip("x", (GREY,), (0,), 1, 9, 9, sound))
    yes, no = (
        labels(pipeline.writer.layout.positions(question, Wording("", "", {sound.digest: words})))
        for words in ("Yes.", "No.")
    )
    assert yes != no and yes[:80] == no[:80]


def test_the_same_picture_twice_is_shown_twice(pipeline):
    picture = Picture("x", GREY, 9, 9)
    prompt = pipeline.writer.layout.positions(chat("Same?", picture, picture), Wording("", "", {}))
    assert sum(isinstance(position, tuple) for position in prompt) == 2 * 64


def test_kept_keys_and_values_stay_within_their_bytes_and_the_oldest_go_first(pipeline):
    model = pipeline.writer.model
    prefixes = PrefixCache(model, cache_bytes=500_000)  # six positions
    for prompt in ([1, 2], [1, 2, 3], [4, 5], [6, 7], list(range(10, 20))):
        with prefixes.resume(prompt, len(prompt)) as kv:
            unread = prompt[len(kv.labels) :]
            kv.read(unread, model.embeddings[unread])
    assert {key.labels for key in prefixes.kept} == {(4, 5), (6, 7)}
    assert sum(memory.nbytes for memory in prefixes.kept.values()) <= 500_000
