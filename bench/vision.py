"""Time ResNet-50's training steps in turns with timm and PyTorch.

A step is forward, backward, clipping and AdamW, in float32 on 224x224 images; an
FGSM step attacks the images first. The exit status is 1 if PyTorch is ever faster.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import ENV, ROOT, numbers, report, run

PEER = [sys.executable, str(ROOT / "bench" / "vision_peer.py")]
WARM_UP = 2
# Each row's options for both sides, and its number of turns.
ROWS = {
    "1": (["-batch", "1"], 21),
    "2": (["-batch", "2"], 15),
    "4": (["-batch", "4"], 11),
    "8": (["-batch", "8"], 9),
    "16": (["-batch", "16"], 7),
    "fgsm": (["-batch", "16", "-fgsm"], 5),
}


def compare_row(program: str, options: list[str], turns: int) -> float:
    """Print one row, and return the ratio of its medians."""
    pipe = subprocess.PIPE
    workers = [
        subprocess.Popen(command + options, stdin=pipe, stdout=pipe, env=ENV, text=True)
        for command in ([program], PEER)
    ]
    times: list[list[float]] = [[] for _ in workers]
    for _ in range(WARM_UP + turns):
        for worker, own in zip(workers, times, strict=True):
            time.sleep(0.3)  # for the other's threads to stop spinning
            print(file=worker.stdin, flush=True)
            assert worker.stdout is not None
            answer = numbers(worker.stdout.readline())
            if len(answer) != 2 or not math.isfinite(answer[1]):
                sys.exit(f"{worker.args!r} gave {answer}, not a time and a finite loss")
            own.append(1000 * answer[0])
    for worker in workers:
        worker.communicate()
    ours, peer = (own[WARM_UP:] for own in times)
    kind = "FGSM" if "-fgsm" in options else "training"
    ratio = report(f"ResNet-50 {kind} step, batch {options[1]}", "ms", ours, peer)
    sys.stdout.flush()
    return ratio


def main() -> None:
    """Run the rows that the arguments ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=ROWS,
        default=list(ROWS),
        help="the batches of training steps, or fgsm (default: all)",
    )
    parser.add_argument("--turns", type=int, help="(default: 21 down to 5, by row)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        program = str(Path(scratch) / "vision")
        run("go", "build", "-o", program, "./bench/vision")
        ratios = [
            compare_row(program, ROWS[row][0], args.turns or ROWS[row][1])
            for row in args.only
        ]
    sys.exit(None if min(ratios) >= 1 else "A target was missed.")


if __name__ == "__main__":
    main()
