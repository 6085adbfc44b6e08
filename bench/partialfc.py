"""Partial FC in 1 GiB, beside PyTorch with all in memory: 14 GB, and 16 of disk."""

import re
from collections.abc import Iterator

from .results import Note, Result, Row
from .setting import Setting
from .sides import Trainer, peer, take_turns

JOB = {"classes": 2_000_000, "width": 512, "rate": 0.1, "batch": 128, "steps": 12}
MEMORY = 1024  # MiB


def training(setting: Setting) -> Iterator[Result]:
    """Time steps of examples/partialfc."""

    def printing(*command: object) -> Trainer:
        log = setting.path()
        return Trainer(["sh", "-c", 'exec "$@" >"$0"', log, *command], log)

    flags = {**JOB, "memory": MEMORY, "dir": setting.scratch}
    program = setting.program("examples/partialfc")
    ours = printing(program, *(f"-{name}={value}" for name, value in flags.items()))
    torch = printing(*peer("partialfc", **JOB))
    take_turns([ours, torch], turns=9)
    work = "Partial FC step, 2 million classes, in 1 GiB"
    yield Row(work, ours["seconds"], "PyTorch", torch["seconds"], 0.7)
    for name, side, most in (
        ("ours", ours, MEMORY << 20),
        ("PyTorch", torch, torch.peak),
    ):
        first, *_, last = map(float, re.findall(r"loss ([\d.]+)", side.log.read_text()))
        yield Note(
            f"{name}: a peak of {side.peak >> 20} MiB, loss from {first} to {last}",
            side.peak <= most and last < first,
        )
