"""The source of a parameter's `.grad`."""

import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._source import Source

if TYPE_CHECKING:
    from ._gradients import Gradients


def backward_number() -> int | None:
    """Return the number of the backward that this thread is in, if it is in one."""
    number = torch._C._current_graph_task_id()
    return None if number < 0 else number


class Gradient(Source):
    """It is the ranks' mean, without the loss scale."""

    def __init__(self, owner: "Gradients", key: int) -> None:
        super().__init__(owner.cells[key], "grad")
        # It is not kept alive: the collector misses a cycle that goes through `.grad`.
        self._owner, self._key = weakref.ref(owner), key
        self.blank = False  # it is all zeros, for which the engine needs no gradient
        self.zeroed = False  # the script has made it so
        self.spent = False  # a step has used it, and nothing has changed it since

    def fetch(self) -> Tensor:
        if self.blank:
            return torch.zeros(self.shape, dtype=torch.float32, device="cpu")
        if owner := self._owner():
            owner.check_read(self._key)
        return super().fetch()

    def pull(self) -> None:
        if self.memory is not None and not self.blank:
            self.share(self.memory.copy_(super().fetch()))

    def store(self, values: Tensor) -> None:
        super().store(values)
        self.blank = self.zeroed = self.spent = False
        if owner := self._owner():
            owner.written(self._key)

    def intercept(self, name: str, proxy: Any, others: tuple[Any, ...]) -> bool:
        owner, whole = self._owner(), proxy.is_whole()
        if owner is None or self.cell is None:
            return False
        if name == "add_" and whole and backward_number() is not None:
            addend, *options = others
            if (
                isinstance(addend, Tensor)
                and addend.shape == self.shape
                and not options
            ):
                engine = self.cell.engine
                owner.accumulate(self._key, addend)
                engine.flush()  # Its owner may go on to change it.
                return True
        if name == "zero_" and whole:
            self._blank_out(zeroed=True)
            return True
        if self.spent and not owner.clearing.by_script:
            owner.clearing.missed |= not (whole and name in ("copy_", "fill_"))
            self._blank_out(zeroed=False)
        return False

    def _blank_out(self, zeroed: bool) -> None:
        self.blank, self.zeroed, self.spent = True, zeroed, False
        if self.memory is not None:
            self.share(self.memory.zero_())
