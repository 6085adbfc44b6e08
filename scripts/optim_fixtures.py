"""Write PyTorch's answers to optim/testdata, for the tests of rules and schedules.

Usage: python scripts/optim_fixtures.py
"""

import json
import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer, lr_scheduler

TESTDATA = Path(__file__).resolve().parent.parent / "optim" / "testdata"
SIZES, STEPS, OVERFLOW_STEP = (19, 5), 12, 4

MakeOptimizer = Callable[[list[Tensor]], Optimizer]
Clip = Callable[[list[Tensor]], object]


def heavy_ball(params: list[Tensor]) -> Optimizer:
    """Return the rule that shows a wrong gradient scale, which Adam would hide."""
    return SGD(params, 0.1, momentum=0.9, weight_decay=0.01)


def two_groups(params: list[Tensor]) -> Optimizer:
    """Give the second parameter another rate, and no decay."""
    optimizer = AdamW(params[:1], 0.01)
    optimizer.add_param_group({"params": params[1:], "lr": 0.1, "weight_decay": 0})
    return optimizer


# The Go tests have a case of each name.
RULES: dict[str, tuple[MakeOptimizer, Clip | None]] = {
    "adamw": (lambda p: AdamW(p, 0.01), None),
    "adamw tuned": (lambda p: AdamW(p, 0.01, (0.5, 0.9), 0.001, 0.3), None),
    "adam": (lambda p: Adam(p, 0.01), None),
    "adam with decay": (lambda p: Adam(p, 0.01, weight_decay=0.3), None),
    "two groups": (two_groups, None),
    "sgd": (lambda p: SGD(p, 0.1), None),
    "momentum": (heavy_ball, None),
    "nesterov": (lambda p: SGD(p, 0.1, 0.9, weight_decay=0.01, nesterov=True), None),
    "by norm": (heavy_ball, lambda p: nn.utils.clip_grad_norm_(p, 0.5)),
    "by max norm": (heavy_ball, lambda p: nn.utils.clip_grad_norm_(p, 0.5, math.inf)),
    "by value": (heavy_ball, lambda p: nn.utils.clip_grad_value_(p, 0.5)),
    # With a small beta2 the second moment often falls, so its maximum matters.
    "amsgrad": (lambda p: Adam(p, 0.01, (0.9, 0.5), amsgrad=True), None),
    "adamw amsgrad maximize": (
        lambda p: AdamW(p, 0.01, (0.9, 0.5), 1e-8, 0.3, amsgrad=True, maximize=True),
        None,
    ),
    "adam maximize": (lambda p: Adam(p, 0.01, weight_decay=0.2, maximize=True), None),
    "sgd maximize by value": (
        lambda p: SGD(p, 0.1, 0.9, weight_decay=0.01, nesterov=True, maximize=True),
        lambda p: nn.utils.clip_grad_value_(p, 0.5),
    ),
    "dampening": (lambda p: SGD(p, 0.1, 0.9, 0.3, 0.01), None),
    "dampening without momentum": (lambda p: SGD(p, 0.1, dampening=0.3), None),
}


def warm_up(o: Optimizer, rest: lr_scheduler.LRScheduler) -> lr_scheduler.LRScheduler:
    """Put three steps of warm-up before a schedule."""
    rise = lr_scheduler.LambdaLR(o, lambda step: step / 3)
    return lr_scheduler.SequentialLR(o, [rise, rest], [3])


SCHEDULES: dict[str, Callable[[Optimizer], lr_scheduler.LRScheduler]] = {
    "cosine": lambda o: warm_up(o, lr_scheduler.CosineAnnealingLR(o, 8, 0.1)),
    "linear": lambda o: warm_up(o, lr_scheduler.LinearLR(o, 1, 0.2, 6)),
    "cyclic": lambda o: lr_scheduler.CyclicLR(o, 0.1, 1, 2, 3, cycle_momentum=False),
    "multistep": lambda o: lr_scheduler.MultiStepLR(o, [7, 3, 7], 0.5),
}


def draw(size: int) -> list[float]:
    """Return values that are short in JSON and exact in float32."""
    return [n / 64 for n in torch.randint(-128, 129, (size,)).tolist()]


def train(
    name: str, initial: list[list[float]], grads: list[list[list[float] | None]]
) -> dict[str, object]:
    """Step under a GradScaler, and record the loss scales and the last weights."""
    make_optimizer, clip = RULES[name]
    params = [torch.tensor(values, requires_grad=True) for values in initial]
    optimizer = make_optimizer(params)
    scaler = torch.GradScaler("cpu", init_scale=256, growth_interval=3)
    scales = []
    for step, grad in enumerate(grads):
        pairs = zip(params, grad, strict=True)
        loss = torch.stack([p @ torch.tensor(g) for p, g in pairs if g]).sum()
        factor = math.inf if step == OVERFLOW_STEP else 1
        torch.autograd.backward(scaler.scale(loss * factor))
        scaler.unscale_(optimizer)
        if clip:
            clip(params)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        scales.append(scaler.get_scale())
    return {"scales": scales, "weights": [p.tolist() for p in params]}


def rates(name: str) -> list[float]:
    """Return a schedule's factor at each step."""
    optimizer = SGD([torch.zeros(1, requires_grad=True)], 1)
    schedule, factors = SCHEDULES[name](optimizer), []
    for _ in range(STEPS):
        factors.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return factors


def main() -> None:
    """Write the fixture. The second parameter has no gradient in every third step."""
    torch.manual_seed(0)
    initial = [draw(size) for size in SIZES]
    grads = [[draw(SIZES[0]), draw(SIZES[1]) if t % 3 else None] for t in range(STEPS)]
    fixture = {
        "initial": initial,
        "grads": grads,
        "overflowStep": OVERFLOW_STEP,
        "rules": {name: train(name, initial, grads) for name in RULES},
        "schedules": {name: rates(name) for name in SCHEDULES},
    }
    TESTDATA.mkdir(exist_ok=True)
    (TESTDATA / "pytorch.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
