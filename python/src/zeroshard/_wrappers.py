"""Averaging where DistributedDataParallel would have, and nowhere else."""

import gc
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from torch import nn

from ._library import Error


@dataclass(frozen=True)
class Forward:
    """A wrapper's latest."""

    keys: Collection[int]  # the ids of its parameters that are ours, in its order
    averages: bool  # It was not under no_sync().


# Those of the wrappers that have parameters of ours.
forwards = weakref.WeakKeyDictionary[nn.Module, Forward]()


def forward_of(key: int) -> Forward | None:
    """Return that of the wrapper of a parameter which is to be averaged, if any."""
    if not forwards:
        return None
    for forward in forwards.values():
        if key in forward.keys:
            return forward
    gc.collect()  # The script may have done with its wrappers.
    if not forwards:
        return None
    raise Error(
        "a parameter outside DistributedDataParallel has a gradient, which PyTorch"
        " would not average and zeroshard would: wrap it too or, to keep it this"
        " rank's own, put it in an optimizer of PyTorch's"
    )


def refuse_unsynced() -> NoReturn:
    raise Error(
        "after a backward under no_sync(), PyTorch has each rank's own gradient to read"
        " or step by, and zeroshard has only their mean: make the last backward outside"
        " no_sync(), or use torch.autograd.grad"
    )
