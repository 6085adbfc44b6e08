"""A PyTorch script on GPT-2 small at batch 1, in which only the optimizer differs."""

import math
import sys
from collections.abc import Iterator

from .gpt2 import pytorch
from .results import Note, Result, Row
from .setting import Setting
from .sides import ROOT, run, take_turns

TURNS, TARGET_MEMORY = 21, 0.5


def steps(setting: Setting) -> Iterator[Result]:
    """Time the Python package with malloc as it comes, since peaks count too."""
    package = setting.path()
    install = sys.executable, "-m", "pip", "install", "--target", package
    quietly = "--quiet", "--root-user-action=ignore"
    run(*install, *quietly, "--no-deps", "--no-build-isolation", ROOT / "python")
    env = {"PYTHONPATH": str(package)}
    torch, plain, sharded = (
        pytorch(setting, TURNS, env, batch=1, optimizer=name, dir=setting.scratch)
        for name in ("pytorch", "zeroshard", "sharded")
    )
    take_turns([plain, torch, sharded], TURNS)
    for work, side, target, share in (
        ("a PyTorch script with `zeroshard.AdamW`", plain, 1, 1),
        ("the same with `shard`, in 256 MiB", sharded, 0.8, TARGET_MEMORY),
    ):
        loss, expected = side.logged("loss")[-1], torch.logged("loss")[-1]
        if not math.isclose(loss, expected, rel_tol=1e-3):
            sys.exit(f"{work} ended at the loss {loss}, and PyTorch at {expected}")
        yield Row(work, side["seconds"], "PyTorch", torch["seconds"], target)
        yield Note(
            f"{work}: a peak of {side.peak >> 20} MiB; PyTorch {torch.peak >> 20}",
            side.peak <= share * torch.peak,
        )
