"""Comparisons, and the table of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles

HEADING = "| work | zeroshard | beside | its time | ratio | target |\n|" + "---|" * 6
MIB = 1 << 20


def duration(seconds: float) -> str:
    """Return a time, to three figures."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def spread(values: Sequence[float], form: str) -> str:
    """Return the median of some values, and their quartiles."""
    low, middle, high = quantiles(values, method="inclusive")
    return f"{middle:{form}} ({low:{form}}\N{EN DASH}{high:{form}})"


@dataclass(frozen=True)
class Row:
    """The seconds that the same work took two sides, turn by turn."""

    work: str
    ours: Sequence[float]
    beside: str
    theirs: Sequence[float]
    target: float = 0
    """The least ratio, or 0 if there is none."""

    @property
    def ratios(self) -> list[float]:
        """How many times as fast we were in each turn."""
        return [t / o for o, t in zip(self.ours, self.theirs, strict=True)]

    @property
    def met(self) -> bool:
        """Whether the median ratio reaches the target."""
        return median(self.ratios) >= self.target

    def __str__(self) -> str:
        ours, theirs = duration(median(self.ours)), duration(median(self.theirs))
        target = f"{self.target:g}" if self.target else ""
        target += "" if self.met else ", **not met**"
        cells = self.work, ours, self.beside, theirs, spread(self.ratios, ".2f"), target
        return f"| {' | '.join(cells)} |"


@dataclass(frozen=True)
class Note:
    """A finding that is not a ratio of times."""

    text: str
    met: bool = True

    def __str__(self) -> str:
        return f"- {self.text}{'' if self.met else ': **not met**'}"


Result = Row | Note
