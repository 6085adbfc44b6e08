"""Time the Python package in turns with PyTorch's own optimizer, and check the targets.

The package must be installed. The exit status is 1 if a target is missed.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from statistics import median, quantiles
from typing import NamedTuple

from compare import ENV, ROOT, numbers
from finetune import MIB

WORKER = [sys.executable, str(ROOT / "bench" / "frontend_worker.py")]
SIDES = "pytorch", "in memory", "sharded"
TARGET_RATIO, TARGET_MEMORY = 1.0, 0.5
WARM_UP = 2


class Step(NamedTuple):
    """What a worker says of one."""

    seconds: float
    loss: float
    peak: float


def take_turns(
    sides: tuple[str, ...], env: Mapping[str, str], args: argparse.Namespace
) -> dict[str, list[Step]]:
    """Step each side in its own process, on the same tokens."""
    pipe, flags = subprocess.PIPE, [str(args.batch), str(args.dir)]
    workers = {
        side: subprocess.Popen(
            [*WORKER, side, *flags], stdin=pipe, stdout=pipe, env=env, text=True
        )
        for side in sides
    }
    steps: dict[str, list[Step]] = {side: [] for side in sides}
    for turn in range(WARM_UP + args.turns):
        for side in sides[:: 1 if turn % 2 else -1]:
            time.sleep(0.3)  # for the others' threads to stop spinning
            worker = workers[side]
            assert worker.stdout is not None
            print(file=worker.stdin, flush=True)
            steps[side].append(Step(*numbers(worker.stdout.readline())))
    for side, worker in workers.items():
        worker.communicate()
        loss, expected = steps[side][-1].loss, steps["pytorch"][-1].loss
        if not math.isclose(loss, expected, rel_tol=1e-3):
            sys.exit(f"{side} ended at the loss {loss}, and PyTorch at {expected}")
    return {side: own[WARM_UP:] for side, own in steps.items()}


def report(title: str, steps: dict[str, list[Step]]) -> dict[str, float]:
    """Print each side's figures, and return the medians of its turns' ratios."""
    print(title)
    medians = {}
    for side, own in steps.items():
        seconds = [step.seconds for step in own]
        peers = steps["pytorch"]
        ratios = [p.seconds / s for p, s in zip(peers, seconds, strict=True)]
        low, medians[side], high = quantiles(ratios)
        print(
            f"  {side:9} {median(seconds):5.2f} s",
            f"({min(seconds):.2f} to {max(seconds):.2f})",
            f" {medians[side]:.2f} times as fast (quartiles {low:.2f}, {high:.2f})",
            f" peak {own[-1].peak / MIB:5.0f} MiB",
            flush=True,
        )
    return medians


def main() -> None:
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=21)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dir", default=ROOT, help="a folder on the disk to use")
    args = parser.parse_args()
    tuned = report("malloc keeping its memory", take_turns(SIDES[:2], ENV, args))
    steps = take_turns(SIDES, os.environ, args)
    usual = report("malloc as it comes", steps)
    share = steps["sharded"][-1].peak / steps["pytorch"][-1].peak
    print(f"sharded in 256 MiB, the peak is {share:.2f} of PyTorch's")
    fast = min(tuned["in memory"], usual["in memory"]) >= TARGET_RATIO
    met = fast and share <= TARGET_MEMORY
    sys.exit(None if met else "A target was missed: see docs/performance.md.")


if __name__ == "__main__":
    main()
