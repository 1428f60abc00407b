"""How much input is taken (Limits), and how much of it a model is shown (Budget)."""

from pydantic import PositiveFloat, PositiveInt

from omni_demo.yaml_files import Section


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
    """For a model that takes only a few frames, and is told the time of each."""

    candidate_frames: PositiveInt = 32  # of which it is shown those that differ most
