"""The README's chart."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

Point = tuple[int, float]
"""Peak bytes, and tokens a second."""
GIB, BLUE, ORANGE = 1 << 30, "#2a6fdb", "#d9730d"


def speed_against_memory(ours: Sequence[Point], theirs: Point, path: Path) -> None:
    """Draw our budgets beside PyTorch's one point."""
    plt = import_module("matplotlib.pyplot")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for name, points, colour in (
        ("zeroshard", ours, BLUE),
        ("PyTorch", [theirs], ORANGE),
    ):
        sizes, speeds = [p[0] / GIB for p in points], [p[1] for p in points]
        axes.plot(sizes, speeds, "o-", color=colour)
        above = {"xytext": (0, 9), "textcoords": "offset points", "ha": "center"}
        axes.annotate(name, (sizes[-1], speeds[-1]), color=colour, **above)
    axes.set(
        title="Fine-tuning GPT-2 small, at batch 8",
        xlabel="peak memory, GiB",
        ylabel="tokens a second",
        xlim=(0, 1.1 * theirs[0] / GIB),
        ylim=(0, 1.2 * max(speed for _, speed in [*ours, theirs])),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
