"""Time one thing on a GPU, beside PyTorch. check.py runs it.

The exit status is 1 if the target is missed.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..gpt2 import Finetune, pytorch
from ..machine import UPDATE_BYTES
from ..norms import GROUP_SHAPES, Setup
from ..results import HEADING, Row
from ..setting import Setting
from ..sides import KEEP_MEMORY, ROOT, Worker, peer, run, take_turns

COPY_BYTES = 2 * 4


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
    steps: int  # in a turn


FULL = Sizes("cuda", 9, 1 << 27, images=1024, gpt2={}, batch=8, seq=256, steps=4)
TINY_GPT2 = {"vocab_size": 300, "n_embd": 128, "n_head": 2, "n_layer": 2}
TINY = Sizes("cpu", 2, 64, images=2, gpt2=TINY_GPT2, batch=1, seq=8, steps=4)


def update(setting: Setting, sizes: Sizes) -> Iterator[Row]:
    """Time AdamW's kernel in float32. The bandwidth is that of the faster copy."""
    job = {"elements": sizes.elements, "rounds": 20}
    ours = setting.worker("adam", **job)
    torch = Worker(peer("adam", device=sizes.peer_device, **job))
    take_turns([ours, torch], sizes.turns)
    if not math.isclose(ours["weight"][-1], torch["weight"][-1], rel_tol=1e-3):
        sys.exit(f"the weights differ: {ours['weight']}, {torch['weight']}")
    copies = map(min, ours["copy"], torch["copy"])
    stream = [seconds * UPDATE_BYTES / COPY_BYTES for seconds in copies]
    work = f"AdamW on {sizes.elements:,} weights", ours["update"]
    yield Row(*work, "a copy of as many bytes", stream, 0.85)
    yield Row(*work, "PyTorch", torch["update"])


def group_norm(setting: Setting, sizes: Sizes) -> Iterator[Row]:
    """Time GroupNorm, forward and backward, on the shapes that a CPU is timed on."""
    setup = Setup("cuda", sizes.peer_device, 10 * sizes.elements, sizes.turns)
    for shape in GROUP_SHAPES:
        yield from setup.compare(setting, (sizes.images, *shape[1:]), 8, target=1)


def offload(setting: Setting, sizes: Sizes) -> Iterator[Row]:
    """Time a step of GPT-2 in float32 with its state on the host, as FSDP2 has it."""
    like, model = setting.path(), setting.path()
    shutil.copytree(ROOT / "internal/model/tokenizer/testdata/bytelevel", like)
    (like / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    run(*peer("draw", like=like, sizes=sizes.gpt2, dir=model))
    shutil.copytree(like, model, ignore=lambda *_: ["config.json"], dirs_exist_ok=True)

    steps, seq = (sizes.turns + 3) * sizes.steps, sizes.seq
    flags = ["--batch", sizes.batch, "--device", "cuda", "--device-memory", "min"]
    ours = Finetune(setting, *flags, model=model, seq=seq, turns=steps)
    job = {"model": model, "seq": seq, "batch": sizes.batch, "ranks": 1}
    job |= {"optimizer": "fsdp", "device": sizes.peer_device}
    fsdp = pytorch(setting, steps, KEEP_MEMORY, **job)
    ours.steps = fsdp.steps = sizes.steps
    take_turns([ours, fsdp], sizes.turns)
    moments = 2 * sum(file.stat().st_size for file in model.glob("*.safetensors"))
    if ours.summary()["peak_bytes"]["host"] < moments:
        sys.exit("the host held less than the two moments, so this is no comparison")
    work = f"GPT-2 step on {sizes.batch} x {seq} tokens"
    yield Row(work, ours["seconds"], "FSDP2 with CPU offload", fsdp["seconds"], 1.5)


def main() -> None:
    """Run the benchmark that the arguments name."""
    benchmarks = {"update": update, "groupnorm": group_norm, "offload": offload}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(benchmarks))
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(Path(scratch), Path(scratch))
        rows = list(benchmarks[args.name](setting, TINY if args.rehearse else FULL))
    print(HEADING, *rows, sep="\n")
    met = args.rehearse or all(row.met for row in rows)
    sys.exit(None if met else "The target was missed.")


main()
