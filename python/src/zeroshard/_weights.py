"""The two places for a parameter's weights: PyTorch's memory, and the engine's."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from ._engine import Cell
from ._host import on_host
from ._library import Error
from ._proxy import Proxy


class Mirror:
    """The memory in which the engine updates a parameter that PyTorch keeps.

    That is the parameter's own if it can be. One that is on a GPU, is not contiguous or
    has been given other memory is copied there before a step, and back after it.
    """

    def __init__(self, param: Tensor) -> None:
        if param.is_meta:
            raise Error("a parameter is on the meta device: give shard() its weights")
        self.param, self.values = param, on_host(param)
        self.address = self.values.data_ptr()

    def lost(self) -> bool:
        """Tell whether PyTorch has moved the memory, as `share_memory` does."""
        return self.values.data_ptr() != self.address

    def shared(self) -> bool:
        return self.param.is_contiguous() and self.param.data_ptr() == self.address

    def viewed(self) -> bool:
        """Tell whether any other tensor uses the memory."""
        storage = self.values.untyped_storage()
        return torch._C._storage_Use_Count(storage._cdata) > 2  # those two


@contextmanager
def reflecting(mirrors: Iterable[Mirror]) -> Iterator[None]:
    """Have mirrors hold their parameters' weights, for the engine to change."""
    apart = [mirror for mirror in mirrors if not mirror.shared()]
    # After `backup = p.data; p.data = other`, a mirror's memory is still the script's,
    # and may even be another parameter's. So it gets back what it held.
    kept = [(m.values, m.values.clone()) for m in apart if m.viewed()]
    take = Tensor.clone if kept else Tensor.detach
    _copy([(m.values, take(m.param.data)) for m in apart])
    try:
        yield
    finally:
        _copy(kept + [(m.param.data, take(m.values)) for m in apart])


def _copy(pairs: list[tuple[Tensor, Tensor]]) -> None:
    for target, values in pairs:
        target.data.copy_(values)


class Sharded:
    """The source of weights that are in an engine, which it keeps alive."""

    def __init__(self, cell: Cell, spare: Callable[[Tensor], Tensor]) -> None:
        self.cell, self._spare = cell, spare
        self._exported: Callable[[], Tensor | None] = lambda: None

    def export(self, beside: Iterable[object]) -> Tensor:
        """Return a copy for a state_dict, unless that has one under another name."""
        values = self._exported()
        if values is None or not any(values is other for other in beside):
            values = self._spare(*self.cell.read("weights"))
            self._exported = weakref.ref(values)
        return values

    def borrow(self) -> AbstractContextManager[Tensor]:
        return self.cell.lease()

    def write(self, values: Tensor) -> None:
        self.cell.write("weights", values)

    def absorb(self, into: Tensor, addend: Tensor) -> bool:
        return False


def move_into(cell: Cell, param: Tensor, spare: Callable[[Tensor], Tensor]) -> None:
    """Make a parameter stand for a cell's weights.

    It stays the same object, so whatever refers to it, or ties it, is unaffected.
    """
    if isinstance(param, Proxy):
        assert isinstance(param.source, Sharded)
        param.source.cell = cell  # for its views too, which autograd may have saved
        return
    proxy = Proxy.like(param, Sharded(cell, spare), cell.device)
    proxy.requires_grad_(param.requires_grad)
    proxy.grad = param.grad
    torch.autograd.graph.increment_version(param)  # An earlier graph cannot be used.
    # torch.utils.swap_tensors refuses a tensor with weak references, as an LSTM's has.
    torch._C._swap_tensor_impl(param, proxy)
    param.__class__, proxy.__class__ = Proxy, type(param)  # type: ignore[assignment]
    vars(param).update(vars(proxy), _is_param=True)
    for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        # The object has kept them, and setting them again tells its new tensor.
        if registered := getattr(param, hooks):
            setattr(param, hooks, registered)
