"""The models that an optimizer's parameters are in, and the wrappers around both."""

import gc
import itertools
import warnings
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator

from torch import Tensor, nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

from ._group import Group
from ._proxy import Proxy

_made_alike: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model inside those of torch.compile and DistributedDataParallel."""
    while isinstance(model, OptimizedModule | DistributedDataParallel):
        (model,) = model.children()
    return model


def tensors_of(model: nn.Module) -> list[tuple[str, Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()]


def synchronise_around(keys: Collection[int], group: Group) -> None:
    """Give rank 0's values to the rest of the models that have some parameters.

    DistributedDataParallel does so for its module. An optimizer is not told of one.
    It is done once for each layer, since the ranks' own may part later, and rightly.
    """
    found = _neighbours(keys, models := [*_outermost(keys)])
    if any(len(tensors) > 1 for tensors in found.values()):
        del found, models
        gc.collect()  # Models that are garbage may be among them.
        found = _neighbours(keys, models := [*_outermost(keys)])
    _made_alike.update(layer for model in models for layer in model.modules())
    sizes = {
        place: ts[0].nbytes if len(ts) == 1 else None for place, ts in found.items()
    }
    for place, size in group.agree_on(sizes).items():
        if size is not None:
            group.synchronise(found.get(place, []), size)
            continue
        warnings.warn(
            f"several models have the optimizer's parameters and a {place}, so those"
            " are left as each rank made them: give them the same seed",
            stacklevel=4,
        )


def _neighbours(
    keys: Collection[int], models: list[nn.Module]
) -> dict[str, list[Tensor]]:
    """Return the other tensors of those models, by a name that is every rank's."""
    found: dict[str, dict[int, Tensor]] = defaultdict(dict)
    positions = {key: position for position, key in enumerate(keys)}
    for model in models:
        tensors = tensors_of(model)
        first = min(positions.get(id(t), len(keys)) for _, t in tensors)
        own_to_rank = getattr(model, "_ddp_params_and_buffers_to_ignore", [])
        for name, t in tensors:
            if id(t) in positions or name in own_to_rank or not has_values(t):
                continue
            if model.get_submodule(name.rpartition(".")[0]) not in _made_alike:
                place = f"{type(model).__name__}.{name}, {t.dtype}{list(t.shape)}"
                found[f"{place} beside parameter {first}"][id(t)] = t
    return {place: list(tensors.values()) for place, tensors in found.items()}


def has_values(tensor: Tensor) -> bool:
    """Tell whether a tensor has memory of its own, as a sharded one does not."""
    if nn.parameter.is_lazy(tensor) or isinstance(tensor, Proxy):
        return False
    return type(tensor.data) is Tensor and not tensor.is_meta


def _outermost(keys: Collection[int]) -> Iterator[nn.Module]:
    """Yield the modules that have some of the parameters and are in no other.

    One that is in DistributedDataParallel is left out, as that has made ranks alike.
    """
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, nn.Module)}
    modules = [
        *itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
    ]
    parents = defaultdict(list)
    for module in modules:
        for held in ("_modules", "_parameters"):
            for child in vars(module).get(held, {}).values():
                parents[id(child)].append(module)
    seen, rising = set(), [module for key in keys for module in parents[key]]
    while rising:
        module = rising.pop()
        if id(module) not in seen and not isinstance(module, DistributedDataParallel):
            seen.add(id(module))
            rising += parents[id(module)]
            if not parents[id(module)]:
                yield module
