"""Measure zeroshard in turns with its peers, and print the results in Markdown.

Times drift between runs, so only figures from one row can be compared.
The exit status is 1 if a target is missed. `bench/run gpu-counts`, by itself,
counts what a step asks of a GPU.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from . import (
    frontend,
    gemm,
    gpt2,
    lora,
    machine,
    norms,
    optimizer,
    overhead,
    partialfc,
    quantised,
    resnet,
    robustness,
    smallcnn,
)
from .results import HEADING, Note, Result, Row
from .setting import Setting

USUAL = {
    "machine": machine.limits,
    "optimizer": optimizer.steps,
    "gemm": gemm.products,
    "small-cnn": smallcnn.training,
    "resnet": resnet.steps,
    "groupnorm": norms.group_norm,
    "lora": lora.chats,
    "frozen": quantised.small_base,
    "8bit": quantised.update,
    "gpt2": gpt2.in_memory,
    "budgets": gpt2.in_budgets,
    "bfloat16": gpt2.in_bfloat16,
    "processes": gpt2.on_processes,
    "overhead": overhead.growth,
}
PARTS = {
    **USUAL,
    "8b": quantised.large_base,
    "8bit-loss": quantised.learning,
    "batchnorm": norms.batch_norm,
    "frontend": frontend.steps,
    "large": gpt2.ten_times_larger,
    "methods": robustness.methods,
    "partialfc": partialfc.training,
    "scores": robustness.scores,
}


def main() -> None:
    """Run the parts that the arguments name."""
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        choices=list(PARTS),
        help="(default: all up to overhead)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default="runs/bench",
        help="for the results and the chart, on the disk to use (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of small-cnn")
    args = parser.parse_args()
    # As an interrupt does, it must end the sides that are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        setting = Setting(Path(scratch), out, args.seed)
        for part in args.parts or USUAL:
            for result in machine.noting_theft(part, PARTS[part](setting)):
                print(result, flush=True)
                results.append(result)
    rows = [str(r) for r in results if isinstance(r, Row)]
    notes = [str(r) for r in results if isinstance(r, Note)]
    (out / "results.md").write_text("\n".join([HEADING, *rows, "", *notes, ""]))
    print(f"The table is in {out / 'results.md'}.")
    sys.exit(None if all(r.met for r in results) else "A target was missed.")


main()
