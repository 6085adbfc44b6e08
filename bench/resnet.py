"""Training steps of ResNet-50, in float32 on random images of 224x224."""

import math
import sys
from collections.abc import Iterator
from statistics import median

from .results import Note, Result, Row
from .setting import Setting
from .sides import Worker, peer, take_turns

# The batch, whether it is attacked first, and the number of turns.
CASES = [(1, False, 15), (2, False, 11), (4, False, 9), (8, False, 7), (16, False, 7)]
CASES += [(16, True, 5)]


def steps(setting: Setting) -> Iterator[Result]:
    """Time forward, backward, clipping and AdamW."""
    for batch, fgsm, turns in CASES:
        ours = setting.worker("resnet", batch=batch, fgsm=fgsm)
        torch = Worker(peer("resnet", batch=batch, fgsm=fgsm))
        take_turns([ours, torch], turns)
        if not all(map(math.isfinite, ours["loss"] + torch["loss"])):
            sys.exit(f"a loss is not finite: {ours['loss']}, {torch['loss']}")
        work = f"ResNet-50 {'FGSM ' * fgsm}step, batch {batch}"
        target = 1.35 if fgsm else 1.3
        yield Row(work, ours["seconds"], "PyTorch", torch["seconds"], target)
    yield Note(f"{work}: {median(ours['heap']) / 1024:.0f} KiB of the Go heap")
