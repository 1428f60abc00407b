"""Chunks of code2wav against transformers' `forward` on the whole utterance."""

from copy import deepcopy
from itertools import accumulate, pairwise

import pytest
import torch
from transformers import Qwen3OmniMoeCode2Wav

from omni_demo.engines.omni.qwen3 import code2wav as module
from omni_demo.engines.omni.qwen3.code2wav import CHUNK_FRAMES, SAMPLE_RATE, Code2Wav
from omni_demo.engines.omni.qwen3.vocoder import Past
from omni_demo.hosts.graphs import Graphed
from tests.engines.omni.code2wav.speech import chunks_of, error
from tests.engines.omni.qwen3.parts import read_part
from tests.traced_graphs import record_a_trace

pytestmark = pytest.mark.slow
EXACT = 1e-4  # relative error, in float32
PAST_THE_WINDOW = 101


@pytest.fixture(scope="module")
def reference(tiny_qwen3_folder):
    config, weights = read_part(tiny_qwen3_folder, "code2wav.")
    model = Qwen3OmniMoeCode2Wav(config.code2wav_config).eval().requires_grad_(False)
    model.load_state_dict(weights)
    return model


@pytest.fixture(scope="module")
def code2wav(reference):
    return build(reference)


def build(reference, config=None, weights=None, max_batch=3):
    config, weights = config or reference.config, weights or reference.state_dict()
    return Code2Wav(config, weights, device="cpu", dtype=torch.float32, max_batch=max_batch)


def some_frames(count):
    return torch.randint(2048, (count, 16), generator=torch.Generator().manual_seed(count))


def whole(reference, count):
    return reference(some_frames(count).T[None])[0, 0]


def opened(code2wav, count):
    stream = code2wav.open()
    stream.feed(some_frames(count).tolist())
    stream.end()
    return stream


def speak(code2wav, count):
    return torch.cat(list(chunks_of(code2wav, opened(code2wav, count))))


def converse(code2wav, counts):
    """Streams that start in turn, and so share batches from different places in their speech."""
    sounds, active, largest = {opened(code2wav, count): [] for count in counts}, [], 0
    waiting = list(sounds)
    while waiting or active:
        active, waiting = active + waiting[:2], waiting[2:]
        made = code2wav.step(active)
        largest = max(largest, sum(len(sound) > 0 for sound in made))
        for stream, sound in zip(active, made, strict=True):
            sounds[stream].append(sound)
        active = [stream for stream in active[1:] + active[:1] if not stream.done]
    assert largest == code2wav._max_batch
    return [torch.cat(chunks) for chunks in sounds.values()]


@pytest.mark.parametrize("count", [1, 2, 5, 24, 25, PAST_THE_WINDOW])
def test_chunks_equal_the_whole_utterance(code2wav, reference, count):
    expected = whole(reference, count)
    assert (expected.abs() < 1).all()  # at the clamp, any two would agree
    assert error(speak(code2wav, count), expected) < EXACT


def test_control_a_window_of_one_frame_more_differs_only_past_the_window(reference):
    config = deepcopy(reference.config)
    config.sliding_window += 1
    ours, expected = speak(build(reference, config), 80), whole(reference, 80)
    seam = 71 * module.SAMPLES_PER_FRAME
    assert error(ours[:seam], expected[:seam]) < EXACT
    assert error(ours[seam:], expected[seam:]) > 10 * EXACT


def test_control_chunks_that_forget_their_past_differ(code2wav, reference, monkeypatch):
    monkeypatch.setattr(module, "Past", lambda before: Past(before * 0))
    assert error(speak(code2wav, 5), whole(reference, 5)) > 100 * EXACT


def test_answers_that_share_batches_each_equal_their_whole_utterance(code2wav, reference):
    counts = [PAST_THE_WINDOW, 3, 40, 1, 11, 33]
    for sound, count in zip(converse(code2wav, counts), counts, strict=True):
        assert error(sound, whole(reference, count)) < EXACT


def test_replays_of_fixed_shapes_equal_the_whole_utterance(reference, monkeypatch):
    monkeypatch.setattr(Graphed, "_record", record_a_trace)
    monkeypatch.setattr(module, "CHUNK_FRAMES", (1, 4))  # tracing is slow
    monkeypatch.setattr(module, "batch_sizes", lambda most: [most])
    graphed = build(reference, max_batch=2)
    graphed._capture_graphs()
    graphed._decode._function = None  # every chunk must be a replay
    counts = [14, 3, 9]
    for sound, count in zip(converse(graphed, counts), counts, strict=True):
        assert error(sound, whole(reference, count)) < EXACT


def test_one_frame_gives_sound_and_frames_on_time_leave_no_gap(code2wav):
    stream, arrivals_s, lengths_s = code2wav.open(), [], []
    assert not stream.ready
    for number, frame in enumerate(some_frames(sum(CHUNK_FRAMES) + 8).tolist()):
        stream.feed([frame])
        for sound in chunks_of(code2wav, stream):
            arrivals_s.append(number * module.FRAME_DEADLINE_S)
            lengths_s.append(len(sound) / SAMPLE_RATE)
    assert arrivals_s[0] == 0
    assert len(arrivals_s) == len(CHUNK_FRAMES) + 1
    for (_, played_s), (arrival_s, _) in pairwise(
        zip(arrivals_s, accumulate(lengths_s), strict=True)
    ):
        assert arrival_s < played_s
    stream.end()
    assert stream.done


def test_a_failed_step_changes_no_stream(code2wav, reference, monkeypatch):
    stream = opened(code2wav, 5)
    first = code2wav.step([stream])
    with monkeypatch.context() as patch:
        patch.setattr(code2wav, "_vocoder", None)  # the transformer has run by then
        with pytest.raises(TypeError):
            code2wav.step([stream])
    assert error(torch.cat([*first, *chunks_of(code2wav, stream)]), whole(reference, 5)) < EXACT


@pytest.mark.parametrize(
    ("frame", "message"),
    [([0] * 15, "16 codes"), ([0] * 15 + [2048], "Code 2048"), ([-1] * 16, "Code -1")],
)
def test_a_bad_frame_is_refused_and_nothing_is_taken(code2wav, frame, message):
    stream = code2wav.open()
    with pytest.raises(ValueError, match=message):
        stream.feed([[0] * 16, frame])
    assert not stream.ready


def test_weights_that_are_missing_or_have_no_place_are_named(reference):
    weights = reference.state_dict()
    with pytest.raises(ValueError, match=r"no place.*extra\.weight"):
        build(reference, weights=weights | {"extra.weight": torch.zeros(1)})
    del weights["decoder.0.conv.bias"]
    with pytest.raises(ValueError, match=r"lacks.*decoder\.0\.conv\.bias"):
        build(reference, weights=weights)
