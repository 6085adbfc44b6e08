"""Averaging where DistributedDataParallel would have, and nowhere else."""

import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from ._library import Error


@dataclass(frozen=True)
class Forward:
    """A wrapper's latest."""

    keys: Collection[int]  # the ids of its parameters that are ours, in its order
    averages: bool  # It was not under no_sync().


class Wrappers:
    """The wrappers around zeroshard's parameters, that have run since it was made."""

    _all: ClassVar[weakref.WeakSet["Wrappers"]] = weakref.WeakSet()

    def __init__(self, ranks: int) -> None:
        self._last = weakref.WeakKeyDictionary[nn.Module, Forward]()
        self.unsynced = False  # The gradient's last backward was under no_sync().
        if ranks > 1:
            self._all.add(self)

    @classmethod
    def note(cls, wrapper: nn.Module, forward: Forward) -> None:
        for wrappers in cls._all:
            wrappers._last[wrapper] = forward

    def forward_of(self, key: int) -> Forward | None:
        """Return that of a parameter's wrapper, or None if nothing is wrapped."""
        if not self._last:
            return None
        for forward in self._last.values():
            if key in forward.keys:
                return forward
        raise Error(
            "a parameter outside DistributedDataParallel got a gradient, which"
            " PyTorch would not average and zeroshard would: put it in the wrapped"
            " module or, to keep it this rank's own, in an optimizer of PyTorch's"
        )

    def check_synced(self) -> None:
        if self.unsynced:
            raise Error(
                "after a backward under no_sync(), PyTorch has each rank's own gradient"
                " to read or step by, and zeroshard has only their mean: make the last"
                " backward outside no_sync(), or use torch.autograd.grad"
            )
