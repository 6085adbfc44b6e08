"""The engine's own checkpoints, which any number of ranks can load."""

import base64
import io
import json
import os
import pickle
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ._library import Error, call
from ._link import Link
from ._optimizer import Optimizer

# The record that is kept beside the engine's state is specified in docs/pytorch.md.
_TRAINER, _VERSION = "pytorch", 1
_LOOSELY = "pass strict=False"
# The engine's remedies are those of Go's API.
_REMEDIES = {
    "ask for a partial load": _LOOSELY,
    ", or load the weights only": "",
    "Step or ZeroGrad": "step() or zero_grad()",
}


def save(
    folder: str | os.PathLike[str],
    model: nn.Module,
    optimizer: Optimizer,
    extra: object = None,
) -> None:
    """Replace the checkpoint in a folder, atomically and within `memory`.

    It holds the engine's weights and state, the hyperparameters, and rank 0's buffers
    and `extra`: whatever `torch.load` reads with `weights_only`, up to 1 GiB.
    It is collective.
    """
    groups = [
        {k: v for k, v in group.items() if k not in ("params", "param_names")}
        for group in optimizer.param_groups
    ]
    state = _pack({"groups": groups, "buffers": _buffers(model), "extra": extra})
    link = optimizer._link
    with link.lend_weights() as engine:
        link.gradients.sweep()
        tensors = [{"name": n, "param": p} for p, n in _names(model, link).items()]
        head = {
            "trainer": _TRAINER,
            "version": _VERSION,
            "step": max(engine.updates()),
            "weights": {"file": "model.safetensors", "tensors": tensors},
            "trained": [e.name for e in link.entries if e.group is not None],
        }
        shared = base64.b64encode(json.dumps(head).encode() + b"\n" + state).decode()
        _ask(link, "save", dir=os.fspath(folder), shared=shared)


def load(
    folder: str | os.PathLike[str],
    model: nn.Module,
    optimizer: Optimizer,
    *,
    strict: bool = True,
) -> Any:
    """Restore what `save` kept, and return its `extra`. It is collective.

    With no checkpoint there, it raises FileNotFoundError. One that is damaged or does
    not fit is refused before anything changes. Unless `strict`, the checkpoint and the
    model may each have parameters, groups and buffers that the other lacks.
    """
    path, link = os.fspath(folder), optimizer._link
    record, buffers = _read(path), _buffers(model)
    if record:
        # One that is frozen for now may have state, which it will need again.
        trained = set(record["trained"])
        for params in optimizer._request().groups:
            link.trained.update(id(param) for name, param in params if name in trained)
        link.prepare()
        _check_names(path, record, _names(model, link))
        _check_groups(path, record["groups"], optimizer, strict)
        _check_buffers(path, record["buffers"], buffers, strict)
    with link.lend_weights():
        _ask(link, "load", dir=path, partial=not strict)
    optimizer.zero_grad()
    torch.autograd.graph.increment_version([entry.param for entry in link.entries])
    if not record:
        return None
    for group, saved in zip(optimizer.param_groups, record["groups"], strict=False):
        group.update(saved)
    for name in buffers.keys() & record["buffers"].keys():
        buffers[name].copy_(record["buffers"][name])
    return record["extra"]


def _ask(link: Link, method: str, **args: object) -> None:
    try:
        link.prepare().call(method, **args)
    except Error as error:
        words = str(error)
        for theirs, ours in _REMEDIES.items():
            words = words.replace(theirs, ours)
        raise Error(words) from None


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def _names(model: nn.Module, link: Link) -> dict[str, str]:
    """Map the engine's names, which may be mere positions, to the model's."""
    own = {id(param): _uncompiled(name) for name, param in model.named_parameters()}
    return {entry.name: own.get(entry.key, entry.name) for entry in link.entries}


def _buffers(model: nn.Module) -> dict[str, Tensor]:
    persistent = model.state_dict(keep_vars=True)
    return {
        _uncompiled(n): b.detach() for n, b in model.named_buffers() if n in persistent
    }


def _pack(state: dict[str, Any]) -> bytes:
    """Refuse now what could not be loaded. A schedule's NumPy numbers become plain."""
    state = tree_map_only(
        lambda leaf: isinstance(leaf, Number) and hasattr(leaf, "item"),
        lambda number: number.item(),
        state,
    )
    try:
        torch.save(state, file := io.BytesIO())
        _unpack(file.getvalue())
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise TypeError(
            "extra and the parameter groups may hold only what torch.load reads with"
            " weights_only: tensors, numbers, text, and containers of those"
        ) from error
    return file.getvalue()


def _unpack(state: bytes) -> Any:
    return torch.load(io.BytesIO(state), "cpu", weights_only=True)


def _read(path: str) -> dict[str, Any]:
    """Return the record, or nothing for the checkpoint of another program."""
    shared = base64.b64decode(call("shared", dir=path) or "")
    line, _, state = shared.partition(b"\n")
    try:
        head = json.loads(line)
    except ValueError:
        return {}
    if not isinstance(head, dict) or head.get("trainer") != _TRAINER:
        return {}
    if head["version"] > _VERSION:
        raise Error(f"{path} has version {head['version']}: it needs a newer zeroshard")
    return head | dict(_unpack(state))


def _check_names(path: str, record: dict[str, Any], names: dict[str, str]) -> None:
    for tensor in record["weights"]["tensors"]:
        if (own := names.get(tensor["param"], tensor["name"])) != tensor["name"]:
            raise Error(
                f"parameter {tensor['param']!r} is {tensor['name']!r} in {path}, and"
                f" {own!r} in the model: give the optimizer its parameters in the order"
                " that it had them"
            )


def _check_groups(
    path: str, saved: list[dict[str, Any]], optimizer: Optimizer, strict: bool
) -> None:
    if strict and len(saved) != (own := len(optimizer.param_groups)):
        raise Error(
            f"{path} has {len(saved)} parameter groups, and the optimizer {own};"
            f" {_LOOSELY} if that is meant"
        )
    try:
        optimizer._settings(saved)
    except ValueError as error:
        raise Error(f"{path} does not suit this optimizer: {error}") from None


def _check_buffers(
    path: str, saved: dict[str, Tensor], own: dict[str, Tensor], strict: bool
) -> None:
    if strict and (odd := saved.keys() ^ own.keys()):
        raise Error(
            f"only one of {path} and the model has the buffer {min(odd)!r};"
            f" {_LOOSELY} if that is meant"
        )
    for name in sorted(saved.keys() & own.keys()):
        if saved[name].shape != own[name].shape:
            raise Error(
                f"the buffer {name!r} has the shape {list(saved[name].shape)} in"
                f" {path}, and {list(own[name].shape)} in the model"
            )
