"""The engine's own checkpoints, which any number of ranks can load."""

import os
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor, nn

from . import _record
from ._library import LOOSELY, Error
from ._model_state import ModelState
from ._modules import unwrapped
from ._optimizer import Optimizer, inside


def save(
    folder: str | os.PathLike[str],
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    extra: object = None,
) -> None:
    """Replace the checkpoint in a folder, atomically and within `memory`.

    It holds the whole model, the optimizer's state and hyperparameters, and rank 0's
    `extra`: whatever `torch.load` reads with `weights_only`, up to 1 GiB.
    It is collective.
    """
    optimizer = inside(optimizer, "save")
    link = optimizer._link
    engine = link.gradients.sweep()
    rest = ModelState(unwrapped(model), link)
    frozen = rest.lend_frozen()
    with link.lend(optimizer.state):
        tensors = [{"name": n, "param": param} for param, n in rest.names().items()]
        head = {
            "step": max(engine.call("updates", params=[*range(len(link.entries))])),
            "weights": {"file": "model.safetensors", "tensors": tensors},
            "trained": [entry.name for entry in link.trained_entries()],
        }
        body = {
            "groups": [_hyperparameters(group) for group in optimizer.param_groups],
            "state": _state_outside(optimizer),
            "buffers": rest.buffers,
            "others": rest.others,
            "extra": extra,
        }
        path, shared = os.fspath(folder), _record.encode(head, body)
        engine.call("save", dir=path, shared=shared, tensors=frozen)


def load(
    folder: str | os.PathLike[str],
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    strict: bool = True,
) -> Any:
    """Restore what `save` kept, and return its `extra`. It is collective.

    With no checkpoint there, it raises FileNotFoundError. One that is damaged or does
    not fit is refused before anything changes. Unless `strict`, the checkpoint and the
    model may each have parameters, groups and buffers that the other lacks.
    """
    path, optimizer = os.fspath(folder), inside(optimizer, "load")
    record, link = _record.read(path), optimizer._link
    # One that is frozen for now may have state, which it will need again.
    trained = set(record.get("trained", ()))
    for params in optimizer._request().groups:
        link.trained.update(id(param) for name, param in params if name in trained)
    engine = link.prepare()
    tensors = record["weights"]["tensors"] if record else []
    saved = {tensor["param"]: tensor["name"] for tensor in tensors}
    if "others" in record:
        rest = ModelState(unwrapped(model), link)
        _check_tensors(path, record["others"], rest.others, strict)
    else:  # It need not hold the whole model, and has any wrapper's names.
        rest = ModelState(model, link)
        rest.frozen = {name: p for name, p in rest.frozen.items() if name in saved}
    if record:
        _check_names(path, saved, rest.names())
        _check_groups(path, record["groups"], optimizer, strict)
        _check_tensors(path, record["buffers"], rest.buffers, strict)

    frozen = rest.lend_frozen()
    with link.lend(optimizer.state):
        engine.call("load", dir=path, partial=not strict, tensors=frozen)
        link.gradients.clear()
    rest.restore(record.get("buffers", {}), record.get("others", {}))
    torch.autograd.graph.increment_version([*rest.params().values()])
    _show_state(optimizer, record.get("state", {}), saved)
    groups = zip(optimizer.param_groups, record.get("groups", []), strict=False)
    for group, hyperparameters in groups:
        group.update(hyperparameters)
    return record.get("extra")


def _hyperparameters(group: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in group.items() if k not in ("params", "param_names")}


def _state_outside(optimizer: Optimizer) -> dict[str, dict[str, Any]]:
    """Return what `state` has besides the engine's, for each parameter that has any."""
    return {
        entry.name: {k: v for k, v in state.items() if k not in entry.state}
        for entry in optimizer._link.trained_entries()
        if (state := optimizer.state.get(entry.param))
    }


def _show_state(
    optimizer: Optimizer, outside: dict[str, dict[str, Any]], loaded: Container[str]
) -> None:
    """Bring `state` up to date with the engine, and with the record's part of it."""
    link, state = optimizer._link, optimizer.state
    for entry in link.trained_entries():
        cell = link.cells[entry.key]
        if entry.name in loaded:
            link.states.forget(state, entry)
        if entry.name in outside or cell.read("step") > 0:
            link.states.show(state, entry, cell)
        for kind, value in outside.get(entry.name, {}).items():
            moved = value.to(cell.device) if isinstance(value, Tensor) else value
            state.setdefault(entry.param, {})[kind] = moved


def _check_names(path: str, saved: dict[str, str], names: dict[str, str]) -> None:
    for param, name in saved.items():
        if (own := names.get(param, name)) != name:
            raise Error(
                f"parameter {param!r} is {name!r} in {path}, and {own!r} in the model:"
                " give the optimizer its parameters in the order that it had them"
            )


def _check_groups(
    path: str, saved: list[dict[str, Any]], optimizer: Optimizer, strict: bool
) -> None:
    if strict and len(saved) != (own := len(optimizer.param_groups)):
        raise Error(
            f"{path} has {len(saved)} parameter groups, and the optimizer {own};"
            f" {LOOSELY}"
        )
    try:
        optimizer._settings(saved)
    except ValueError as error:
        raise Error(f"{path} does not suit this optimizer: {error}") from None


def _check_tensors(
    path: str, saved: dict[str, Any], own: dict[str, Any], strict: bool
) -> None:
    if strict and (odd := saved.keys() ^ own.keys()):
        raise Error(f"only one of {path} and the model has {min(odd)!r}; {LOOSELY}")
    for name in sorted(saved.keys() & own.keys()):
        if isinstance(own[name], Tensor) and saved[name].shape != own[name].shape:
            raise Error(
                f"{name!r} has the shape {list(saved[name].shape)} in {path}, and"
                f" {list(own[name].shape)} in the model"
            )
