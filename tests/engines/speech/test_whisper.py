"""Whisper's converted graphs against transformers, on the real weights."""

import asyncio
import threading
from contextlib import closing

import numpy as np
import pytest

from omni_demo.engines.small_models.checkpoints import fetch_checkpoint
from omni_demo.engines.small_models.devices import CPU
from omni_demo.engines.small_models.worker import Worker
from omni_demo.engines.speech.beam_search import log_softmax
from omni_demo.engines.speech.torch_whisper import TorchWhisper
from omni_demo.engines.speech.vad import WINDOW
from omni_demo.engines.speech.whisper import ALL_FRAMES
from tests.engines.cascade.asking import ASSETS, PROFILE, quiet, read

PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
TEXTS = (" The best ideas arrive on long walks", " A river is where we walk today")
MOST_DIVERGENCE = 0.01  # Kullback-Leibler, in nats a token


@pytest.fixture(scope="module")
def features(transcriber):
    samples = read(ASSETS / "dictation.mp3").samples
    return transcriber._features(np.pad(samples, (0, WINDOW - len(samples))), padding=0)


@pytest.fixture(scope="module")
def whispers(transcriber):
    plain = TorchWhisper(fetch_checkpoint(PROFILE.listener, quiet), CPU)
    return {"onnx": transcriber._whisper, "torch": plain}


@pytest.fixture(scope="module")
def encoded(whispers, features):
    return {name: whisper.encode(features) for name, whisper in whispers.items()}


@pytest.fixture(scope="module")
def divergence(whispers, encoded):
    """From transformers reading each text whole, of two beams that change places at each step."""
    tokenizer = whispers["torch"].tokenizer
    prompt, *texts = (tokenizer.encode(t, add_special_tokens=False).ids for t in (PROMPT, *TEXTS))
    steps = list(zip(*texts, strict=True))
    whole = [[prompt + text[: n + 1] for text in texts] for n in range(len(steps))]
    expected = log_softmax(np.stack([encoded["torch"](ALL_FRAMES)(both, [0, 0]) for both in whole]))

    def measure(name, parents):
        step, logits = encoded[name](ALL_FRAMES), []
        step([prompt], [0])
        for number, pair in enumerate(steps):
            order = slice(None, None, -1 if number % 2 else 1)
            tokens = [[token] for token in pair][order]
            logits.append(step(tokens, parents if number else [0, 0])[order])
        return (np.exp(expected) * (expected - log_softmax(np.stack(logits)))).sum(-1).mean()

    return measure


@pytest.mark.parametrize("name", ["onnx", "torch"])
def test_each_beam_goes_on_from_its_own_parent(divergence, name):
    assert divergence(name, parents=[1, 0]) < MOST_DIVERGENCE < divergence(name, parents=[0, 1])


def test_a_decoding_attends_only_to_the_frames_that_it_is_given(whispers, encoded):
    prompt = whispers["torch"].tokenizer.encode(PROMPT, add_special_tokens=False).ids

    def first_token(name, frames):
        return encoded[name](frames)([prompt], [0]).argmax()

    later = np.r_[85:200, -100:0]
    assert first_token("onnx", later) == first_token("torch", later)
    assert first_token("onnx", later) != first_token("onnx", ALL_FRAMES)


@pytest.mark.parametrize("name", ["onnx", "torch"])
@pytest.mark.parametrize("part", ["encoder", "decoder"])
async def test_a_cancelled_job_finishes_no_call_to_whisper(whispers, features, encoded, name, part):
    entered, cancelled, finished = threading.Event(), threading.Event(), []

    def steps():
        entered.set()
        cancelled.wait()
        if part == "encoder":
            whispers[name].encode(features)
        else:
            encoded[name](ALL_FRAMES)([[1]], [0])
        yield finished.append(part)

    with closing(Worker()) as worker:
        job = asyncio.create_task(worker.run(steps(), print))
        await asyncio.to_thread(entered.wait)
        job.cancel()
        await asyncio.wait([job])
        cancelled.set()
        await worker.run((step for step in ()), print)  # its turn comes once the other has ended
    assert finished == []
