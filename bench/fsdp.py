"""Fine-tune GPT-2 on 2 processes, in turns with PyTorch's FSDP2, and check the targets.

The exit status is 1 if one is missed.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from compare import ROOT, numbers, report, run
from finetune import MIB, MODEL, Bench

RANKS = 2
PEER = [sys.executable, ROOT / "bench" / "fsdp_peer.py"]
TARGET_RATIO, TARGET_MEMORY = 1.3, 0.5
WARM_UP = 2  # steps in which ours learns the order of use, and PyTorch's heap grows


def peak_of(command: Sequence[object]) -> int:
    """Run a job, and return the peak resident size of its largest process."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status != 0:
        sys.exit(f"{words} failed")
    return usage.ru_maxrss << 10


def steady(out: Path, field: str) -> list[float]:
    """Return a field of a run's timed steps. The last makes two updates."""
    lines = (out / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)[field] for line in lines[WARM_UP:-1]]


def peer_seconds(model: object, ranks: int, steps: int, *flags: object) -> list[float]:
    """Return the seconds of so many of FSDP2's steps, after its warm-up."""
    printed = run(*PEER, model, ranks, WARM_UP + steps, *flags)
    return numbers(printed.splitlines()[-1])[WARM_UP:]  # Gloo may print a greeting.


def compare(bench: Bench, mpirun: list[str], turns: int, steps: int) -> bool:
    """Time steps of one sample of 256 tokens a rank, and take each side's peak."""
    out = bench.scratch / "run"
    command: list[object] = [*mpirun, "-np", RANKS, bench.command, "finetune"]
    command += ["--model", MODEL, "--data", bench.data, "--out", out]
    command += ["--batch", 1, "--seq", 256, "--steps", WARM_UP + steps + 1]
    ours, peer, sent, peak = [], [], [], 0
    for _ in range(turns):
        peak = max(peak, peak_of(command))
        ours += steady(out, "seconds")
        sent += steady(out, "sent_bytes")
        size = (out / "model.safetensors").stat().st_size
        shutil.rmtree(out)
        peer += peer_seconds(MODEL, RANKS, steps)
    ratio = report(f"a step on {RANKS} processes", "s", ours, peer)

    peer_peak = peak_of([*PEER, MODEL, RANKS, 2])  # without the settings of malloc
    print(f"peak memory of a rank: {peak / peer_peak:.2f} of PyTorch's")
    print(f"  zeroshard {peak / MIB:6.0f} MiB\n  PyTorch   {peer_peak / MIB:6.0f} MiB")
    # A rank has its own shard already, and ZeRO's analysis leaves that factor out.
    models = median(sent) / size * RANKS / (RANKS - 1)
    print(
        f"a rank sends {median(sent) / MIB:.0f} MiB a step:",
        f"{models:.2f} times (N-1)/N of the model's {size / MIB:.0f} MiB",
    )
    return ratio >= TARGET_RATIO and peak <= TARGET_MEMORY * peer_peak


def main() -> None:
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed in each turn")
    parser.add_argument("--mpirun", default="mpirun", help="the launcher, and flags")
    parser.add_argument("--dir", default=ROOT, help="a folder on the disk to use")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        bench = Bench(Path(scratch).resolve())
        met = compare(bench, shlex.split(args.mpirun), args.turns, args.steps)
    sys.exit(None if met else "A target was missed: see docs/performance.md.")


if __name__ == "__main__":
    main()
