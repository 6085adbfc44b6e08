"""Moving a model's weights into the engine."""

import os
import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ._library import Error, call
from ._link import Origin
from ._optimizer import Optimizer
from ._proxy import Proxy
from ._weights import Sharded

Model = TypeVar("Model", bound=nn.Module)


def shard(
    model: Model,
    optimizer: Optimizer,
    *,
    weights: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
) -> Model:
    """Move a model's weights into its optimizer's engine, and return the model.

    They are then sharded and offloaded, frozen ones too, and each is fetched for the
    operator that uses it. `model.state_dict()` gives plain tensors. It is collective.

        weights: a safetensors file, or a model's folder, to fill the model from. Its
            parameters may then be on the meta device, and are never all in memory.
        device: where the model will run, if that is not where it is.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"shard needs a zeroshard optimizer, not {type(optimizer)}")
    link = optimizer._link
    params: dict[int, tuple[str, Tensor]] = {
        id(p): (n, p) for n, p in model.named_parameters() if p.is_floating_point()
    }
    if not params.keys() & link.gradients.params.keys():
        raise ValueError("the optimizer has none of the model's parameters")
    if again := [name for key, (name, _) in params.items() if key in link.sharded]:
        raise ValueError(f"parameter {again[0]!r} is sharded already")
    file = "" if weights is None else os.fspath(weights)
    stored = _find(model, file)
    _fill_buffers(model, file, stored)
    before = link.sharded
    link.take_in(params)
    try:
        link.prepare(
            Origin(file, stored, None if device is None else torch.device(device))
        )
    except Error:
        link.sharded = before
        raise
    for module in model.modules():
        if next(module.parameters(recurse=False), None) is not None:
            module.register_state_dict_post_hook(_export)  # type: ignore[no-untyped-call]
    return model if device is None else model.to(device)


def _find(model: nn.Module, file: str) -> dict[int, str]:
    """Return the names that a file has for a model's tensors, by their ids."""
    available = set(call("tensors", path=file)) if file else set()
    # transformers saves a model with no head under shorter names.
    base = f"{getattr(model, 'base_model_prefix', '')}."
    tensors = model.state_dict(keep_vars=True)
    stored: dict[int, str] = {}
    for name, tensor in tensors.items():
        for spelling in (name, name.removeprefix(base), base + name):
            if spelling in available:
                stored.setdefault(id(tensor), spelling)
    if file and not stored:
        raise ValueError(f"{file} has none of the model's tensors")
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.is_meta and id(tensor) not in stored:
            lack = f"{file} lacks it" if file else "no weights were given"
            raise ValueError(
                f"{name!r} is on the meta device, and {lack}."
                " Give it values first or, if it is tied to another, tie it"
            )
    if file and (lacking := [n for n, t in tensors.items() if id(t) not in stored]):
        warnings.warn(
            f"{file} lacks {len(lacking)} of the model's tensors, such as"
            f" {lacking[0]!r}, which keep their values",
            stacklevel=3,
        )
    return stored


def _fill_buffers(model: nn.Module, file: str, stored: dict[int, str]) -> None:
    """Read buffers, such as running statistics, which stay PyTorch's."""
    buffers = [buffer for buffer in model.buffers() if id(buffer) in stored]
    if not buffers:
        return
    floats = {
        id(b): torch.empty(b.shape, dtype=torch.float32, device="cpu")
        for b in buffers
        if b.is_floating_point()
    }
    wanted = [
        {
            "name": stored[id(b)],
            "shape": b.shape,
            "address": floats[id(b)].data_ptr() if id(b) in floats else 0,
        }
        for b in buffers
    ]
    counts = call("fetch", path=file, tensors=wanted)
    for b in buffers:
        values = (
            floats[id(b)] if id(b) in floats else torch.tensor(counts[stored[id(b)]])
        )
        if b.is_meta:
            torch.utils.swap_tensors(b, values.to(b.dtype))  # type: ignore[no-untyped-call]
        else:
            b.copy_(values)


def _export(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """Put plain tensors in a state_dict. Those of tied parameters share memory."""
    for name, param in module.named_parameters(recurse=False, remove_duplicate=False):
        proxy = state.get(prefix + name)
        if proxy is not param and isinstance(proxy, Proxy):
            assert isinstance(proxy.source, Sharded)
            state[prefix + name] = proxy.source.export(state.values())
