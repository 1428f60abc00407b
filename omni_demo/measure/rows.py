"""One line of a benchmark's report."""

from dataclasses import dataclass

from omni_demo.errors import EngineError


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float
    baseline: float
    ratio: float  # above 1 is better

    @classmethod
    def cost(cls, name: str, unit: str, ours: float, baseline: float) -> "Row":
        """A figure of which less is better."""
        return cls(name, unit, ours, baseline, baseline / ours)

    @classmethod
    def rate(cls, name: str, unit: str, ours: float, baseline: float) -> "Row":
        """A figure of which more is better."""
        return cls(name, unit, ours, baseline, ours / baseline)

    @property
    def line(self) -> str:
        return (
            f"{self.name}: {self.ours:.4g} {self.unit}; "
            f"transformers {self.baseline:.4g}; ratio {self.ratio:.2f}"
        )


def within(what: str, error: float, bound: float) -> str:
    """The line for an error, which is raised if it is past its bound."""
    line = f"{what} off by {error:.1g} (at most {bound})"
    if not error <= bound:  # so that NaN fails
        raise EngineError(line)
    return line
