"""The two places for a parameter's weights: PyTorch's memory, and the engine's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ._engine import Cell
from ._host import empty_for, on_host, overlapping, users
from ._proxy import Proxy
from ._source import Source


class Mirror:
    """The memory in which the engine updates a parameter that PyTorch keeps.

    That is the parameter's own if it can be. One that is on a GPU, is not contiguous,
    is `tied` or has been given other memory is copied there before a step, and back.
    """

    def __init__(
        self, param: Tensor, tied: bool, spare: Callable[[Tensor], Tensor]
    ) -> None:
        self.param = param
        self.values = empty_for(param).copy_(param.data) if tied else on_host(param)
        if isinstance(param, Proxy):  # Its weights are not meant to take memory.
            self.values = spare(self.values)
        self.address = self.values.data_ptr()

    def lost(self) -> bool:
        """Tell whether PyTorch has moved the memory, as `share_memory` does."""
        return self.values.data_ptr() != self.address

    def shared(self) -> bool:
        param = self.param
        if isinstance(param, Proxy):  # Another optimizer has sharded it.
            return False
        return param.is_contiguous() and param.data_ptr() == self.address


class Master(Source):
    """The source of a 16-bit parameter's float32 master, for a state_dict."""

    def __init__(self, cell: Cell, mirror: Mirror | None) -> None:
        super().__init__(cell, "master")
        self.mirrors = [] if mirror is None else [mirror]  # The engine looks at it.

    def fetch(self) -> Tensor:
        for mirror in self.mirrors:
            if mirror.lost():
                return on_host(mirror.param).float()
        with reflecting(self.mirrors, []):
            return super().fetch()

    def store(self, values: Tensor) -> None:
        if not any(mirror.lost() for mirror in self.mirrors):
            with reflecting(self.mirrors, []):
                super().store(values)


@contextmanager
def reflecting(
    mirrors: Sequence[Mirror], sources: Iterable[Source], updating: bool = False
) -> Iterator[None]:
    """Give the engine the values that lie outside it, and then take its changes back.

    If it is `updating`, memory that two parameters share gets the updates of both.
    """
    apart = [mirror for mirror in mirrors if not mirror.shared()]
    exposed = pushed(sources)
    memories = [source.memory for source in exposed if source.memory is not None]
    outside = [mirror.param for mirror in apart] + memories
    ties = _Ties(outside if updating else [], [m.param for m in mirrors] + memories)
    with _mirroring(apart, ties):
        yield
    for source, memory in zip(exposed, memories, strict=True):
        values = source.fetch().to(source.dtype)
        ties.give_back(memory, values)
        source.share(
            memory, like=values
        )  # If it is tied, the next push finds the rest.


class _Ties:
    """What those of some tensors that share memory held before the engine's work."""

    def __init__(self, tensors: Sequence[Tensor], among: Sequence[Tensor]) -> None:
        tied = overlapping(among) if tensors else set()
        self._before = {id(t): t.data.clone() for t in tensors if id(t) in tied}

    def give_back(self, target: Tensor, values: Tensor) -> None:
        """Give a tensor its new values or, if it is tied, add their change."""
        if (old := self._before.get(id(target))) is not None:
            values = target.data + (values.to(old.device).float() - old)
        target.data.copy_(values)


@contextmanager
def _mirroring(mirrors: Sequence[Mirror], ties: _Ties) -> Iterator[None]:
    # After `backup = p.data; p.data = other`, a mirror's memory is still the script's,
    # and may even be another parameter's. So it gets back what it held.
    kept = [(m.values, m.values.clone()) for m in mirrors if users(m.values) > 1]
    take = Tensor.clone if kept else Tensor.detach
    _copy([(m.values, take(m.param.data)) for m in mirrors])
    try:
        yield
    finally:
        results = [(m.param, take(m.values)) for m in mirrors]
        _copy(kept)
        for param, values in results:
            ties.give_back(param, values)


def _copy(pairs: list[tuple[Tensor, Tensor]]) -> None:
    for target, values in pairs:
        target.data.copy_(values)


def pushed(sources: Iterable[Source]) -> list[Source]:
    """Give the engine what sources have in memory, and return those that keep it."""
    exposed = [source for source in sources if source.memory is not None]
    for source in exposed:
        source.push()
    return still_shared(exposed)


def still_shared(sources: Sequence[Source]) -> list[Source]:
    """Return the sources whose memory has another user, and free the rest of it.

    The engine must have their values.
    """
    memories = {s: s.memory for s in sources if s.memory is not None}
    storages = {s: m.untyped_storage()._cdata for s, m in memories.items()}
    ours, tied = Counter(storages.values()), overlapping(list(memories.values()))
    alone = [
        source
        for source, memory in memories.items()
        if users(memory) == ours[storages[source]] and id(memory) not in tied
    ]
    for source in alone:
        source.memory = None
    return [source for source in memories if source.memory is not None]


def move_into(cell: Cell, param: Tensor) -> Source:
    """Make a parameter stand for a cell's weights, and return their source.

    It stays the same object, so whatever refers to it, or ties it, is unaffected.
    The source is left with its old memory, for the caller to look at.
    """
    if isinstance(param, Proxy):
        param.source.cell = cell  # for its views too, which autograd may have saved
        return param.source
    proxy = Proxy.of(source := Source(cell, "weights"))
    proxy.requires_grad_(param.requires_grad)
    proxy.grad = param.grad
    if param.device == cell.device:
        source.memory = param.data
    torch.autograd.graph.increment_version(param)  # An earlier graph cannot be used.
    # torch.utils.swap_tensors refuses a tensor with weak references, as an LSTM's has.
    torch._C._swap_tensor_impl(param, proxy)
    param.__class__, proxy.__class__ = Proxy, type(param)  # type: ignore[assignment]
    vars(param).update(vars(proxy), _is_param=True)
    # Whatever has the old tensor, as DistributedDataParallel may, must not keep it.
    proxy.data, proxy.grad = proxy.new_empty(0), None
    for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        # The object has kept them, and setting them again tells its new tensor.
        if registered := getattr(param, hooks):
            setattr(param, hooks, registered)
    return source
