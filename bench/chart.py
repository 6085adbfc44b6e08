"""The README's chart."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

Point = tuple[int, float]
"""Peak bytes, and tokens a second."""
GIB = 1 << 30


def speed_against_memory(series: Mapping[str, Sequence[Point]], path: Path) -> None:
    """Draw each side's points, joined."""
    plt = import_module("matplotlib.pyplot")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for name, points in series.items():
        axes.plot(
            [p[0] / GIB for p in points], [p[1] for p in points], "o-", label=name
        )
    axes.margins(0.15)
    axes.set(
        title="Fine-tuning GPT-2 small, at batch 8",
        xlabel="peak memory, GiB",
        ylabel="tokens a second",
        xlim=0,
        ylim=0,
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
