"""Running an operator with real tensors in place of proxies."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from ._source import Source

if TYPE_CHECKING:
    from ._proxy import Proxy

Arguments = tuple[Any, ...]

_ON_LISTS = "_foreach_", "_fused_", "_amp_foreach_"
# Clipping does these to a 16-bit gradient in float32, in which it does not underflow.
_SCALINGS = "mul_", "div_", "clamp_", "clamp_min_", "clamp_max_"


def run(op: OpOverload, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """Call an operator. One on lists of tensors gets them one at a time."""
    if not _can_be_cut(op, args):
        return _run(op, args, kwargs)
    results = [
        _run(
            op, tuple(a[i : i + 1] if isinstance(a, list) else a for a in args), kwargs
        )
        for i in range(len(args[0]))
    ]
    return None if results[0] is None else [one for (one,) in results]


def _can_be_cut(op: OpOverload, args: Arguments) -> bool:
    if not (op.__name__.startswith(_ON_LISTS) and isinstance(args[0], list)):
        return False
    # One kind has a tensor with a number for each in the lists.
    arguments = op._schema.arguments
    return not any(a.name == "scalars" and str(a.type) == "Tensor" for a in arguments)


def _is_proxy(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and isinstance(vars(leaf).get("source"), Source)


def _run(op: OpOverload, args: Arguments, kwargs: dict[str, Any]) -> Any:
    values: dict[Source, Tensor] = {}
    before: dict[Source, Tensor] = {}
    for proxy in _written(op, args, kwargs):
        source = proxy.source
        name = op.overloadpacket.__name__.removeprefix("_foreach_")
        if source.intercept(name, proxy, (*args[1:], *kwargs.values())):
            return proxy if op._schema.returns else None
        wide = name in _SCALINGS and proxy.dtype == source.dtype
        before[source] = source.copy(wide)
        values[source] = before[source].clone()
    proxies: dict[int, Tensor] = {}

    with ExitStack() as loans:

        def fetched(proxy: "Proxy") -> Tensor:
            if proxy.source not in values:
                whole = loans.enter_context(proxy.source.borrow())
                values[proxy.source] = _moved(whole, proxy.device)
            view = proxy.within(values[proxy.source])
            proxies[id(view)] = proxy
            return view

        def outlasting(result: Tensor) -> Tensor:
            if id(result) in proxies:
                return proxies[id(result)]
            lent = result.layout != torch.strided or any(
                torch._C._is_alias_of(result, v)  # type: ignore[attr-defined]
                for v in values.values()
            )
            return result.clone() if lent else result

        args, kwargs = tree_map_only(_is_proxy, fetched, (args, kwargs))
        results = tree_map_only(Tensor, outlasting, op(*args, **kwargs))

    for source in before:
        if not torch.equal(values[source], before[source]):
            source.write(values[source])
    return results


def _moved(values: Tensor, device: torch.device) -> Tensor:
    if values.device == device:
        return values
    return values.pin_memory().to(device, non_blocking=True)


def _written(
    op: OpOverload, args: Arguments, kwargs: dict[str, Any]
) -> Iterator["Proxy"]:
    if not op._schema.is_mutable:
        return
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = (
                args[position] if position < len(args) else kwargs.get(argument.name)
            )
            yield from filter(_is_proxy, tree_leaves(given))
