"""When a speaker's turn starts and ends, for the page's live talk and for Realtime."""

from omni_demo.turns.taker import (
    Backchannel,
    BySilence,
    BySpeech,
    Ended,
    Overlap,
    Paused,
    Resumed,
    Started,
    TurnEvent,
    TurnTaker,
    Utterance,
    transcribed,
)

__all__ = [
    "Backchannel",
    "BySilence",
    "BySpeech",
    "Ended",
    "Overlap",
    "Paused",
    "Resumed",
    "Started",
    "TurnEvent",
    "TurnTaker",
    "Utterance",
    "transcribed",
]
