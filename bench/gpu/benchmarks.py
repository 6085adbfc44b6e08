"""Time one thing on a GPU, beside PyTorch. check.py runs it.

The exit status is 1 if the target is missed.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import finetune
import fsdp
import norms
from compare import ROOT, build, report, run

TARGET_SHARE, TARGET_NORMS, TARGET_OFFLOAD = 0.85, 1, 1.5
# An update reads a weight, its gradient and two moments, and writes three of them.
UPDATE_BYTES, COPY_BYTES = 7 * 4, 2 * 4


@dataclass(frozen=True)
class Sizes:
    """How much work there is."""

    peer_device: str
    turns: int
    elements: int  # of an update, and ten times as many make a turn of GroupNorm
    images: int
    gpt2: dict[str, int]  # what differs from GPT-2 small
    batch: int
    seq: int


FULL = Sizes("cuda", turns=9, elements=1 << 27, images=1024, gpt2={}, batch=8, seq=256)
TINY_GPT2 = {"vocab_size": 300, "n_embd": 128, "n_head": 2, "n_layer": 2}
TINY = Sizes("cpu", turns=1, elements=64, images=2, gpt2=TINY_GPT2, batch=1, seq=8)


def update(scratch: Path, sizes: Sizes) -> bool:
    """Time AdamW's kernel in float32. The bandwidth is that of the faster copy."""
    job = {"elements": sizes.elements, "rounds": 20, "device": sizes.peer_device}
    peer_command = [sys.executable, str(ROOT / "bench" / "gpu" / "update_peer.py")]
    commands = [build("./bench/gpu/update", scratch)], peer_command
    workers = [norms.start(command, job) for command in commands]
    turns = [
        [norms.turn(worker, pause=0) for worker in workers]
        for _ in range(norms.WARM_UP + sizes.turns)
    ]
    for worker in workers:
        worker.communicate()
    (ours, our_copies, our_weights), (peer, peer_copies, peer_weights) = (
        zip(*side, strict=True) for side in zip(*turns[norms.WARM_UP :], strict=True)
    )
    if not math.isclose(our_weights[-1], peer_weights[-1], rel_tol=1e-3):
        sys.exit(f"the weights differ: {our_weights}, and PyTorch's {peer_weights}")

    micros = ([1e6 * seconds for seconds in side] for side in (ours, peer))
    report(f"AdamW on {sizes.elements:,} weights", "us", *micros)
    bandwidth = COPY_BYTES / min(median(our_copies), median(peer_copies))
    share, peer_share = (UPDATE_BYTES / median(s) / bandwidth for s in (ours, peer))
    print(
        f"{share:.1%} of a copy's {bandwidth * sizes.elements / 1e9:.0f} GB/s",
        f"(PyTorch {peer_share:.1%}); the target is {TARGET_SHARE:.0%}",
    )
    return bool(share >= TARGET_SHARE)


def group_norm(scratch: Path, sizes: Sizes) -> bool:
    """Time GroupNorm, forward and backward, on the shapes that a CPU is timed on."""
    cases = [
        replace(case, shape=(sizes.images, *case.shape[1:]), target=TARGET_NORMS)
        for case in norms.CASES["group"]
    ]
    setup = norms.Setup("cuda", sizes.peer_device, 10 * sizes.elements, pause=0)
    met = norms.compare(build("./bench/norms", scratch), cases, sizes.turns, setup)
    print(f"the target is {TARGET_NORMS:.2f} times as fast, with the channels first")
    return met


def offload(scratch: Path, sizes: Sizes) -> bool:
    """Time a step of GPT-2 in float32 with its state on the host, as FSDP2 has it."""
    bench, model, out = finetune.Bench(scratch), scratch / "gpt2", scratch / "run"
    shutil.copytree(ROOT / "internal/tokenizer/testdata/bytelevel", model)
    (model / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes.gpt2}))
    run(*finetune.PEER, "draw", model)

    work = ["--batch", sizes.batch, "--seq", sizes.seq]
    flags = ["--model", model, "--data", bench.data, "--out", out, *work]
    flags += ["--steps", fsdp.WARM_UP + sizes.turns + 1]
    run(bench.command, "finetune", *flags, "--device", "cuda", "--device-memory", "min")
    peaks = json.loads((out / "summary.json").read_text())["peak_bytes"]
    print("the pool's peaks:", *(f"{n >> 20} MiB {tier}" for tier, n in peaks.items()))
    if peaks["host"] < 2 * (model / "model.safetensors").stat().st_size:
        sys.exit("the host held less than the two moments, so this is no comparison")

    on = ["--device", sizes.peer_device, "--offload"]
    sides = (
        fsdp.steady(out, "seconds"),
        fsdp.peer_seconds(model, 1, sizes.turns, *work, *on),
    )
    millis = ([1000 * seconds for seconds in side] for side in sides)
    ratio = report(f"a step of {sizes.batch} x {sizes.seq} tokens", "ms", *millis)
    print(f"the target is {TARGET_OFFLOAD:.2f} times as fast")
    return ratio >= TARGET_OFFLOAD


def main() -> None:
    """Run the benchmark that the arguments name."""
    benchmarks = {"update": update, "groupnorm": group_norm, "offload": offload}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(benchmarks))
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = benchmarks[args.name](Path(scratch), TINY if args.rehearse else FULL)
    sys.exit(None if met or args.rehearse else "The target was missed.")


if __name__ == "__main__":
    main()
