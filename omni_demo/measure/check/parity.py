"""Agreement with transformers, teacher-forced: the reference scores what the engine chose.

A trace's log-probabilities are raw, from before any penalty or temperature. So it does not matter
that the engine samples, and one different choice cannot grow into a different answer.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from omni_demo.conversation import Answer, Conversation, Settings, Trace, Turn
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.engines.omni.sources import QWEN2_5, QWEN3, Family
from omni_demo.engines.protocol import Progress
from omni_demo.errors import EngineError
from omni_demo.measure.check.engine_process import EngineProcess
from omni_demo.measure.check.report import Finding
from omni_demo.measure.check.speech import samples
from omni_demo.measure.granite_reference import GraniteReference
from omni_demo.measure.omni_reference import OmniReference
from omni_demo.measure.qwen3_reference import Frames, Qwen3Reference
from omni_demo.media import Reader, Samples
from omni_demo.presets import ASSETS
from omni_demo.profiles import GraniteProfile, OmniProfile

# docs/check.md has the measurements that these come from. AWQ needs none of its own, because the
# reference unpacks the same weights.
BOUNDS = {"float32": 0.001, "bfloat16": 0.08, "fp8": 0.3}
MEDIA_BOUNDS = {"float32": 0.001, "bfloat16": 0.3}
WORST_TO_MEAN = 15  # one token may be this many times as far off as the mean may
SPECTRUM_BOUND = 0.15  # what streaming changes outweighs any rounding
PREDICTOR_TOP_K = 50  # of 2,048, so nearly all codes of a wrong predictor fall outside it
UNLIKELY_BOUND = 0.05
SPECTRUM_WINDOW = 512  # samples

QUESTION = "Describe all of this in your own words."
OMNI_FILES = ("sign.jpg", "rocket.mp4", "what-is-flying.mp3")
GRANITE_FILES = ("voicemail.mp3",)
REPLY_TOKENS = 48
REFERENCES: dict[Family, Any] = {QWEN2_5: OmniReference, QWEN3: Qwen3Reference}


def parity(
    profile: OmniProfile | GraniteProfile, engine: EngineProcess, reader: Reader, progress: Progress
) -> Iterator[Finding]:
    """Closes the engine, whose memory the reference takes."""
    progress("Comparing with transformers", None)
    reply = engine.ask(*probe(profile, reader))
    engine.close()
    torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if isinstance(profile, GraniteProfile):
        yield from granite_parity(GraniteReference(profile, device), reply, profile)
        return
    checkpoint = open_checkpoint(profile, progress).download()
    reference = REFERENCES[checkpoint.sources.family](checkpoint, profile, device, frugal=True)
    yield from omni_parity(reference, reply, profile, next(iter(engine.abilities.voices), None))


def probe(profile: OmniProfile | GraniteProfile, reader: Reader) -> tuple[Conversation, Settings]:
    """One question with every kind of input, answered with the profile's own sampling."""
    files = OMNI_FILES if isinstance(profile, OmniProfile) else GRANITE_FILES
    question = Turn.question(QUESTION, [reader.read(ASSETS / name) for name in files])
    settings = Settings(max_tokens=min(profile.max_tokens, REPLY_TOKENS), trace=True)
    return Conversation((question,)), settings


def omni_parity(
    reference: Any, reply: Answer, profile: OmniProfile, voice: str | None
) -> Iterator[Finding]:
    """Each stage reads what the engine's stage before it made, so a fault shows where it is."""
    assert reply.done
    written, bound = _trace(reply, "thinker"), BOUNDS[profile.quantization or profile.dtype]
    thought = reference.think_forced(reply.done.given, written.tokens)
    if (prompt := len(thought.prompt_rows)) != reply.done.prompt_tokens:
        raise EngineError(
            f"The prompt has {reply.done.prompt_tokens} tokens, and the reference's has {prompt}."
        )
    yield _logprobs(written, thought.reply.logprobs, bound)
    if voice is None:
        return

    rows = torch.as_tensor(written.rows).to(thought.prompt_rows)  # (prompt + reply, hidden)
    ours = replace(thought, prompt_rows=rows[:prompt], reply_rows=rows[prompt:])
    errors = _relative_errors(ours.prompt_rows, thought.prompt_rows)
    for part, judged in (
        ("prompt", errors[~thought.is_media]),
        ("reply", _relative_errors(ours.reply_rows, thought.reply_rows)),
    ):
        what = f"Mean relative error of {len(judged)} rows of text handed to the talker"
        yield _within(f"{part} rows", what, float(judged.mean()), bound)
    # A trained vision encoder magnifies rounding in some patches, so these are judged more loosely.
    judged = errors[thought.is_media]
    what = f"Median relative error of {len(judged)} rows of media handed to the talker"
    yield _within(
        "media rows", what, float(judged.median()), max(bound, MEDIA_BOUNDS[profile.dtype])
    )

    spoken = _trace(reply, "talker")
    codes = np.asarray(spoken.rows).tolist()
    said = reference.talk_forced(ours, voice, codes)
    yield _logprobs(spoken, said.logprobs, BOUNDS[profile.dtype])
    if isinstance(said, Frames) and said.ranks is not None:
        what = f"Share of {said.ranks.numel()} codes that the reference could not have sampled"
        unlikely = float((said.ranks >= PREDICTOR_TOP_K).float().mean())
        yield _within("code predictor", what, unlikely, UNLIKELY_BOUND)

    got, wanted = _spectrum(samples(reply)), _spectrum(reference.sound(codes, voice))
    error = (got - wanted).norm() / wanted.norm()
    yield _within("code2wav", "Relative error of the spectrogram", float(error), SPECTRUM_BOUND)


def granite_parity(
    reference: GraniteReference, reply: Answer, profile: GraniteProfile
) -> Iterator[Finding]:
    """The first pass has the audio adapter on, and the second has it off."""
    assert reply.done
    traces = [_trace(reply, "listen"), _trace(reply, "write")]
    for trace, score in zip(traces, reference.score(reply.done.given, traces), strict=True):
        yield _logprobs(trace, score.logprobs, BOUNDS[profile.dtype])


def _trace(reply: Answer, stage: str) -> Trace:
    trace = next((trace for trace in reply.traces if trace.stage == stage), None)
    if trace is None or not trace.tokens:
        raise EngineError(f"The stage {stage!r} chose no tokens, so there is nothing to compare.")
    return trace


def _relative_errors(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return (got - wanted).norm(dim=1) / wanted.norm(dim=1)


def _logprobs(trace: Trace, wanted: Sequence[float], bound: float) -> Finding:
    gaps, worst_bound = np.abs(np.subtract(trace.logprobs, wanted)), WORST_TO_MEAN * bound
    what = f"Mean gap between the log-probabilities of {len(wanted)} tokens"
    mean = _within(trace.stage, what, float(gaps.mean()), bound)
    return replace(
        mean,
        status=mean.status if gaps.max() <= worst_bound else "fail",
        detail=f"{mean.detail} The largest: {gaps.max():.2g} (at most {worst_bound:g}).",
    )


def _within(part: str, what: str, error: float, bound: float) -> Finding:
    return Finding(
        f"parity {part}",
        "pass" if error <= bound else "fail",  # so that NaN fails
        f"{what}: {error:.2g} (at most {bound}).",
        error if math.isfinite(error) else None,
    )


def _spectrum(sound: Samples | torch.Tensor) -> torch.Tensor:
    """Magnitudes alone: a vocoder's phase can drift with no change that anyone hears."""
    window = torch.hann_window(SPECTRUM_WINDOW)
    sound = torch.as_tensor(sound).cpu()
    return torch.stft(
        sound, len(window), window=window, pad_mode="constant", return_complex=True
    ).abs()
