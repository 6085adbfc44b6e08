"""Time zeroshard and PyTorch in turns, and print medians, ranges and the ratio.

Times drift between runs, so only figures from one run can be compared.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
PEER = [sys.executable, str(ROOT / "bench" / "peer.py")]
# Without these, PyTorch's time goes to page faults as malloc maps and unmaps tensors.
ENV = {**os.environ, "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
TARGET_RATIO, TARGET_CLEAN, TARGET_PGD = 1.5, 0.83, 0.62


def gpt2_small() -> list[list[int]]:
    """Return the shapes of GPT-2 small's 148 tensors."""
    width = 768
    norm = [[width], [width]]
    attention = [[width, 3 * width], [3 * width], [width, width], [width]]
    mlp = [[width, 4 * width], [4 * width], [4 * width, width], [width]]
    return [[50257, width], [1024, width], *(norm + attention + norm + mlp) * 12, *norm]


def run(*command: object) -> str:
    """Return what a command prints."""
    words = [str(word) for word in command]
    return subprocess.check_output(words, cwd=ROOT, env=ENV, text=True)


def build(package: str, scratch: Path) -> str:
    """Return a package's program: built now, unless gpu/pack.sh has done that."""
    name = Path(package).name
    if packed := os.environ.get("ZEROSHARD_PROGRAMS"):
        return str(Path(packed) / name)
    run("go", "build", "-o", scratch / name, package)
    return str(scratch / name)


def least_budget(*command: object) -> str:
    """Return the least --memory of a command, which names it in refusing less."""
    words = [*map(str, command), "--memory", "1KiB"]
    refusal = subprocess.run(words, capture_output=True, text=True, check=False)
    return refusal.stderr.split("--memory ")[-1].split()[0]


def numbers(line: str) -> list[float]:
    """Parse a line that a worker printed."""
    return [float(word) for word in line.split()]


def report(work: str, unit: str, ours: Sequence[float], peer: Sequence[float]) -> float:
    """Print one comparison, and return the ratio of its medians."""
    ratio = median(peer) / median(ours)
    print(f"{work}: {ratio:.2f} times as fast")
    for name, times in (("zeroshard", ours), ("PyTorch", peer)):
        print(f"  {name:9} {median(times):6.1f} {unit}", end="")
        print(f"  ({min(times):.1f} to {max(times):.1f}, {len(times)} turns)")
    return ratio


def compare_step(scratch: Path, turns: int) -> bool:
    """Time norm, clip, AdamW and clearing on GPT-2 small's tensors."""
    warm_up = 2
    step = build("./bench/step", scratch)
    pipe = subprocess.PIPE
    workers = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENV, text=True)
        for command in ([step], [*PEER, "step"])
    ]
    exact_norm = 0.01 * math.sqrt(sum(map(math.prod, gpt2_small())))
    times: list[list[float]] = [[] for _ in workers]
    for worker in workers:
        print(json.dumps(gpt2_small()), file=worker.stdin, flush=True)
    for _ in range(warm_up + turns):
        for worker, own in zip(workers, times, strict=True):
            time.sleep(0.3)  # for the other's threads to stop spinning
            print(file=worker.stdin, flush=True)
            assert worker.stdout is not None
            seconds, norm = numbers(worker.stdout.readline())
            # This only shows that the work was done: PyTorch sums in float32.
            if not math.isclose(norm, exact_norm, rel_tol=0.05):
                sys.exit(f"{worker.args!r} gave the norm {norm}, not {exact_norm}")
            own.append(1000 * seconds)
    for worker in workers:
        worker.communicate()
    ours, peer = (own[warm_up:] for own in times)
    ratio = report("norm + clip + AdamW + clearing, GPT-2 small", "ms", ours, peer)
    return ratio >= TARGET_RATIO


def compare_training(scratch: Path, data: Path, turns: int) -> bool:
    """Time five epochs of fast FGSM, and score both models in PyTorch."""
    epochs, command = 5, build("./cmd/zeroshard", scratch)
    train = [command, "adversarial", "--data", data, "--epochs", epochs]
    ours, peer, accurate = [], [], True
    for seed in range(turns):
        out = scratch / f"seed{seed}"
        run(*train, "--seed", seed, "--out", out)
        ours.append(json.loads((out / "summary.json").read_text())["train_seconds"])
        seconds, *scores = numbers(run(*PEER, "train", data, epochs, seed))
        peer.append(seconds)
        clean, pgd = numbers(run(*PEER, "score", data, out / "model.safetensors"))
        accurate &= clean >= TARGET_CLEAN and pgd >= TARGET_PGD
        print(f"seed {seed}, clean / PGD-20: zeroshard {clean:.1%} / {pgd:.1%}", end="")
        print(f", PyTorch {scores[0]:.1%} / {scores[1]:.1%}", flush=True)

    spilled = scratch / "spilled"
    least = least_budget(*train, "--out", spilled)
    run(*train, "--memory", least, "--out", spilled)
    summary = json.loads((spilled / "summary.json").read_text())
    weights = [out / "model.safetensors" for out in (spilled, scratch / "seed0")]
    same = weights[0].read_bytes() == weights[1].read_bytes()
    print(f"seed 0 in {least}: {summary['train_seconds']:.1f} s", end="")
    print(f", peak {summary['peak_resident_bytes'] >> 10} KiB", end="")
    print(f", {summary['disk_written_bytes'] / 1e9:.1f} GB to disk, same bits: {same}")
    ratio = report("small-cnn, 5 epochs of fast FGSM", "s", ours, peer)
    return ratio >= TARGET_RATIO and accurate and same


def main() -> None:
    """Run the comparisons that the arguments ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["step", "training"])
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="all of Fashion-MNIST, gzipped (default: %(default)s)",
    )
    args = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        if args.only != "training":
            met &= compare_step(Path(scratch), turns=41)
        if args.only != "step":
            met &= compare_training(Path(scratch), args.data.resolve(), turns=3)
    sys.exit(None if met else "A target was missed: see docs/performance.md.")


if __name__ == "__main__":
    main()
