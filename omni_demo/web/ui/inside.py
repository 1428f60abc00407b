"""The panel under an answer: what the model was given, and where the time went."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from omni_demo.conversation import Conversation, Done, Span, Timings
from omni_demo.media import Clip, Document, Media, Picture, Samples, Sound
from omni_demo.web.ui.attachments import write_thumbnail
from omni_demo.web.ui.exchanges import PageExchange
from omni_demo.web.ui.markup import render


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
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)


def render_inside(
    exchange: PageExchange,
    outcome: Done | Unfinished,
    before_s: Mapping[str, float],
    context_tokens: int,
) -> str:
    """`before_s` holds the stages before the engine's clock started, in their order.

    Also writes the frames' thumbnails into the exchange's folder. Blocks.
    """
    *earlier, latest = outcome.given.turns
    stages: dict[str, list[Span]] = {}
    at_s = -(lead_s := sum(before_s.values()))
    for stage, seconds in before_s.items():
        stages[stage] = [Span(stage, at_s, at_s := at_s + seconds)]
    for span in outcome.timings.spans:
        stages.setdefault(span.stage, []).append(span)
    return render(
        "inside",
        tracks=[
            _track(media, exchange, place, outcome.sizes.get(media.digest))
            for place, media in enumerate(latest.media)
        ],
        earlier_turns=len(earlier),
        earlier_names=[media.name for turn in earlier for media in turn.media],
        heard=exchange.answer.heard,
        timings=outcome.timings,
        done=outcome if isinstance(outcome, Done) else None,
        stages=stages,
        lead_s=lead_s,
        context_tokens=context_tokens,
    )


def levels(samples: Samples, bars: int) -> list[float]:
    """The peak of each of `bars` equal spans, as a share of the highest."""
    peaks = [max(s.max(initial=0), -s.min(initial=0)) for s in np.array_split(samples, bars)]
    highest = max(*peaks, 0.01)
    return [round(float(peak / highest), 2) for peak in peaks]


def _track(media: Media, exchange: PageExchange, place: int, size: tuple[int, int] | None) -> Track:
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
    pixels_text = f"{width} by {height} pixels"
    if size is None:  # another maker's server does not say what it makes of them
        pixels_text += " as sent"
    elif size != (width, height):
        pixels_text = f"{size[0]} by {size[1]} pixels (resized from {width} by {height})"
    if not isinstance(media, Clip):
        return Track(media.name, pixels_text, [(urls[0], None)], [], None)
    count = "1 frame" if len(urls) == 1 else f"{len(urls)} frames"
    sound = media.soundtrack
    return Track(
        media.name,
        f"{count} of {pixels_text}, {'with' if sound else 'no'} sound",
        list(zip(urls, media.times, strict=True)),
        levels(sound.samples, 120) if sound else [],
        media.seconds,
    )
