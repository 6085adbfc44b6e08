"""The source of a parameter's `.grad`."""

import enum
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


class Status(enum.Enum):
    LIVE = enum.auto()
    SPENT = enum.auto()  # A step has used it, and it has been given no new values.
    ZEROED = enum.auto()  # By the script. The engine needs no gradient for that.


class Gradient(Source):
    """It is the ranks' mean, without the loss scale."""

    def __init__(self, owner: "Gradients", key: int) -> None:
        super().__init__(owner.cells[key], "grad")
        # It is not kept alive: the collector misses a cycle that goes through `.grad`.
        self._owner, self._key = weakref.ref(owner), key
        self.status = Status.LIVE

    def fetch(self) -> Tensor:
        if self.status is Status.ZEROED:
            return torch.zeros(self.shape, dtype=torch.float32, device="cpu")
        if owner := self._owner():
            owner.check_read(self._key)
        return super().fetch()

    def pull(self) -> None:
        if self.memory is not None and self.status is not Status.ZEROED:
            self.share(self.memory.copy_(super().fetch()))

    def push(self) -> None:
        if self.changed():
            self.replace(self.expose())
        self.pinned = False

    def replace(self, memory: Tensor) -> None:
        super().replace(memory)
        self.status = Status.LIVE

    def store(self, values: Tensor) -> None:
        super().store(values)
        if self.status is Status.ZEROED:
            self.status = Status.LIVE
        if owner := self._owner():
            owner.written(self._key)

    def intercept(self, name: str, proxy: Any, others: tuple[Any, ...]) -> bool:
        owner = self._owner()
        if owner is None or not proxy.is_whole() or not owner.holds(self._key, self):
            return False
        if name == "add_" and backward_number() is not None and len(others) == 1:
            (addend,), engine = others, self.in_engine().engine
            if isinstance(addend, Tensor) and addend.shape == self.shape:
                owner.accumulate(self._key, addend)
                engine.flush()  # Its owner may go on to change it.
                return True
        if name == "zero_":
            self.status = Status.ZEROED
            if self.memory is not None:
                self.share(self.memory.zero_())
            return True
        if self.status is Status.SPENT and name in ("add_", "copy_", "fill_"):
            self.status = Status.LIVE
            if name == "add_" and owner.clearing.clears_for_script():
                self.write(torch.zeros(self.shape, device="cpu"))
        return False
