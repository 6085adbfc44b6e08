"""Time GroupNorm and BatchNorm, forward and backward, in turns with PyTorch.

Each of our layouts is compared with the faster of PyTorch's two memory formats.
Times drift between runs, so only figures from one run can be compared.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from compare import ENV, ROOT, build, numbers

PEER = [sys.executable, str(ROOT / "bench" / "norms_peer.py")]
LAYOUTS = ["channels first", "channels last"]
WARM_UP = 2


@dataclass(frozen=True)
class Case:
    """One normalisation, with a weight and a bias."""

    shape: tuple[int, ...]
    groups: int
    """0 for BatchNorm."""
    target: float
    """The least ratio of PyTorch's time to ours with the channels first."""


@dataclass(frozen=True)
class Setup:
    """Where the two sides compute, and what a turn is."""

    device: str = "cpu"
    peer_device: str = "cpu"
    elements: float = 2e7
    """A turn has as many rounds as make so many."""
    pause: float = 0.3
    """Seconds before a turn: on a CPU, PyTorch's threads spin for 0.2 s after work."""


CASES = {
    "group": [
        Case((1024, 512, 14, 14), 8, target=1),
        Case((1024, 512, 7, 7), 8, target=1),
        Case((1024, 512), 8, target=3),
    ],
    # From the first and the last stage of ResNet-50.
    "batch": [
        Case((batch, *sample), 0, target=0)
        for batch in (1, 16)
        for sample in ((256, 56, 56), (2048, 7, 7))
    ],
}


def start(command: list[str], job: dict[str, object]) -> subprocess.Popen[str]:
    """Start a worker on a job."""
    pipe = subprocess.PIPE
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENV, text=True)
    print(json.dumps(job), file=worker.stdin, flush=True)
    return worker


def turn(worker: subprocess.Popen[str], pause: float) -> list[float]:
    """Have a worker take a turn, and return its answer."""
    time.sleep(pause)
    print(file=worker.stdin, flush=True)
    assert worker.stdout is not None
    return numbers(worker.stdout.readline() or sys.exit(f"{worker.args!r} failed"))


def measure(
    ours: str, case: Case, dtype: str, turns: int, setup: Setup
) -> list[list[float]]:
    """Return the milliseconds of each turn: ours in each layout, then PyTorch's."""
    draws = random.Random(0)
    job: dict[str, object] = {
        "shape": case.shape,
        "groups": case.groups,
        "dtype": dtype,
        "rounds": math.ceil(setup.elements / math.prod(case.shape)),
        # Lengths that are prime give each group and channel values of its own.
        "input": [draws.gauss() for _ in range(10007)],
        "grad": [draws.gauss() for _ in range(10009)],
    }
    workers = [
        start(command, {**job, "layout": layout, "device": device})
        for command, device in (([ours], setup.device), (PEER, setup.peer_device))
        for layout in range(2 if len(case.shape) > 2 else 1)
    ]
    times: list[list[float]] = [[] for _ in workers]
    for _ in range(WARM_UP + turns):
        answers = [turn(worker, setup.pause) for worker in workers]
        for (seconds, norm), own in zip(answers, times, strict=True):
            if not math.isclose(norm, answers[0][1], rel_tol=0.02):
                sys.exit(f"{case} gave different gradients: {answers}")
            own.append(1000 * seconds)
    for worker in workers:
        worker.communicate()
    return [own[WARM_UP:] for own in times]


def report(case: Case, dtype: str, times: list[list[float]]) -> bool:
    """Print one comparison, and return whether it meets its target."""
    ours, peer = times[: len(times) // 2], times[len(times) // 2 :]
    best = min(map(median, peer))
    kind = f"GroupNorm({case.groups})" if case.groups else "BatchNorm"
    print(f"{kind} on {case.shape}, {dtype}")
    for name, side in (("zeroshard", ours), ("PyTorch", peer)):
        for layout, own in zip(LAYOUTS, side, strict=False):
            spread = f"({min(own):.3f} to {max(own):.3f})"
            ratio = f"{best / median(own):.2f} times as fast" if side is ours else ""
            line = f"  {name:9} {layout:14} {median(own):8.3f} ms  {spread:20} {ratio}"
            print(line.rstrip(), flush=True)
    return best / median(ours[0]) >= case.target


def compare(ours: str, cases: list[Case], turns: int, setup: Setup) -> bool:
    """Time each case in both types, and return whether all meet their targets."""
    met = True
    for case in cases:
        for dtype in ("float32", "bfloat16"):
            met &= report(case, dtype, measure(ours, case, dtype, turns, setup))
    return met


def main() -> None:
    """Run the comparisons that the arguments ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(CASES))
    parser.add_argument("--turns", type=int, default=15)
    args = parser.parse_args()
    cases = CASES[args.only] if args.only else [*CASES["group"], *CASES["batch"]]
    with tempfile.TemporaryDirectory() as scratch:
        met = compare(build("./bench/norms", Path(scratch)), cases, args.turns, Setup())
    sys.exit(None if met else "A target was missed: see docs/performance.md.")


if __name__ == "__main__":
    main()
