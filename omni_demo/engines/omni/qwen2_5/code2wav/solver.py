"""Integrates the DiT's flow from noise, at time 0, to a mel spectrogram, at time 1."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from omni_demo.engines.omni.qwen2_5.code2wav.units import BLOCK_FRAMES, MELS

SolverName = Literal["rk4", "midpoint", "euler"]


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta method."""

    stages: Sequence[Sequence[float]]  # each evaluation's mix of the slopes before it
    result: Sequence[float]  # the step's mix of all its slopes


TABLEAUS: dict[SolverName, Tableau] = {
    # The 3/8 rule, which is the model's stock solver.
    "rk4": Tableau([[], [1 / 3], [-1 / 3, 1], [1, -1, 1]], [1 / 8, 3 / 8, 3 / 8, 1 / 8]),
    "midpoint": Tableau([[], [1 / 2]], [0, 1]),
    "euler": Tableau([[]], [1]),
}


class Solver:
    def __init__(self, name: SolverName, steps: int) -> None:
        if name not in TABLEAUS:
            raise ValueError(f"The solver must be one of {', '.join(TABLEAUS)}, not {name!r}.")
        if steps < 1:
            raise ValueError(f"The solver needs at least one step, not {steps}.")
        self._tableau = TABLEAUS[name]
        even = torch.linspace(0, 1, steps + 1)
        grid = even - (torch.cos(torch.pi / 2 * even) - 1 + even)  # swayed: short steps first
        self._step_sizes: list[float] = grid.diff().tolist()
        offsets = torch.tensor([float(sum(mix)) for mix in self._tableau.stages])
        self.times = (grid[:-1, None] + grid.diff()[:, None] * offsets).flatten()  # (evaluations,)

    def solve(self, velocity: Callable[[int, Tensor], Tensor], state: Tensor) -> Tensor:
        """`velocity` is given each evaluation's index in `times`, and the state there."""
        for step, size in enumerate(self._step_sizes):
            slopes: list[Tensor] = []
            for evaluation, mix in enumerate(
                self._tableau.stages, step * len(self._tableau.stages)
            ):
                slopes.append(velocity(evaluation, _moved(state, slopes, mix, size)))
            state = _moved(state, slopes, self._tableau.result, size)
        return state


def _moved(state: Tensor, slopes: Sequence[Tensor], mix: Sequence[float], size: float) -> Tensor:
    for slope, share in zip(slopes, mix, strict=True):
        state = state.add(slope, alpha=share * size)
    return state


def noise(seed: int, frames: int, first_block: int = 0) -> Tensor:
    """(frames, mels) of starting noise. A frame's noise depends only on the seed and its place."""
    blocks = torch.empty(-(-frames // BLOCK_FRAMES), BLOCK_FRAMES, MELS)
    generator = torch.Generator()
    for index, block in enumerate(blocks, first_block):
        block.normal_(generator=generator.manual_seed(zlib.crc32(f"{seed}/{index}".encode())))
    return blocks.flatten(0, 1)[:frames]
