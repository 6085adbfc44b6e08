"""Train Partial FC under a memory cap, and beside it in PyTorch with all in memory.

By default that is 2 million classes of 512 in 1 GiB. Leave it 12 GB of disk.
PyTorch takes 14 GB of memory, unless --no-peer is given.
The exit status is 1 if the cap is exceeded or the loss does not fall.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from compare import ENV, ROOT, run

WARM_UP = 2
"""Steps that are not timed: in the first there is no momentum to read."""


@dataclass(frozen=True)
class Outcome:
    """What a trainer did."""

    ends: list[float]
    """When each step ended, in seconds from the start."""
    figures: list[list[float]]
    """The numbers on each step's line: the step, the loss, and any others."""
    peak: int
    """The most bytes that were resident."""


def watch(*command: object) -> Outcome:
    """Run a trainer that prints a line as each step ends."""
    start, ends, figures = time.monotonic(), [], []
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=ENV, text=True) as trainer:
        assert trainer.stdout is not None
        for line in trainer.stdout:
            ends.append(time.monotonic() - start)
            figures.append([float(n) for n in re.findall(r"[\d.]+|(?i:nan)", line)])
        _, status, usage = os.wait4(trainer.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(words)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return Outcome(ends, figures, usage.ru_maxrss * unit)


def describe(name: str, outcome: Outcome) -> None:
    """Print a trainer's memory, time and losses."""
    times = [after - before for before, after in pairwise(outcome.ends[WARM_UP - 1 :])]
    print(f"{name}: peak {outcome.peak >> 20} MiB")
    print(f"  {median(times):.2f} s a step ({min(times):.2f} to {max(times):.2f})")
    print(f"  {outcome.ends[0]:.0f} s to start and take the first")
    print("  losses", *(f"{line[1]:.1f}" for line in outcome.figures), flush=True)


def main() -> None:
    """Run both trainers, one after the other."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=2_000_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--memory", type=int, default=1024, help="in MiB")
    parser.add_argument("--dir", help="a folder on the disk to use")
    parser.add_argument("--no-peer", action="store_true", help="leave out PyTorch")
    args = parser.parse_args()
    if args.steps <= WARM_UP:
        parser.error(f"--steps must be above {WARM_UP}")
    job = {n: getattr(args, n) for n in ("classes", "width", "rate", "batch", "steps")}

    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        program = Path(scratch).resolve() / "partialfc"
        run("go", "build", "-o", program, "./examples/partialfc")
        flags = {**job, "memory": args.memory, "dir": scratch}
        ours = watch(program, *(f"-{name}={value}" for name, value in flags.items()))
    describe("zeroshard", ours)
    read, written = (
        (ours.figures[-1][i] - ours.figures[WARM_UP - 1][i]) / (args.steps - WARM_UP)
        for i in (2, 3)
    )
    print(f"  {read:.0f} MiB read and {written:.0f} MiB written a step", flush=True)
    if not args.no_peer:
        peer = ROOT / "bench" / "partialfc_peer.py"
        describe("PyTorch", watch(sys.executable, peer, *job.values()))
    fell = ours.figures[-1][1] < ours.figures[0][1]
    sys.exit(0 if fell and ours.peak <= args.memory << 20 else 1)


if __name__ == "__main__":
    main()
