"""Where a proxy's values are.

They are in the engine. But PyTorch lets tensors share memory, so while a script holds
memory that should be theirs, as after `p.data = x` or `p.numpy()`, they are there too.
That memory then has the last word: the engine takes its changes before it uses the
values (`push`), and gives back its own afterwards (`pull`).
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ._engine import Cell
from ._host import checksum, users
from ._library import Error


def _none() -> None:
    return None


class Source:
    """One plane of a cell. Its values come and go whole."""

    _latest: Callable[[], "Source | None"] = _none  # to have been given memory

    def __init__(self, place: Cell | Tensor, plane: str = "") -> None:
        """With a tensor in place of a cell, it is that memory alone."""
        self.plane = plane
        self.cell: Cell | None = None  # None if it has parted from the engine
        self.memory: Tensor | None = None
        if isinstance(place, Cell):
            self.cell, form = place, place.form(plane)
        else:
            self.memory, form = place.data, (place.shape, place.dtype, place.device)
        self.shape, self.dtype, self.device = form
        self.views: set[weakref.ref[Any]] = set()  # the proxies that were made as such
        self.pinned = False  # its address is out, so its users cannot be counted
        self._checksum = 0  # of the memory, when it was last as the engine has it

    def in_engine(self) -> Cell:
        if self.cell is None:
            raise Error("this gradient has been cleared: to keep one, clone it first")
        return self.cell

    def fetch(self) -> Tensor:
        """Return a copy of the engine's values, which may be of a wider type."""
        return self.in_engine().read(self.plane)

    def store(self, values: Tensor) -> None:
        """Replace the engine's values. It is collective."""
        self.in_engine().write(self.plane, values)

    def intercept(self, name: str, proxy: Any, others: tuple[Any, ...]) -> bool:
        """Hear of an operator that will write, and say if that is now done."""
        return False

    def borrow(self) -> AbstractContextManager[Tensor]:
        """Lend the values, contiguous, to be read."""
        self.tidy()
        if self.memory is not None:
            return nullcontext(self.memory.contiguous())
        if self.plane == "weights":
            return self.in_engine().lease()
        return nullcontext(self.fetch().to(self.dtype))

    def copy(self, wide: bool = False) -> Tensor:
        """Return a contiguous copy on the device, if `wide` in the engine's type."""
        self.tidy()
        if self.memory is not None:
            return self.memory.contiguous().clone()
        return self.fetch().to(self.device, None if wide else self.dtype)

    def write(self, values: Tensor) -> None:
        if self.cell is not None:
            self.store(values)
        if self.memory is not None:
            self.share(self.memory.copy_(values))

    def expose(self) -> Tensor:
        """Return memory that has the values, and that stays theirs while it is held."""
        if self.memory is None:
            with torch.inference_mode(False):  # Later steps must write to it.
                values = self.copy()
                self.share(self.in_engine().spare(values) if values.is_cpu else values)
        assert self.memory is not None
        return self.memory.data

    def replace(self, memory: Tensor) -> None:
        """Take other memory, and the values in it."""
        self.memory, self.pinned = None, False
        self.write(memory)
        self.share(memory)

    def share(self, memory: Tensor, like: Tensor | None = None) -> None:
        """Take some memory as the values'. The engine has what it holds, or `like`."""
        # A loop that shares one tensor after another need not keep them all.
        if (latest := Source._latest()) is not None and latest is not self:
            latest.tidy()
        Source._latest = weakref.ref(self)
        if memory is not self.memory:
            self.memory = memory.data
        if self.cell is not None:
            self._checksum = checksum(memory if like is None else like)

    def changed(self) -> bool:
        """Tell whether the memory has values that the engine lacks."""
        if self.memory is None or self.cell is None:
            return False
        return checksum(self.memory) != self._checksum

    def tidy(self) -> None:
        """Let go of memory that nothing else needs."""
        if self.memory is None or self.cell is None or self.pinned:
            return
        if users(self.memory) == 1 and not self.changed():
            self.memory = None

    def push(self) -> None:
        """Give the engine any change to the memory, which is then collective."""
        if self.memory is not None and self.changed():
            self.store(self.memory)
            self.share(self.memory)
        self.pinned = False

    def pull(self) -> None:
        if self.memory is not None:
            self.share(self.memory.copy_(self.fetch()))


def retire(sources: dict[Any, Any], key: object, keep: bool = True) -> None:
    """Part a source from the engine. If a proxy has it, it may `keep` its values."""
    held = weakref.ref(sources.pop(key))
    if (source := held()) is not None:
        if keep:
            source.expose()
        source.cell = None
