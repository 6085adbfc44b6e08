"""PyTorch optimizers whose state is sharded, and offloaded under a budget.

    optimizer = zeroshard.AdamW(model.parameters(), max_grad_norm=1.0, memory="512MiB")

A Go engine does the work. `zeroshard.trainer` has a Trainer for transformers.
"""

from . import _patches
from ._checkpoint import load, save
from ._library import Error
from ._optimizer import Optimizer
from ._rules import SGD, Adam, AdamW, AdamW8bit
from ._shard import shard

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "AdamW8bit",
    "Error",
    "Optimizer",
    "load",
    "save",
    "shard",
]

_patches.patch()
