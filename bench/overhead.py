"""How the engine's own cost grows with tensors, and with ranks."""

from collections.abc import Iterator
from statistics import median

from .results import Note, Result, duration
from .setting import Setting
from .sides import take_turns

# Tensors of 256 weights, and ranks. Each is beside one with fewer.
PAIRS = [((1000, 1), (10_000, 1)), ((1000, 2), (10_000, 2)), ((1000, 8), (1000, 64))]
SLACK = 1.5


def growth(setting: Setting) -> Iterator[Result]:
    """Time a step in which every rank reads each tensor twice, and adds to it."""
    for pair in PAIRS:
        sides = [setting.worker("overhead", tensors=t, ranks=r) for t, r in pair]
        take_turns(sides, turns=15)
        costs = []
        for (tensors, ranks), side in zip(pair, sides, strict=True):
            seconds = median(side["seconds"])
            costs.append(seconds / tensors / ranks)
            yield Note(
                f"tensors {tensors:,}, ranks {ranks}: {duration(seconds)} a step;"
                f" for each tensor and rank, {1e6 * costs[-1]:.2f} µs and"
                f" {median(side['heap']) / tensors / ranks:.0f} bytes of the Go heap",
                costs[-1] <= SLACK * costs[0],
            )
