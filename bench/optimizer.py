"""The optimizer alone, on the tensors of GPT-2 small."""

import math
import sys
from collections.abc import Iterator

from .results import Result, Row
from .setting import Setting
from .sides import Side, Worker, peer, take_turns

WIDTH, GRADIENT, TURNS = 768, 2**-7, 31
NORM = [[WIDTH], [WIDTH]]
ATTENTION = [[WIDTH, 3 * WIDTH], [3 * WIDTH], [WIDTH, WIDTH], [WIDTH]]
MLP = [[WIDTH, 4 * WIDTH], [4 * WIDTH], [4 * WIDTH, WIDTH], [WIDTH]]
SHAPES = [[50257, WIDTH], [1024, WIDTH], *(NORM + ATTENTION + NORM + MLP) * 12, *NORM]
WEIGHTS = sum(map(math.prod, SHAPES))


def check(*sides: Side) -> None:
    """See that the work was done, and no more than that: PyTorch sums in float32."""
    exact = GRADIENT * math.sqrt(WEIGHTS)
    for side in sides:
        if not all(math.isclose(norm, exact, rel_tol=0.05) for norm in side["norm"]):
            sys.exit(f"{side.command} gave the norms {side['norm']}, not {exact}")


def steps(setting: Setting) -> Iterator[Result]:
    """Time a clipped step of AdamW, and the update within it."""
    job = {"shapes": SHAPES, "gradient": GRADIENT}
    ours, torch = setting.worker("step", **job), Worker(peer("step", **job))
    deepspeed = Worker(peer("step", deepspeed=True, **job))
    stream = setting.limit("stream", WEIGHTS)
    take_turns([torch, ours, stream, deepspeed], TURNS)
    check(ours, torch, deepspeed)
    update = "the update alone, 124M parameters", ours["update"]
    yield Row(*update, "the memory stream", stream["seconds"], 0.95)
    yield Row(*update, "PyTorch fused AdamW", torch["update"], 1)
    yield Row(*update, "DeepSpeed CPUAdam", deepspeed["update"], 1)
    work = "norm + clip + AdamW + clearing"
    yield Row(work, ours["seconds"], "PyTorch", torch["seconds"], 1.65)

    job["scale"] = 1024
    ours, torch = setting.worker("step", **job), Worker(peer("step", **job))
    take_turns([ours, torch], TURNS)
    check(ours, torch)
    work = "the same from bfloat16, with loss scale and cast back"
    yield Row(work, ours["seconds"], "PyTorch", torch["seconds"], 2)
