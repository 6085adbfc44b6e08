"""Refusing to average where DistributedDataParallel would not have."""

import weakref
from dataclasses import dataclass

from torch import nn

from ._library import Error


@dataclass(frozen=True)
class _Forward:
    keys: set[int]  # the ids of the wrapper's parameters
    averages: bool


class Wrappers:
    """The wrappers around one optimizer's parameters, as of their last forwards."""

    def __init__(self) -> None:
        self._last = weakref.WeakKeyDictionary[nn.Module, _Forward]()
        self.unsynced = False  # The gradient's last backward was under no_sync().

    def note_forward(self, wrapper: nn.Module, keys: set[int], averages: bool) -> None:
        self._last[wrapper] = _Forward(keys, averages)

    def note_backward(self) -> None:
        self.unsynced = not all(forward.averages for forward in self._last.values())

    def check_gradient(self, key: int) -> None:
        if self._last and not any(key in last.keys for last in self._last.values()):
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
