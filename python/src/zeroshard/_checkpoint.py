"""The engine's own checkpoints, which any number of ranks can load."""

import base64
import io
import os
from typing import Any

import torch
from torch import nn

from ._library import Error, call
from ._optimizer import Optimizer

_VERSION = 1  # of what is kept beside the engine's state: see docs/pytorch.md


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
        {
            key: value
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
        for group in optimizer.param_groups
    ]
    record = {"groups": groups, "buffers": _buffers(model), "extra": extra}
    torch.save({"version": _VERSION, **record}, shared := io.BytesIO())
    _parse(shared.getvalue())  # What could not be loaded is refused now.
    with optimizer._link.lend_weights() as engine:
        optimizer._link.gradients.sweep()
        text = base64.b64encode(shared.getvalue()).decode()
        engine.call("save", dir=os.fspath(folder), shared=text)


def load(
    folder: str | os.PathLike[str],
    model: nn.Module,
    optimizer: Optimizer,
    *,
    strict: bool = True,
) -> Any:
    """Restore what `save` kept, and return its `extra`. It is collective.

    With no checkpoint there, it raises FileNotFoundError. Unless `strict`, the
    checkpoint and the model may each have parameters and buffers that the other lacks.
    """
    path, link = os.fspath(folder), optimizer._link
    record = _parse(base64.b64decode(call("shared", dir=path) or ""))
    buffers = _buffers(model)
    if record and strict:
        _check(path, record, buffers, optimizer)
    groups = record.get("groups", [])
    before = [dict(group) for group in optimizer.param_groups]
    if len(groups) == len(optimizer.param_groups):
        for group, saved in zip(optimizer.param_groups, groups, strict=True):
            group.update(saved)
    try:
        with link.lend_weights() as engine:
            engine.call("load", dir=path, partial=not strict)
    except (Error, ValueError):
        for group, old in zip(optimizer.param_groups, before, strict=True):
            group.clear()
            group.update(old)
        raise
    optimizer.zero_grad()
    torch.autograd.graph.increment_version([entry.param for entry in link.entries])
    for name, values in record.get("buffers", {}).items():
        if name in buffers and buffers[name].shape == values.shape:
            buffers[name].copy_(values)
    return record.get("extra")


def _buffers(model: nn.Module) -> dict[str, torch.Tensor]:
    persistent = model.state_dict(keep_vars=True)
    return {n: b.detach() for n, b in model.named_buffers() if n in persistent}


def _parse(shared: bytes) -> dict[str, Any]:
    """Return nothing for the checkpoint of a Go program."""
    if not shared.startswith(b"PK"):
        return {}
    record: dict[str, Any] = torch.load(io.BytesIO(shared), "cpu", weights_only=True)
    if record["version"] > _VERSION:
        raise Error(
            f"the checkpoint's version {record['version']} needs a newer zeroshard"
        )
    return record


def _check(
    path: str,
    record: dict[str, Any],
    buffers: dict[str, torch.Tensor],
    optimizer: Optimizer,
) -> None:
    remedy = "pass strict=False if that is meant"
    if (saved := len(record["groups"])) != (own := len(optimizer.param_groups)):
        raise Error(
            f"{path} has {saved} parameter groups, and the optimizer {own}; {remedy}"
        )
    theirs, ours = (
        {(n, b.shape) for n, b in some.items()} for some in (record["buffers"], buffers)
    )
    if odd := theirs ^ ours:
        raise Error(
            f"{path} and the model differ in the buffer {min(odd)[0]!r}; {remedy}"
        )
