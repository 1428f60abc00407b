"""How much input is taken (Limits), how much a model is shown (Budget), and what is said of it."""

import re

from pydantic import PositiveFloat, PositiveInt

from omni_demo.errors import InputError
from omni_demo.yaml_files import Section

PADDING_SECONDS = 0.5  # encoders add a little

# The reader puts the file's name in front of every notice and refusal.
DAMAGED = "it is damaged or cut short, so only the part that can be read was used."
UNREADABLE = "it is too damaged to read."


class Limits(Section):
    file_bytes: PositiveInt = 2_000_000_000
    picture_pixels: PositiveInt = 250_000_000
    recording_seconds: PositiveFloat = 3 * 3600
    files_per_turn: PositiveInt = 32
    characters_per_turn: PositiveInt = 100_000
    waiting_answers: PositiveInt = 32


class Budget(Section):
    picture_pixels: PositiveInt
    frame_pixels: PositiveInt
    frame_tokens: PositiveInt  # what one frame of `frame_pixels` costs the model
    video_tokens: PositiveInt  # for the frames of one video
    frames_per_second: PositiveFloat

    @property
    def max_frames(self) -> int:
        return max(1, self.video_tokens // self.frame_tokens)


class SelectiveBudget(Budget):
    """For a model that takes only a few frames, with their times, and reads by OCR."""

    candidate_frames: PositiveInt = 32  # of which it is shown those that differ most
    ocr_pixels: PositiveInt = 4_000_000  # small print needs more than the model is shown


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.3g} h"
    return f"{seconds / 60:.3g} min" if seconds >= 120 else f"{seconds:.3g} s"


def check_length(seconds: float, limits: Limits) -> None:
    if seconds > limits.recording_seconds + PADDING_SECONDS:
        raise InputError(f"it is longer than the limit of {duration(limits.recording_seconds)}.")


def check_pixels(pixels: int, limits: Limits) -> None:
    if pixels > limits.picture_pixels:
        raise too_many_pixels(limits)


def too_many_pixels(limits: Limits) -> InputError:
    return InputError(f"it is larger than the limit of {limits.picture_pixels / 1e6:g} megapixels.")


def too_many_bytes(limits: Limits) -> InputError:
    return InputError(f"it is larger than the limit of {size_in_words(limits.file_bytes)} a file.")


def size_in_words(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:g} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:g} MB"


def safe_file_name(name: str) -> str:
    """A visitor's name for a file, made fit for any disk and any archive."""
    return re.sub(r"[^\w.-]+", "-", name)[-50:].strip(".-") or "file"
