"""What the code2wav tests have in common."""

import random

import torch

from omni_demo.engines.omni.qwen2_5.code2wav import Code2Wav
from omni_demo.measure.random_omni.token2wav import random_voice

# Bounds on relative error.
EXACT = 1e-5
CHUNKED_VOCODER = 5e-5
BFLOAT16 = 2e-2
STREAMED = 0.05


def error(ours, reference):
    assert ours.shape == reference.shape
    return float((ours - reference).norm() / reference.norm())


def some_codes(count):
    return random.Random(count).choices(range(8194), k=count)


def build(token2wav, weights=None, device="cpu", dtype=torch.float32, **options):
    weights = token2wav.state_dict() if weights is None else weights
    return Code2Wav(token2wav.config.to_dict(), weights, device=device, dtype=dtype, **options)


def opened(code2wav, codes, voice=0, seed=0):
    stream = code2wav.open(code2wav.voice(**random_voice(voice)), seed)
    stream.feed(codes)
    stream.end()
    return stream


def chunks_of(code2wav, stream):
    while stream.ready:
        yield code2wav.step([stream])[0]


def speak(code2wav, codes, voice=0, seed=0):
    return torch.cat(list(chunks_of(code2wav, opened(code2wav, codes, voice, seed))))


def converse(code2wav, lengths):
    """Each length's waveform, from conversations that start in turn and so share uneven batches.

    Conversation n has voice n and seed n.
    """
    waiting = [opened(code2wav, some_codes(length), n, n) for n, length in enumerate(lengths)]
    sounds = {stream: [] for stream in waiting}
    active = []
    while waiting or active:
        active = active + waiting[:2]
        del waiting[:2]
        for stream, sound in zip(active, code2wav.step(active), strict=True):
            sounds[stream].append(sound)
        active = [stream for stream in active[1:] + active[:1] if not stream.done]
    return [torch.cat(chunks) for chunks in sounds.values()]


def speak_alone(code2wav, lengths):
    """What `converse` must give."""
    return [speak(code2wav, some_codes(length), n, n) for n, length in enumerate(lengths)]
