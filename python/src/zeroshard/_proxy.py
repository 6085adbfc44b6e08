"""Tensors whose values are in the engine: sharded weights, and gradients.

A proxy has a shape and no memory. An operator on it fetches the values, runs on those,
and writes them back if it changed them; a view of it is another proxy. So autograd
saves no weights, and code that knows nothing of the engine gets the right answer.
"""

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Protocol, SupportsIndex

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from ._library import Error

# Views are worked out on this, which has room for any and no memory.
_NOWHERE = torch.empty(1 << 50, dtype=torch.uint8, device="meta")


class Source(Protocol):
    """Where a proxy's values are. They come and go whole, and contiguous."""

    def borrow(self) -> AbstractContextManager[Tensor]:
        """Lend the values, to be read."""

    def write(self, values: Tensor) -> None: ...

    def absorb(self, into: Tensor, addend: Tensor) -> bool:
        """Add what autograd is accumulating with no fetch, or return False."""


class _Copy:
    """The source of proxies that have parted from the engine's values."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.clone()

    def borrow(self) -> AbstractContextManager[Tensor]:
        return nullcontext(self._values)

    def write(self, values: Tensor) -> None:
        self._values = values

    def absorb(self, into: Tensor, addend: Tensor) -> bool:
        return False


class Proxy(Tensor):
    """A tensor, or a view of one, whose values a source has."""

    source: Source
    _views: set[weakref.ref["Proxy"]]  # those of the source, shared among its proxies
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def like(cls, tensor: Tensor, source: Source, device: torch.device) -> "Proxy":
        """Return a proxy for all of a source's values."""
        proxy = Tensor._make_wrapper_subclass(
            cls, tensor.shape, dtype=tensor.dtype, device=device
        )
        proxy.source, proxy._views = source, set()
        return proxy

    def _viewed_as(self, view: Tensor) -> "Proxy":
        layout = view.shape, view.stride(), view.storage_offset()
        with torch.inference_mode(False):  # A view shares its base's count of versions.
            proxy = Tensor._make_wrapper_subclass(
                Proxy, *layout, dtype=view.dtype, device=self.device
            )
        proxy._join(self.source, self._views)
        return proxy

    def _join(self, source: Source, views: set[weakref.ref["Proxy"]]) -> None:
        self.source, self._views = source, views
        # A WeakSet's callback is Python code, in which a Ctrl-C would be lost.
        views.add(weakref.ref(self, views.discard))

    @classmethod
    @_disable_dynamo  # torch.compile would otherwise trace it.
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if "c10d" in op.namespace:  # They go on using memory after they have returned.
            raise Error(
                "torch.distributed cannot use a tensor that zeroshard holds. Gradients"
                " are averaged and weights kept alike already; to send one, clone it"
            )
        # In inference mode, those that may or may not return a view arrive whole.
        if torch.is_inference_mode_enabled() and op._can_decompose():
            return op.decompose(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags and isinstance(args[0], Proxy):
            raise Error(f"{op} cannot reshape a tensor that zeroshard holds: clone it")
        if args and isinstance(base := args[0], Proxy):
            if op.is_view:
                views = op(base.within(_NOWHERE), *args[1:], **kwargs)
                return tree_map_only(Tensor, base._viewed_as, views)
            adds = op is torch.ops.aten.add_.Tensor and not kwargs
            if adds and isinstance(args[1], Tensor) and base.source.absorb(*args):
                return base
        return _run(op, args, kwargs)

    def within(self, whole: Tensor) -> Tensor:
        """Return this view of all its source's values."""
        flat = whole.view(-1).view(self.dtype)
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    def plain(self) -> Tensor:
        """Return a copy that is an ordinary tensor."""
        return self.detach().clone()

    # What follows would look for memory, and so bypass the dispatcher.

    @property
    def data(self) -> Tensor:
        return Tensor.data.__get__(self)  # type: ignore[attr-defined,no-any-return]

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, Proxy) and values._place() == self._place():
            return
        if _form(values) != _form(self):
            raise Error(
                f"a tensor that zeroshard holds cannot change from {_form(self)} to"
                f" {_form(values)}: cast and move a model before sharding it"
            )
        self._part()
        self.data.copy_(values.detach())

    def _place(self) -> tuple[object, ...]:
        return self.source, _form(self), self.stride(), self.storage_offset()

    def _part(self) -> None:
        """Stop sharing values, so that a script's `backup = p.data` keeps the old."""
        found = [(ref, v) for ref in self._views.copy() if (v := ref()) is not None]
        leaving = [(ref, view) for ref, view in found if view is self] or found
        with self.source.borrow() as whole:  # Even if none leaves: it is collective.
            if not leaving:
                return
            copy = _Copy(whole)
        views: set[weakref.ref[Proxy]] = set()
        for ref, view in leaving:
            view._views.remove(ref)
            view._join(copy, views)

    def tolist(self) -> Any:
        return self.plain().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        values = self.clone().numpy(force=force)
        values.flags.writeable = False  # A change would not reach the engine.
        return values

    def __dlpack__(self, **options: Any) -> Any:
        return self.clone().__dlpack__(**options)

    def __format__(self, spec: str) -> str:
        return format(self.plain(), spec) if spec else repr(self)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"zeroshard.Proxy({_form(self)})"  # Its values may need other ranks.

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return memo.setdefault(id(self), self._standing_alone())  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._standing_alone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def _standing_alone(self) -> Tensor:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(self.plain(), self.requires_grad)
        return self.plain()


def _form(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} of {tensor.dtype} on {tensor.device}"


def _run(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call an operator with real tensors in place of proxies."""
    written = {proxy.source: proxy for proxy in _written(op, args, kwargs)}
    values: dict[Source, Tensor] = {}
    before: dict[Source, Tensor] = {}
    for source, proxy in written.items():
        with source.borrow() as whole:
            before[source] = whole.to(proxy.device, copy=True)
        values[source] = before[source].clone()
    proxies: dict[int, Proxy] = {}

    with ExitStack() as loans:

        def real(proxy: Proxy) -> Tensor:
            if proxy.source not in values:
                whole = loans.enter_context(proxy.source.borrow())
                values[proxy.source] = _moved(whole, proxy.device)
            view = proxy.within(values[proxy.source])
            proxies[id(view)] = proxy
            return view

        def outlasting(result: Tensor) -> Tensor:
            if id(result) in proxies:
                return proxies[id(result)]
            lent = any(torch._C._is_alias_of(result, v) for v in values.values())  # type: ignore[attr-defined]
            return result.clone() if lent else result

        args, kwargs = tree_map_only(Proxy, real, (args, kwargs))
        results = tree_map_only(Tensor, outlasting, op(*args, **kwargs))

    for source in written:
        # A gradient that no rank gave must stay absent, though clipping scales it.
        if not torch.equal(values[source], before[source]):
            source.write(values[source])
    return results


def _moved(values: Tensor, device: torch.device) -> Tensor:
    if values.device == device:
        return values
    return values.pin_memory().to(device, non_blocking=True)


def _written(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Proxy]:
    if not op._schema.is_mutable:
        return
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = (
                args[position] if position < len(args) else kwargs.get(argument.name)
            )
            yield from (leaf for leaf in tree_leaves(given) if isinstance(leaf, Proxy))
