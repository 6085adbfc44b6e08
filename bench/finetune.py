"""Fine-tune GPT-2 under memory budgets, in turns with PyTorch, and check the targets.

The exit status is 1 if one is missed.
"""

import argparse
import filecmp
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from compare import ENV, ROOT, build, numbers, report, run

MODEL = "openai-community/gpt2"
PEER = [sys.executable, str(ROOT / "bench" / "finetune_peer.py")]
MIB = 1 << 20
TARGET_RATIO, TARGET_SCALING, TARGET_PLAN = 0.8, 1.3, 1.15


@dataclass
class Outcome:
    """What one run of zeroshard finetune took."""

    seconds: list[float]  # of its steady steps
    parameters: int
    weights: Path
    within: bool  # of its budget and its plan


class Bench:
    """The command, some text and a folder for results."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.runs = scratch, 0
        self.command, self.data = (
            build("./cmd/zeroshard", scratch),
            scratch / "notes.txt",
        )
        # Any text takes the same time.
        sources = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("zero/*.go")])
        self.data.write_text("".join(path.read_text() for path in sources))

    def finetune(self, model: object, batch: int, mib: int, steps: int) -> Outcome:
        """Run the command, with a budget unless mib is 0."""
        self.runs += 1
        out = self.scratch / f"run{self.runs}"
        flags = ["--model", model, "--batch", batch, "--seq", 256]
        flags += ["--memory", f"{mib}MiB"] if mib else []
        plan = json.loads(run(self.command, "plan", "--json", *flags))
        flags += ["--data", self.data, "--steps", steps, "--out", out]
        words = [str(word) for word in [self.command, "finetune", *flags]]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{words} failed")

        peak = usage.ru_maxrss << 10
        lines = (out / "metrics.jsonl").read_text().splitlines()
        seconds = [json.loads(line)["seconds"] for line in lines]
        summary = json.loads((out / "summary.json").read_text())
        moved = summary["disk_read_bytes"] + summary["disk_written_bytes"]
        planned = plan["disk_read"] + plan["disk_written"]
        print(
            f"{Path(str(model)).name}, batch {batch}, budget {mib or 'no'} MiB:",
            f"peak {peak / MIB:.0f} MiB (plan {plan['host'] / MIB:.0f}),",
            f"disk {moved / steps / 1e9:.1f} GB a step (plan {planned / 1e9:.1f}),",
            "steps of",
            *(f"{s:.1f}" for s in seconds),
            flush=True,
        )
        within = peak <= plan["host"] <= min(TARGET_PLAN * peak, plan["budget"])
        # Two steps learn the order of use, and the last makes two updates.
        steady = seconds[2:-1]
        return Outcome(steady, plan["parameters"], out / "model.safetensors", within)


def compare_speed(bench: Bench, batch: int, mib: int, turns: int) -> tuple[float, bool]:
    """Time a step in a budget, without one and in PyTorch, and return the first."""
    capped: list[float] = []
    free: list[float] = []
    peer: list[float] = []
    met = True
    for _ in range(turns):
        limited = bench.finetune(MODEL, batch, mib, steps=6)
        peer += numbers(run(*PEER, "time", MODEL, batch, 5))[2:]  # its heap has grown
        unlimited = bench.finetune(MODEL, batch, 0, steps=6)
        same = filecmp.cmp(limited.weights, unlimited.weights, shallow=False)
        print(f"same bits: {same}")
        met &= same and limited.within and unlimited.within
        capped += limited.seconds
        free += unlimited.seconds
    ratio = report(f"a step at batch {batch} in {mib} MiB", "s", capped, peer)
    report(f"a step at batch {batch} in memory", "s", free, peer)
    plain = {key: value for key, value in ENV.items() if "MALLOC" not in key}
    words = [*PEER, "peak", MODEL, str(batch), "2"]
    peak = int(subprocess.check_output(words, env=plain))
    print(f"  PyTorch peaks at {peak / MIB:.0f} MiB", flush=True)
    per_parameter = median(capped) / limited.parameters
    return per_parameter, met and (batch == 1 or ratio >= TARGET_RATIO)


def compare_size(bench: Bench, per_parameter: float) -> bool:
    """Train a model of ten times the size in 1 GiB."""
    model = bench.scratch / "large"
    run(*PEER, "generate", MODEL, model)
    large = bench.finetune(model, 8, 1024, steps=4)
    shutil.rmtree(model)
    scaling = median(large.seconds) / large.parameters / per_parameter
    print(f"{large.parameters:,} parameters: {scaling:.2f} times the time for each")
    return large.within and scaling <= TARGET_SCALING


def main() -> None:
    """Run the comparisons."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--skip-large", action="store_true", help="saves 30 GB")
    parser.add_argument("--dir", default=ROOT, help="a folder on the disk to use")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        bench = Bench(Path(scratch).resolve())
        _, small_met = compare_speed(bench, 1, 256, args.turns)
        per_parameter, met = compare_speed(bench, 8, 512, args.turns)
        met &= small_met and (args.skip_large or compare_size(bench, per_parameter))
    sys.exit(None if met else "A target was missed: see docs/performance.md.")


if __name__ == "__main__":
    main()
