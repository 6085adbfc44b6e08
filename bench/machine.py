"""The limits of the machine: memory, arithmetic and disk."""

import os
from collections.abc import Iterator

import psutil  # type: ignore[import-untyped]

from .results import Note, Result, spread
from .setting import Setting
from .sides import take_turns

WEIGHTS, OPERATIONS, FILE = 1 << 27, 10**11, 1 << 30
UPDATE_BYTES = 7 * 4
"""An update reads a weight, its gradient and two moments, and writes three of them."""


def limits(setting: Setting) -> Iterator[Result]:
    """Measure each with all processors."""
    stream, fma = setting.limit("stream", WEIGHTS), setting.limit("fma", OPERATIONS)
    disk = setting.worker("disk", dir=setting.scratch, bytes=FILE)
    take_turns([stream, fma, disk], turns=5, warm_up=1)
    yield Note(f"processors: {len(os.sched_getaffinity(0))}")
    for name, amount, seconds in (
        ("memory stream, GB/s", UPDATE_BYTES * WEIGHTS, stream["seconds"]),
        ("FMA peak, GFLOP/s", OPERATIONS, fma["seconds"]),
        ("disk writes, GB/s", FILE, disk["write"]),
        ("disk reads, GB/s", FILE, disk["read"]),
        ("both at once, GB/s", 2 * FILE, disk["copy"]),
    ):
        yield Note(f"{name}: {spread([amount / s / 1e9 for s in seconds], '.3g')}")


def noting_theft(part: str, results: Iterator[Result]) -> Iterator[Result]:
    """Add the share of time that a virtual machine's host took, if there was any."""
    psutil.cpu_times_percent()
    yield from results
    if (stolen := psutil.cpu_times_percent().steal) >= 1:
        yield Note(f"{part}: the host took {stolen:.0f}% of the processors' time")
