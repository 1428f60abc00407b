"""The panel under an answer: what the model was given, and where the time went."""

from dataclasses import dataclass

import numpy as np

from omni_demo.conversation import Conversation, Done, Span, Timings
from omni_demo.media import Clip, Document, Media, Picture, Samples, Sound
from omni_demo.web.attachments import write_thumbnail
from omni_demo.web.chat import Exchange
from omni_demo.web.markup import render


@dataclass(frozen=True)
class Track:
    """One medium on its timeline."""

    name: str
    summary: str
    frames: list[tuple[str, float | None]]  # each one's address, and its second
    levels: list[float]
    seconds: float | None


@dataclass(frozen=True)
class Unfinished:
    """What the page itself saw of an answer that was cut off before the engine's own report."""

    given: Conversation
    timings: Timings


def render_inside(exchange: Exchange, outcome: Done | Unfinished, context_tokens: int) -> str:
    """Also writes the frames' thumbnails into the exchange's folder. Blocks."""
    *earlier, latest = outcome.given.turns
    stages: dict[str, list[Span]] = {}
    for span in outcome.timings.spans:
        stages.setdefault(span.stage, []).append(span)
    return render(
        "inside",
        tracks=[_track(media, exchange, place) for place, media in enumerate(latest.media)],
        earlier_turns=len(earlier),
        earlier_names=[media.name for turn in earlier for media in turn.media],
        heard=exchange.heard,
        timings=outcome.timings,
        done=outcome if isinstance(outcome, Done) else None,
        stages=stages,
        context_tokens=context_tokens,
    )


def levels(samples: Samples, bars: int) -> list[float]:
    """The peak of each of `bars` equal spans, as a share of the highest."""
    peaks = [max(s.max(initial=0), -s.min(initial=0)) for s in np.array_split(samples, bars)]
    highest = max(*peaks, 0.01)
    return [round(float(peak / highest), 2) for peak in peaks]


def _track(media: Media, exchange: Exchange, place: int) -> Track:
    if isinstance(media, Sound):
        summary = f"{media.seconds:.1f} s of sound"
        return Track(media.name, summary, [], levels(media.samples, 120), media.seconds)
    if isinstance(media, Document):
        return Track(media.name, f"{len(media.text):,} characters of text", [], [], None)
    stills = (media.pixels,) if isinstance(media, Picture) else media.frames
    urls = []
    for index, pixels in enumerate(stills):
        name = f"frame-{place}-{index}.jpg"
        write_thumbnail(exchange.folder.path / name, pixels, side=240)
        urls.append(f"{exchange.folder.url}/{name}")
    height, width, _ = stills[0].shape
    if not isinstance(media, Clip):
        return Track(media.name, f"{width} by {height} pixels", [(urls[0], None)], [], None)
    count = "1 frame" if len(urls) == 1 else f"{len(urls)} frames"
    sound = media.soundtrack
    return Track(
        media.name,
        f"{count} of {width} by {height} pixels, {'with' if sound else 'no'} sound",
        list(zip(urls, media.times, strict=True)),
        levels(sound.samples, 120) if sound else [],
        media.seconds,
    )
